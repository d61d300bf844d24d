"""The HTTP front end. Only this package knows FastAPI."""
