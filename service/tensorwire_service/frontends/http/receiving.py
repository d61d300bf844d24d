"""Brings a body into memory, or onto the disk, within its limit."""

import asyncio
from typing import IO

import numpy as np

from tensorwire._core.errors import error

from ...store.folder import storage_errors, write_all
from .admission import Admission
from .exchange import Exchange

# A body this small is below what the connection's own buffers hold, so it needs no claim.
LIGHT_BYTES = 1 << 16
_SPOOL_BYTES = 4 << 20


def _check_size(nbytes: int, limit: int, setting: str) -> None:
    if nbytes > limit:
        advice = "; send a binary format" if setting == "max_json_bytes" else ""
        raise error("limit_exceeded", f"the body exceeds {setting}, {limit:,}{advice}")


async def receive(exchange: Exchange, admission: Admission, limit: int, setting: str) -> memoryview:
    length = exchange.content_length
    _check_size(length or 0, limit, setting)
    if length is None or length <= LIGHT_BYTES:
        grown, more = bytearray(), True
        while more:
            piece, more = await exchange.next_piece()
            _check_size(exchange.bytes_in, limit, setting)
            if exchange.bytes_in > LIGHT_BYTES:
                exchange.claim.cover(exchange.bytes_in)
            grown += piece
        return memoryview(grown)
    await admission.admit(exchange, length)
    data = np.empty(length, np.uint8).data
    async for piece in exchange.pieces():
        data[exchange.bytes_in - len(piece) : exchange.bytes_in] = piece
    return data[: exchange.bytes_in]


async def spool(exchange: Exchange, file: IO[bytes], limit: int) -> None:
    batch = bytearray()
    with storage_errors():
        async for piece in exchange.pieces():
            check_table_size(exchange.bytes_in, limit)
            batch += piece
            if len(batch) >= _SPOOL_BYTES:
                await asyncio.to_thread(write_all, file, batch)
                batch = bytearray()
        await asyncio.to_thread(write_all, file, batch)


def check_table_size(nbytes: int, limit: int) -> None:
    _check_size(nbytes, limit, "max_table_bytes")
