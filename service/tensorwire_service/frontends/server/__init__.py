"""The HTTP and v2 routes as one application, and the processes that serve it."""
