"""What `tables.put` takes, as the body of a request."""

import secrets
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, TypeAlias
from urllib.parse import quote

from ..formats import messages
from .choosing import Choices
from .named_columns import Columns
from .parts import JSON_LINES_SUFFIXES, JSON_LINES_TYPE, TableData, UploadPart, table_parts

__all__ = ["TableData", "Upload", "table_upload"]

Sources: TypeAlias = Sequence[bytes | memoryview | Path]

PARTS_TYPE = "multipart/mixed"
# The layers below would copy larger pieces over and over.
_PIECE_BYTES = 1 << 20


class Upload(NamedTuple):
    # The type is empty if the server should go by the data's signature.
    content_type: str
    sources: Sources

    @property
    def size(self) -> int:
        return sum(s.stat().st_size if isinstance(s, Path) else len(s) for s in self.sources)

    @property
    def reads_files(self) -> bool:
        return any(isinstance(source, Path) for source in self.sources)

    def pieces(self) -> Iterator[bytes | memoryview]:
        """Each call starts again from the first byte."""
        for source in self.sources:
            if isinstance(source, Path):
                with source.open("rb") as file:
                    while piece := file.read(_PIECE_BYTES):
                        yield piece
            else:
                for start in range(0, len(source), _PIECE_BYTES):
                    yield memoryview(source)[start : start + _PIECE_BYTES]


def table_upload(data: TableData, choices: Choices) -> Upload:
    parts = table_parts(data, choices)
    if not parts[0].title:
        is_lines = isinstance(file := parts[0].data, Path) and file.suffix in JSON_LINES_SUFFIXES
        return Upload(JSON_LINES_TYPE if is_lines else "", _encoded(parts[0]))
    names = (quote(part.title, safe="/= ", errors="replace") for part in parts)
    dispositions = (f'attachment; filename="{name}"' for name in names)
    return multipart(PARTS_TYPE, zip(dispositions, map(_encoded, parts), strict=True))


def multipart(media_type: str, parts: Iterable[tuple[str, Sources]]) -> Upload:
    """Each part is a Content-Disposition and its data. httpx's encoder would copy each tensor."""
    boundary = secrets.token_hex(16)
    sources: list[bytes | memoryview | Path] = []
    for disposition, data in parts:
        head = f"--{boundary}\r\nContent-Disposition: {disposition}\r\n\r\n"
        sources += [head.encode(), *data, b"\r\n"]
    return Upload(f"{media_type}; boundary={boundary}", [*sources, f"--{boundary}--\r\n".encode()])


def _encoded(part: UploadPart) -> Sources:
    if isinstance(part.data, Path):
        return [part.data]
    if isinstance(part.data, Columns):
        return messages.write(part.data.values, part.data.skipped)[1]
    from ..formats import arrow  # pyarrow is slow to load.

    return arrow.stream(part.data.schema, part.data.to_batches())
