"""The source of `AsyncClient`, derived from that of `Client`."""

import re

_REWRITES = [
    (r'\A""".*"""', '"""The asyncio client."""'),
    (r"\bsync_ops\b", "async_ops"),
    (r"\btransport_for\b", "async_transport_for"),
    (r"^import time$", "import asyncio"),
    (r"time\.sleep", "await asyncio.sleep"),
    (r"\bClient(Tables|Pipelines)?\b", r"Async\g<0>"),
    (r"def (?!__init__|__repr__)", "async def "),
    (r"__(enter|exit)__", r"__a\1__"),
    (r"\bclose\(", "aclose("),
    (r"self\.(_send|_run_op|_transport\.send)\(|[\w.]+\.aclose\(", r"await \g<0>"),
    # Making this request may read files, or convert a large frame.
    (r"(_table_requests\.put_table)\(", r"await asyncio.to_thread(\1, "),
]


def source_from(source: str) -> str:
    """The blocking client's source, awaiting wherever it blocks."""
    for pattern, replacement in _REWRITES:
        source = re.sub(pattern, replacement, source, flags=re.MULTILINE)
    return source
