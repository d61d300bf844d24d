"""Routes only translate between HTTP and the service."""
