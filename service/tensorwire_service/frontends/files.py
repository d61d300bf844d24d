"""Reads local files, and tables in the caller's memory, with the same readers as a request."""

import os
import stat
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeAlias

from tensorwire._core.errors import about
from tensorwire._core.upload.named_columns import Columns
from tensorwire._core.upload.parts import UploadPart

from .. import formats
from ..formats import parts
from ..formats.contents import Contents, Entry
from ..formats.json_text import JsonParser
from ..resources.context import ExecContext
from ..store.fs.mapping import mapped

_Read: TypeAlias = Callable[[formats.Format, memoryview, ExecContext, JsonParser], Contents]


def read_file(path: Path, ctx: ExecContext, read: _Read = formats.read) -> Contents:
    data = _bytes_of(path)
    with about(str(path)):
        return read(formats.detect(data, path.name), data, ctx, JsonParser(ctx))


def read_parts(given: Sequence[UploadPart], ctx: ExecContext) -> Contents:
    def read(title: str, data: Any) -> parts.DecodedPart:
        if isinstance(data, Path):
            return formats.read_part(title, _bytes_of(data), ctx, JsonParser(ctx))
        return parts.DecodedPart(title, _in_memory(data, ctx))

    title, data = given[0]
    if title:
        return parts.joined((read(*part) for part in given), ctx)
    return (
        read_file(data, ctx, formats.read_table)
        if isinstance(data, Path)
        else _in_memory(data, ctx)
    )


def _bytes_of(path: Path) -> memoryview:
    with path.open("rb") as file:
        can_map = os.name == "posix" and stat.S_ISREG(os.fstat(file.fileno()).st_mode)
        return mapped(file) if can_map else memoryview(file.read())


def _in_memory(data: Any, ctx: ExecContext) -> Contents:
    if not isinstance(data, Columns):
        from ..formats import arrow  # pyarrow is slow to load.

        return arrow.from_table(data, ctx)
    contents = Contents({name: Entry.of(value) for name, value in data.values.items()})
    contents.note_skipped(data.skipped)
    return contents
