"""The tensorwire service. What this module exports is its whole public interface."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .frontends.async_embedded import AsyncEmbedded
    from .frontends.embedded import Embedded

__all__ = ["AsyncEmbedded", "Embedded"]


def __getattr__(name: str) -> Any:
    # Loaded at first use, so that the command line need not import Numba to show its help.
    if name == "Embedded":
        from .frontends.embedded import Embedded

        return Embedded
    if name == "AsyncEmbedded":
        from .frontends.async_embedded import AsyncEmbedded

        return AsyncEmbedded
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
