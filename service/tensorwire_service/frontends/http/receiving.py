"""Brings a body into memory, or onto the disk, within its limit."""

import asyncio
from typing import IO

import numpy as np

from tensorwire._core.errors import error

from ...resources.lane import LIGHT_COST
from ...runtime.admission import UNCLAIMED_BYTES
from ...runtime.runtime import Runtime
from ...store.failures import storage_errors
from ...store.files import write_all
from .exchange import Exchange

_SPOOL_BYTES = 4 << 20


def _check_size(nbytes: int, limit: int, setting: str) -> None:
    if nbytes > limit:
        advice = "; send a binary format" if setting == "max_json_bytes" else ""
        raise error("limit_exceeded", f"the body exceeds {setting}, {limit:,}{advice}")


async def receive(runtime: Runtime, exchange: Exchange, *, is_json: bool) -> memoryview:
    settings, ticket, length = runtime.settings, exchange.ticket, exchange.content_length
    if is_json and settings.max_json_bytes < settings.max_body_bytes:
        limit = (settings.max_json_bytes, "max_json_bytes")
    else:
        limit = (settings.max_body_bytes, "max_body_bytes")
    _check_size(length or 0, *limit)
    if length is not None and length > UNCLAIMED_BYTES:
        return await _receive_sized(runtime, exchange, length)
    grown, more = bytearray(), True
    while more:
        piece, more = await exchange.next_piece(is_paced=True)
        _check_size(ticket.bytes_in, *limit)
        if ticket.bytes_in > UNCLAIMED_BYTES:
            # With no length, nothing shows that waiting for memory would be safe.
            ticket.claim.cover(ticket.bytes_in)
            ticket.claim.floor = ticket.bytes_in
        grown += piece
    return memoryview(grown)


async def _receive_sized(runtime: Runtime, exchange: Exchange, length: int) -> memoryview:
    ticket, admission = exchange.ticket, runtime.admission
    with admission.receiving(ticket, length) as need:
        if length > LIGHT_COST:  # It would be sent only to be refused.
            runtime.lanes.heavy.queue.check_room()
        data, more = np.empty(length, np.uint8).data, True  # A page is taken when it is written.
        while more:
            piece, more = await exchange.next_piece(is_paced=True)
            await admission.claim(ticket, ticket.bytes_in if more else need)
            data[ticket.bytes_in - len(piece) : ticket.bytes_in] = piece
            while more and exchange.read_into(data[ticket.bytes_in :]):
                await admission.claim(ticket, ticket.bytes_in)
                await asyncio.sleep(0)  # Other requests need their turn.
    ticket.claim.floor = length
    return data[: ticket.bytes_in]


async def spool(exchange: Exchange, file: IO[bytes], limit: int) -> None:
    batch, more = bytearray(), True
    with storage_errors():
        while more:
            piece, more = await exchange.next_piece(is_paced=False)
            check_table_size(exchange.ticket.bytes_in, limit)
            batch += piece
            if len(batch) >= _SPOOL_BYTES or not more:
                await asyncio.to_thread(write_all, file, batch)
                batch = bytearray()


def check_table_size(nbytes: int, limit: int) -> None:
    _check_size(nbytes, limit, "max_table_bytes")
