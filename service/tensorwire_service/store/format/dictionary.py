"""Encodes text for a stored column, whose dictionary has each string once and only grows."""

from collections.abc import Callable

import numpy as np

from tensorwire._core.dtypes import Tensor
from tensorwire._core.text import CODE, Dictionary, Text, first_codes
from tensorwire._core.values import Value

from ...kernels.drivers import ABSENT
from ...ops.framework.dictionary import CodeFinder, distinct, remap_codes
from ...ops.framework.operands import entries, map_entries
from ...ops.framework.stored import Sourced
from ...resources.context import ExecContext

EMPTY_DICTIONARY = Dictionary.of([])


def encode_for(ctx: ExecContext, column: Sourced, value: Value) -> tuple[Value, Text]:
    """Return the text as the column's codes, and the strings that its dictionary lacks."""
    stored, text = Text.of(entries(column.value)), Text.of(entries(value))

    def find(sought: Dictionary) -> Tensor:
        return CodeFinder(ctx, stored, column.column).find(ctx, Text.listing(sought))

    # Leaving out a few unused strings would copy all the others.
    if not text.dictionary.is_distinct or len(text.dictionary) > 2 * text.size:
        text = distinct(ctx, text)
    codes, added = encode_against(ctx, text, stored.dictionary, find)
    return map_entries(value, lambda _: codes), added


def encode_against(
    ctx: ExecContext, text: Text, known: Dictionary, find: Callable[[Dictionary], Tensor]
) -> tuple[Tensor, Text]:
    """Return the codes of distinct text, and the strings to add to `known`, where `find` looks."""
    count = len(text.dictionary)
    first_codes([known, text.dictionary])  # This refuses more strings than there are codes.
    codes = np.array(find(text.dictionary), CODE) if len(known) else np.full(count, ABSENT, CODE)
    is_used = np.zeros(count, bool)
    is_used[text.codes] = True
    unknown = np.flatnonzero(is_used & (codes == ABSENT))
    codes[unknown] = np.arange(len(known), len(known) + len(unknown))
    added = Text(unknown.astype(CODE), text.dictionary)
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
