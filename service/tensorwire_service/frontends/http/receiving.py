"""Brings a body into memory, or onto the disk, within its limit."""

import asyncio
from typing import IO

import numpy as np

from tensorwire._core.errors import error

from ...resources.time_slice import LIGHT_COST
from ...runtime.admission import UNRESERVED_BYTES
from ...runtime.runtime import Runtime
from ...store.fs.errors import storage_errors
from ...store.fs.files import write_all
from .exchange import Exchange

_SPOOL_BYTES = 4 << 20
# NumPy asks Linux for huge pages for arrays of this size or more.
_HUGE_PAGE, _SMALLEST_IN_HUGE_PAGES = 2 << 20, 4 << 20


def check_size(nbytes: int, limit: int, setting: str) -> None:
    if nbytes > limit:
        advice = "; send a binary format" if setting == "max_json_bytes" else ""
        raise error("limit_exceeded", f"the body exceeds {setting}, {limit:,}{advice}")


async def receive(runtime: Runtime, exchange: Exchange, *, is_json: bool) -> memoryview:
    settings, request, length = runtime.settings, exchange.request, exchange.content_length
    if is_json and settings.max_json_bytes < settings.max_body_bytes:
        limit = (settings.max_json_bytes, "max_json_bytes")
    else:
        limit = (settings.max_body_bytes, "max_body_bytes")
    check_size(length or 0, *limit)
    if length is not None and length > UNRESERVED_BYTES:
        return await _receive_sized(runtime, exchange, length)
    grown, more = bytearray(), True
    while more:
        piece, more = await exchange.next_piece(is_paced=True)
        check_size(request.bytes_in, *limit)
        if request.bytes_in > UNRESERVED_BYTES:
            # A body of unknown length cannot wait for memory, since that might deadlock.
            request.reservation.cover(request.bytes_in)
            request.reservation.floor = request.bytes_in
        grown += piece
    return memoryview(grown)


async def _receive_sized(runtime: Runtime, exchange: Exchange, length: int) -> memoryview:
    request, admission = exchange.request, runtime.admission
    with admission.receiving(request, length) as need:
        if length > LIGHT_COST:  # A full queue is reported before the body is sent.
            runtime.scheduler.heavy.queue.check_room()
        piece, more = await _first_piece(exchange)
        # A page is taken whole when its first byte is written.
        page = _HUGE_PAGE if length >= _SMALLEST_IN_HUGE_PAGES else 0
        data = np.empty(length, np.uint8).data
        while True:
            await admission.reserve(request, min(request.bytes_in + page, length) if more else need)
            data[request.bytes_in - len(piece) : request.bytes_in] = piece
            if not more:
                break
            while exchange.read_into(data[request.bytes_in :]):
                await admission.reserve(request, min(request.bytes_in + page, length))
                await asyncio.sleep(0)  # This lets other requests run.
            piece, more = await exchange.next_piece(is_paced=True)
    request.reservation.floor = length
    return data[: request.bytes_in]


async def _first_piece(exchange: Exchange) -> tuple[bytes, bool]:
    """Receive enough of the body to need a reservation. Nothing is allocated before that."""
    first, more = bytearray(), True
    while more and len(first) <= UNRESERVED_BYTES:
        piece, more = await exchange.next_piece(is_paced=True)
        first += piece
    return bytes(first), more


async def spool(exchange: Exchange, file: IO[bytes], limit: int, setting: str) -> None:
    """Write the body to the file, in batches if there is memory to hold them."""
    reservation, batch, more = exchange.request.reservation, bytearray(), True
    batch_bytes = min(_SPOOL_BYTES, reservation.capacity)
    with storage_errors():
        while more:
            piece, more = await exchange.next_piece(is_paced=False)
            check_size(exchange.request.bytes_in, limit, setting)
            batch += piece
            del piece
            may_wait = more and len(batch) < batch_bytes
            if may_wait and (len(batch) <= UNRESERVED_BYTES or reservation.try_cover(len(batch))):
                continue
            await asyncio.to_thread(write_all, file, batch)
            batch = bytearray()
            reservation.shrink_to(0)
