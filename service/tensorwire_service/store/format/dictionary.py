"""Encodes text for a stored column, whose dictionary has each string once and only grows."""

from collections.abc import Callable

import numpy as np

from tensorwire._core.dtypes import Tensor
from tensorwire._core.text import CODE, Dictionary, Text, first_codes
from tensorwire._core.values import Value

from ...kernels.cpu.keys.dictionary_index import DictionaryIndex
from ...kernels.drivers import ABSENT
from ...ops.framework.dictionary import CodeFinder, remap_codes, trimmed
from ...ops.framework.operands import entries, map_entries
from ...ops.framework.stored import Sourced
from ...resources.context import ExecContext

EMPTY_DICTIONARY = Dictionary.of([])
NO_STRINGS = Text.listing(EMPTY_DICTIONARY)
_MAX_CODE = np.iinfo(CODE).max
# This is for its code, two marks, and its place among the new strings.
_BYTES_TO_ENCODE_A_STRING = 4 + 2 + 12


def encode_for(ctx: ExecContext, column: Sourced, value: Value) -> tuple[Value, Text]:
    """Return the text as the column's codes, and the strings that its dictionary lacks."""
    stored, text = Text.of(entries(column.value)), Text.of(entries(value))

    def find(sought: Dictionary) -> Tensor:
        return CodeFinder(ctx, stored, column.column).find(ctx, Text.listing(sought))

    held = ctx.budget.held
    codes, added = encode_against(ctx, text, stored.dictionary, find)
    copied = 0 if added.dictionary is text.dictionary else added.dictionary.nbytes
    ctx.budget.release_to(min(ctx.budget.held, held + codes.nbytes + added.codes.nbytes + copied))
    return map_entries(value, lambda _: codes), added


def encode_against(
    ctx: ExecContext, text: Text, known: Dictionary, find: Callable[[Dictionary], Tensor]
) -> tuple[Tensor, Text]:
    """Return the text's codes, and the strings to add to `known`. `find` looks in `known`."""
    # Leaving out a few unused strings would copy all the others.
    text = text if len(text.dictionary) <= 2 * text.size else trimmed(ctx, text)
    count = len(text.dictionary)
    if len(known) + count > _MAX_CODE:
        first_codes([known, text.dictionary])  # This refuses more strings than there are codes.
    ctx.budget.reserve(_BYTES_TO_ENCODE_A_STRING * count)
    codes = np.array(find(text.dictionary), CODE) if len(known) else np.full(count, ABSENT, CODE)
    added = NO_STRINGS
    if (is_unknown := codes == ABSENT).any():
        if count > 1 and not text.dictionary.is_distinct:
            firsts = DictionaryIndex.empty(ctx, text.dictionary, count).add(ctx)
            text = Text(remap_codes(ctx, text.codes, firsts), text.dictionary)
        is_used = np.zeros(count, bool)
        is_used[text.codes] = True
        added = Text(np.flatnonzero(is_used & is_unknown).astype(CODE), text.dictionary)
        codes[added.codes] = np.arange(len(known), len(known) + len(added))
    if not len(known) and len(added) == count:
        return text.codes, added
    return remap_codes(ctx, text.codes, codes), added


def strings_of(text: Text) -> Dictionary:
    """Return the strings of text whose codes rise."""
    if len(text) == len(text.dictionary):
        return text.dictionary
    return text.dictionary.take(text.codes) if len(text) else EMPTY_DICTIONARY


def split_dictionary(value: Value) -> tuple[Value, Dictionary | None]:
    """Return text as its codes and its dictionary. Numbers stay as they are."""
    text: object = entries(value)
    if not isinstance(text, Text):
        return value, None
    return map_entries(value, lambda _: text.codes), text.dictionary


def with_dictionary(codes: Value, dictionary: Dictionary | None) -> Value:
    if dictionary is None:
        return codes
    return map_entries(codes, lambda each: Text(each, dictionary).tensor)


def appended(strings: Dictionary, known_bytes: int) -> tuple[Tensor, Tensor]:
    """Return the offsets and the data to append to a dictionary that has so many bytes of data."""
    first, last = strings.offsets[[0, -1]]
    return strings.offsets[1:] + (known_bytes - first), strings.data[first:last]
