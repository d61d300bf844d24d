"""Memory, threads and time, and each request's share of them."""
