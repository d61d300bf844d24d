"""MXNet 1.9's `mx.nd` ops."""

from . import arithmetic, indexing, ordering, sequences

__all__ = ["arithmetic", "indexing", "ordering", "sequences"]
