"""Every format that the service reads and writes, and the readers that the SDK does not need."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from math import inf

from tensorwire._core.errors import about, error, shown
from tensorwire._core.formats import Chunks
from tensorwire._core.formats.safetensors import MEDIA_TYPE as SAFETENSORS_TYPE
from tensorwire._core.upload.parts import JSON_LINES_SUFFIXES, JSON_LINES_TYPE

from ..resources.budget import Budget
from ..resources.context import ExecContext
from . import json, json_tables, json_writer, npy, npz, safetensors
from .advice import CONVERSIONS, FORMATS_READ, foreign_format, table_in_text
from .contents import Contents, Outputs, TableNotes, plain_outputs
from .json_text import JsonParser
from .parts import DecodedPart


@dataclass(frozen=True, eq=False)
class Format:
    media_type: str
    read: Callable[[memoryview, ExecContext], Contents]
    # Takes the outputs and a budget. That of JSON also takes the most bytes that it may give.
    write: Callable[..., Chunks] | None = None
    # Whether its values are the columns of one table.
    is_tabular: bool = False


# pyarrow is slow to load, so these import it at their first use.
def _read_arrow(data: memoryview, ctx: ExecContext) -> Contents:
    from . import arrow

    return arrow.read(data, ctx)


def _write_arrow(outputs: Outputs, budget: Budget) -> Chunks:
    from . import arrow

    return arrow.write(outputs, budget)


def _read_parquet(data: memoryview, ctx: ExecContext) -> Contents:
    from . import parquet

    return parquet.read(data, ctx)


def _write_file(kind: str, outputs: Outputs, budget: Budget) -> Chunks:
    from . import export

    return export.write(kind, outputs, budget)


def _read_lines(data: memoryview, ctx: ExecContext) -> Contents:
    return replace(json_tables.read(data, JsonParser(ctx), is_lines=True), strict=False)


def json_format(*, is_nested: bool, int64_as_strings: bool) -> Format:
    write = partial(json_writer.write, is_nested=is_nested, int64_as_strings=int64_as_strings)
    return Format(json.MEDIA_TYPE, json.read, write)


JSON = json_format(is_nested=False, int64_as_strings=False)
NPY = Format("application/x-npy", npy.read, npy.write)
NPZ = Format("application/x-npz", npz.read, npz.write)
SAFETENSORS = Format(SAFETENSORS_TYPE, safetensors.read, safetensors.write)
ARROW_STREAM = Format(
    "application/vnd.apache.arrow.stream", _read_arrow, _write_arrow, is_tabular=True
)
ARROW_FILE = Format(
    "application/vnd.apache.arrow.file", _read_arrow, partial(_write_file, "file"), is_tabular=True
)
PARQUET = Format(
    "application/vnd.apache.parquet",
    _read_parquet,
    partial(_write_file, "parquet"),
    is_tabular=True,
)
JSON_LINES = Format(JSON_LINES_TYPE, _read_lines)

WRITABLE = (JSON, ARROW_STREAM, NPZ, NPY, SAFETENSORS, ARROW_FILE, PARQUET)
STREAMED = {PARQUET: "parquet", ARROW_FILE: "file", ARROW_STREAM: "stream"}
READABLE = {each.media_type: each for each in (*WRITABLE, JSON_LINES)}

# What tools send when nobody chose a type.
_UNSPECIFIC = {"", "application/octet-stream", "application/x-www-form-urlencoded", "text/plain"}
_SIGNATURES = {
    npy.SIGNATURE: NPY,
    **dict.fromkeys(npz.SIGNATURES, NPZ),
    b"ARROW1": ARROW_FILE,
    b"\xff\xff\xff\xff": ARROW_STREAM,
    b"PAR1": PARQUET,
}


def preload() -> None:
    """Import pyarrow now, so that no request waits for it."""
    import pyarrow.compute  # noqa: F401

    from . import arrow, export, parquet  # noqa: F401


def declared(content_type: str) -> Format | None:
    """The format that a Content-Type names, or None if the signature is to decide."""
    media_type = content_type.partition(";")[0].strip().lower()
    if any(word in media_type for word in ("ndjson", "jsonl", "json-lines")):  # It has many names.
        return JSON_LINES
    if media_type in READABLE or media_type in _UNSPECIFIC:
        return READABLE.get(media_type)
    ways = (way for word, way in CONVERSIONS.items() if word in media_type)
    advice = next((f"; {way}" for way in ways), "")
    raise error(
        "unsupported_format",
        f"Content-Type {shown(media_type)} is not one of {', '.join(READABLE)} "
        f"or multipart/form-data{advice}",
    )


def detect(data: memoryview, file_name: str = "") -> Format:
    if file_name.endswith(JSON_LINES_SUFFIXES):
        return JSON_LINES
    head = bytes(data[:1024])
    if safetensors.has_signature(head):
        return SAFETENSORS
    for signature, found in _SIGNATURES.items():
        if head.startswith(signature):
            return found
    if json.has_signature(head):
        return JSON
    found_text = f"starts with {shown(head[:16])}" if head else "is empty"
    advice = (
        foreign_format(head) or table_in_text(head) or f"the data {found_text}; send {FORMATS_READ}"
    )
    raise error("unsupported_format", advice)


def read(
    format: Format, data: memoryview, ctx: ExecContext, parser: JsonParser | None = None
) -> Contents:
    """The files of one request share a `parser`, so that its limits hold for them together."""
    if parser and format is JSON:
        return json.contents_of(parser.parse(data))
    return format.read(data, ctx)


def read_table(format: Format, data: memoryview, ctx: ExecContext, parser: JsonParser) -> Contents:
    """As `read`, though some entries may never be decoded."""
    if format in (JSON, JSON_LINES):
        return json_tables.read(data, parser, is_lines=format is JSON_LINES)
    return format.read(data, ctx)


def read_part(title: str, data: memoryview, ctx: ExecContext, parser: JsonParser) -> DecodedPart:
    with about(shown(title)):
        return DecodedPart(title, read_table(detect(data, title), data, ctx, parser))


def write(format: Format, outputs: Outputs, budget: Budget, max_json_bytes: float = inf) -> Chunks:
    """Encode a result, or raise `not_acceptable` if the format cannot hold it."""
    assert format.write
    if format.media_type == JSON.media_type:
        return format.write(outputs, budget, max_json_bytes)
    if format.is_tabular:
        return format.write(outputs, budget)
    kinds = "" if format is SAFETENSORS else "Mm"  # npy has times, but no zones.
    return format.write(plain_outputs(outputs, format.media_type, kinds), budget)


def stream(
    format: Format, pieces: Iterable[Outputs], notes: TableNotes, budget: Budget
) -> Iterator[bytes | memoryview]:
    """Write a table's pieces, of which there is at least one, in a format of `STREAMED`."""
    from . import export

    return export.stream(STREAMED[format], pieces, notes, budget)
