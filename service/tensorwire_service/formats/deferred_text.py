"""An Arrow reply whose strings are copied out of their dictionary only as they are sent.

A reply is one batch, which pyarrow writes only from whole buffers. pyarrow does not read them, so
it is given untouched address space for the text, and those chunks are replaced afterwards.
"""

import mmap
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from tensorwire._core.arrow_text import Reserve, text_array, validity
from tensorwire._core.dtypes import INT64, Tensor
from tensorwire._core.errors import error
from tensorwire._core.text import Text

from ..resources.context import ExecContext
from . import arrow
from .contents import Outputs
from .deferred import Deferred, LazyChunks
from .slicing import code_runs

_PIECE_BYTES = 1 << 19
# Memory is held for a piece, its temporaries, and the previous piece in the connection's buffer.
_PIECES_HELD = 6
# Looking up one string's length takes as long as moving this many bytes.
_LENGTH_COST = 64


def write(outputs: Outputs, ctx: ExecContext) -> LazyChunks:
    stand_ins = _StandIns(ctx)
    chunks = arrow.write(outputs, ctx.budget, stand_ins.array)
    if not (deferred := stand_ins.deferred):
        return chunks
    ctx.budget.reserve(_PIECES_HELD * _PIECE_BYTES + 2 * stand_ins.longest, "the Arrow reply")
    replaced = [deferred.pop(_place(chunk), chunk) for chunk in chunks]
    assert not deferred
    return replaced


class _StandIns:
    def __init__(self, ctx: ExecContext) -> None:
        self._ctx = ctx
        self._total = 0
        self.deferred: dict[tuple[int, int], Deferred] = {}
        self.longest = 0

    def array(self, text: Text, nulls: Tensor | None, reserve: Reserve) -> Any:
        """Give a stand-in array, or a real one while the reply's text is still small."""
        self._ctx.time_slice.spend(_LENGTH_COST * (len(text) + len(text.dictionary)))
        self._ctx.deadline.check()
        nbytes, offset_bytes = text.decoded_bytes(nulls), INT64.itemsize * (len(text) + 1)
        self._total += nbytes + offset_bytes
        if self._total <= _PIECE_BYTES or not len(text):
            return text_array(text, nulls, reserve)
        self.longest = max(self.longest, text.dictionary.longest)
        offsets = _untouched(offset_bytes, mmap.PROT_READ | mmap.PROT_WRITE).view(INT64)
        offsets[-1] = nbytes  # pyarrow reads only the first and the last.
        self.deferred[_place(offsets.data)] = Deferred(offset_bytes, partial(_offsets, text, nulls))
        data = _untouched(nbytes, mmap.PROT_READ)
        if nbytes:
            self.deferred[_place(data.data)] = Deferred(nbytes, partial(_strings, text, nulls))
        buffers = [validity(nulls), pa.py_buffer(offsets), pa.py_buffer(data)]
        return pa.Array.from_buffers(pa.large_string(), len(text), buffers)


def _untouched(nbytes: int, protection: int) -> Tensor:
    try:
        return np.frombuffer(mmap.mmap(-1, nbytes + 1, mmap.MAP_PRIVATE, protection), "u1", nbytes)
    except OSError:
        detail = f"a column of {nbytes:,} bytes is too large for one reply; ask for fewer rows"
        raise error("limit_exceeded", detail) from None


def _place(chunk: bytes | memoryview) -> tuple[int, int]:
    data = np.frombuffer(chunk, np.uint8)
    return data.ctypes.data, len(data)


def _offsets(text: Text, nulls: Tensor | None) -> Iterator[memoryview]:
    ends, step = np.zeros(1, INT64), _PIECE_BYTES // INT64.itemsize
    yield ends.data.cast("B")
    for start in range(0, len(text), step):
        lengths = text.dictionary.lengths(text.codes[start : start + step])
        if nulls is not None:
            lengths[nulls[start : start + step]] = 0
        ends = ends[-1] + lengths.cumsum()
        yield ends.data.cast("B")


def _strings(text: Text, nulls: Tensor | None) -> Iterator[memoryview]:
    for present in text.code_runs(nulls):
        for codes in code_runs(text.dictionary, present, _PIECE_BYTES):
            dictionary = text.dictionary.take(codes)
            yield dictionary.data[: dictionary.offsets[-1]].data
