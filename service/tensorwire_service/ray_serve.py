"""The names that Ray Serve's configuration imports."""

from .frontends.ray import app, proxy_middleware

__all__ = ["app", "proxy_middleware"]
