# Written by `make generate`. Do not edit.
"""The results that have several parts."""

from typing import Generic, NamedTuple, TypeVar

V = TypeVar("V", covariant=True)


class Unpacked(NamedTuple, Generic[V]):
    """A padded batch, and the mask of its real steps."""

    data: V
    mask: V


class TopK(NamedTuple, Generic[V]):
    """The best entries, best first, and their positions."""

    values: V
    indices: V


class Unique(NamedTuple, Generic[V]):
    """The distinct entries, each entry's position among them, and how often each occurs."""

    values: V
    inverse: V
    counts: V
