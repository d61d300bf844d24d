"""The names that Ray Serve's configuration imports."""

from .frontends.ray import app
from .frontends.ray_proxy import proxy_middleware

__all__ = ["app", "proxy_middleware"]
