"""How a request reaches the server, and its reply comes back."""
