"""For `make stress`: peers that never read, never finish a request, or leave before its answer."""

import asyncio
import json
import random
import resource
import select
import time
from collections import Counter
from contextlib import suppress

import numpy as np

from processes import KEY
from tensorwire import Pipeline


def _request(target: str, body: bytes, length: int | None = None) -> bytes:
    head = f"POST /v1/{target} HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {KEY}\r\n"
    head += f"Accept: application/x-npz\r\nContent-Length: {length or len(body)}\r\n\r\n"
    return head.encode() + body


def _long_work() -> bytes:
    """Seconds of computing, on arrays of 32 MB."""
    p = Pipeline()
    square = p.add(np.zeros((2000, 1), int), np.arange(2000)[None] << 40)
    p.output(out=p.sum(p.matmul(square, square)))
    return _request("run", json.dumps({"plan": p.to_dict()}).encode())


# How many peers there are of each kind, what each sends, and the seconds for which it stays.
_KINDS = {
    "idle connections": (600, b"", 60),
    "unfinished heads": (300, b"GET /healthz HTTP/1.1\r\nCookie: " + b"a" * 30_000, 60),
    "unfinished bodies": (50, _request("ops/sum", b" " * 60_000, 8_000_000), 60),
    "stalled readers": (6, _request("ops/unpack?length=1500000", b"[[1]]"), 60),
    "abandoned requests": (1, _long_work(), 0.5),
}


async def _peer(port: int, kind: str, counts: Counter[str]) -> None:
    """Connects again each time that it has left, or has been dropped."""
    _, request, seconds = _KINDS[kind]
    while True:
        await asyncio.sleep(random.uniform(0, min(seconds, 5)))
        with suppress(OSError):
            reader, writer = await asyncio.open_connection("127.0.0.1", port)
            try:
                writer.write(request)
                if kind == "stalled readers" and await reader.read(12) != b"HTTP/1.1 200":
                    continue  # A refusal is too short to stall.
                counts[kind] += 1
                (ended := select.poll()).register(writer.get_extra_info("socket"), select.POLLRDHUP)
                leaves = time.monotonic() + seconds
                while time.monotonic() < leaves and not (writer.is_closing() or ended.poll(0)):
                    await asyncio.sleep(min(seconds, 1))
            finally:
                writer.transport.abort()


def run(port: int, deadline: float) -> Counter[str]:
    """Gives the number of connections of each kind."""
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    counts: Counter[str] = Counter()

    async def all_peers() -> None:
        kinds = [kind for kind, (count, *_) in _KINDS.items() for _ in range(count)]
        peers = asyncio.gather(*(_peer(port, kind, counts) for kind in kinds))
        with suppress(TimeoutError):
            await asyncio.wait_for(peers, deadline - time.monotonic())

    asyncio.run(all_peers())
    return counts
