"""A part of a reply that is made only as it is sent."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeAlias


@dataclass(frozen=True)
class Deferred:
    nbytes: int
    pieces: Callable[[], Iterator[memoryview]]

    def __len__(self) -> int:
        return self.nbytes


LazyChunks: TypeAlias = Sequence[bytes | memoryview | Deferred]


def produced(chunks: LazyChunks) -> Iterator[bytes | memoryview]:
    for chunk in chunks:
        if isinstance(chunk, Deferred):
            yield from chunk.pieces()
        else:
            yield chunk
