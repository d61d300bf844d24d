"""BYTES in binary form: each string is its length in four bytes, and then its UTF-8."""

from math import prod

from tensorwire._core.dtypes import INT64, STRING, Shape
from tensorwire._core.errors import invalid_input, unreadable
from tensorwire._core.formats import Chunks
from tensorwire._core.lists import flat_rows
from tensorwire._core.nulls import Datum
from tensorwire._core.rows import joined
from tensorwire._core.text import CODE, Dictionary, Text
from tensorwire._core.times import format_times
from tensorwire._core.values import datum_of, rows_of

from ...resources.context import ExecContext

_PREFIX_BYTES = 4
# Each string passes through Python, which holds the GIL, so they go a few milliseconds at a time.
_STRINGS_AT_ONCE = 8192
_STRING_COST = 4096
# A time is at most this long as text, with its code and its offset.
_TIME_BYTES = 48


def read(data: memoryview, shape: Shape, ctx: ExecContext) -> Text:
    count, start, runs = prod(shape), 0, [Dictionary.of([])]
    if count * _PREFIX_BYTES > len(data):
        raise _misfit(data, shape)
    ctx.time_slice.spend(count * _STRING_COST)
    # The strings are held twice: in runs, and joined.
    ctx.budget.reserve(2 * (len(data) + count * (INT64.itemsize + CODE.itemsize)), "decoding it")
    for first in range(0, count, _STRINGS_AT_ONCE):
        ctx.deadline.check()
        strings = []
        for position in range(first, min(first + _STRINGS_AT_ONCE, count)):
            body = start + _PREFIX_BYTES
            start = body + int.from_bytes(data[start:body], "little")
            if start > len(data):
                raise _misfit(data, shape)
            ctx.budget.check_string(start - body)
            try:
                str(string := data[body:start], "utf-8")
            except UnicodeDecodeError:
                raise invalid_input(f"entry {position} is not UTF-8, which text must be") from None
            strings.append(string)
        runs.append(Dictionary.of_bytes(strings))
    if start != len(data):
        raise _misfit(data, shape)
    return Text.listing(Dictionary.joined(runs)).reshape(shape)


def _misfit(data: memoryview, shape: Shape) -> Exception:
    return unreadable(
        f"the {len(data):,} bytes of binary_data_size are not the {prod(shape):,} strings of "
        f"BYTES {shape}, each with its length in front"
    )


def times_as_text(times: Datum, ctx: ExecContext) -> Datum:
    """Write them in ISO 8601. NaT becomes a null."""
    rows, runs = rows_of(times), []
    flat = rows.values.reshape(-1)
    ctx.time_slice.spend(len(flat) * _STRING_COST)
    ctx.budget.reserve(2 * _TIME_BYTES * len(flat), "the text of the reply")
    for first in range(0, len(flat) or 1, _STRINGS_AT_ONCE):
        ctx.deadline.check()
        runs.append(flat_rows(format_times(flat[first : first + _STRINGS_AT_ONCE]), STRING))
    return datum_of(joined(runs).reshaped(rows.values.shape)._replace(offsets=rows.offsets))


def write(text: Text, ctx: ExecContext) -> Chunks:
    ctx.time_slice.spend(text.size * _STRING_COST)
    ctx.budget.reserve(text.size * _PREFIX_BYTES + text.decoded_bytes(), "the text of the reply")
    codes, chunks = text.codes.reshape(-1), Chunks()
    for first in range(0, len(codes), _STRINGS_AT_ONCE):
        ctx.deadline.check()
        parts: Chunks = []
        for string in text.dictionary.views(codes[first : first + _STRINGS_AT_ONCE]):
            parts += len(string).to_bytes(_PREFIX_BYTES, "little"), string
        chunks.append(b"".join(parts))
    return chunks
