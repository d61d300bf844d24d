"""BYTES in binary form: each string is its length in four bytes, and then its UTF-8."""

from math import prod

from tensorwire._core.dtypes import INT64, Shape
from tensorwire._core.errors import invalid_input, unreadable
from tensorwire._core.formats import Chunks
from tensorwire._core.text import CODE, Dictionary, Text

from ...resources.context import ExecContext

_PREFIX_BYTES = 4
# Each string passes through Python, which holds the GIL, so they go a few milliseconds at a time.
_STRINGS_AT_ONCE = 8192
_STRING_COST = 4096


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
