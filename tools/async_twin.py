"""The source of `AsyncClient` and its `tables`, derived from the blocking ones."""

import re

_REWRITES = [
    (r'\A""".*"""', '"""The asyncio twin of the blocking module."""'),
    (r"\._tables\b", "._async_tables"),
    (r"\bsync_ops\b", "async_ops"),
    (r"\btransport_for\b", "async_transport_for"),
    (r"time\.sleep", "await asyncio.sleep"),
    (r"\b(Client|ClientPipelines|Tables)\b", r"Async\g<0>"),
    (r"def (?!__init__|__repr__)", "async def "),
    (r"__(enter|exit)__", r"__a\1__"),
    (r"\bclose\(", "aclose("),
    (r"self\.(_send|_deliver|_run_op|_transport\.send)\(|[\w.]+\.aclose\(", r"await \g<0>"),
    # Making a table's request may read files or convert a large frame, and finishing a file syncs.
    (r"request_for\(", "await asyncio.to_thread(request_for, "),
    (r"file\.finish\(", "await asyncio.to_thread(file.finish"),
    (r"^from collections\.abc ", r"import asyncio\n\g<0>"),
]


def source_from(source: str) -> str:
    """The blocking client's source, awaiting wherever it blocks."""
    for pattern, replacement in _REWRITES:
        source = re.sub(pattern, replacement, source, flags=re.MULTILINE)
    return source
