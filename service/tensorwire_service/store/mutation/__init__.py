"""Turns a put, an upsert or a delete of rows into files or patches."""
