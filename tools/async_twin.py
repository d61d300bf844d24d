"""The source of `AsyncClient`, derived from that of `Client`."""

import re

_REWRITES = [
    (r'\A""".*"""', '"""The asyncio client."""'),
    (r"^from \.(?=[ _])", "from .."),
    (r"^from \.\._generated\.sync_ops", "from .async_ops"),
    (r"blocking_client\(.*\)", "httpx.Client()"),
    (r"^import time$", "import asyncio"),
    (r"time\.sleep", "await asyncio.sleep"),
    (r"\b(Client|Tables|Pipelines)\b", r"Async\1"),
    (r"def (?!__init__)", "async def "),
    (r"__(enter|exit)__", r"__a\1__"),
    (r"\bclose\(", "aclose("),
    (r"(self\._send\(|self\._run_op\(|self\._http\.send\(|[\w.]+\.aclose\()", r"await \1"),
    (r"for (\w+) in reply\.iter_", r"async for \1 in reply.aiter_"),
]


def source_from(source: str) -> str:
    """The blocking client's source, awaiting wherever it blocks."""
    for pattern, replacement in _REWRITES:
        source = re.sub(pattern, replacement, source, flags=re.MULTILINE)
    return source
