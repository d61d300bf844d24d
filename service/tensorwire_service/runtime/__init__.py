"""A request's life, whichever front end it came through."""
