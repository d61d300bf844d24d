"""A body sent with Content-Encoding gzip or deflate."""

import zlib
from collections.abc import Iterator

from tensorwire._core.errors import error, unreadable

from ..resources.context import ExecContext
from ..resources.time_slice import SchedulingClass

_PIECE_BYTES = 1 << 20
# zlib copies its unused input whenever a member ends, so it is fed little at a time.
_FEED_BYTES = 1 << 15
_GZIP_OR_ZLIB = zlib.MAX_WBITS | 32


def inflated(data: memoryview, limit: int, ctx: ExecContext) -> memoryview:
    ctx.time_slice.require(SchedulingClass.HEAVY)
    # The first pass only measures, so that a body that is too large takes no memory.
    size = 0
    for piece in _pieces(data, ctx):
        size += len(piece)
        if size > limit:
            raise error("limit_exceeded", f"inflated, the body exceeds max_body_bytes, {limit:,}")
    ctx.budget.ensure_room(size, "the inflated body")
    whole = bytearray()
    for piece in _pieces(data, ctx):
        whole += piece
    return memoryview(whole)


def _pieces(data: memoryview, ctx: ExecContext) -> Iterator[bytes]:
    """gzip is any number of members, one after the other, as pigz and streaming clients write."""
    inflater, members = zlib.decompressobj(_GZIP_OR_ZLIB), 0
    for start in range(0, len(data), _FEED_BYTES):
        pending: bytes | memoryview = data[start : start + _FEED_BYTES]
        piece = b""
        # After a full piece, zlib may hold more output though it has used all of its input.
        while pending or (len(piece) == _PIECE_BYTES and not inflater.eof):
            ctx.deadline.check()
            if inflater.eof:
                inflater, members = zlib.decompressobj(_GZIP_OR_ZLIB), members + 1
            try:
                piece = inflater.decompress(pending, _PIECE_BYTES)
            except zlib.error as cause:
                where = f"what follows member {members} of " if members else ""
                raise unreadable(f"{where}the compressed body is damaged: {cause}") from None
            yield piece
            pending = inflater.unused_data if inflater.eof else inflater.unconsumed_tail
    if not inflater.eof:
        raise unreadable("the compressed body is cut short")
