"""Encodes text for a stored column, whose dictionary has each string once and only grows."""

from collections.abc import Callable

import numpy as np

from tensorwire._core.dtypes import Tensor
from tensorwire._core.text import CODE, Dictionary, Text, first_codes
from tensorwire._core.values import Value

from ...kernels.drivers import ABSENT
from ...ops.framework.dictionary import CodeFinder, distinct, remap_codes
from ...ops.framework.operands import entries, map_entries
from ...ops.framework.stored import StoredColumn
from ...resources.context import ExecContext

EMPTY_DICTIONARY = Dictionary.of([])


def encode_for(ctx: ExecContext, column: StoredColumn, value: Value) -> tuple[Value, Dictionary]:
    """Return the text as the column's codes, and the strings that its dictionary lacks."""
    stored = Text.of(entries(column.value))

    def find(sought: Dictionary) -> Tensor:
        return CodeFinder(ctx, stored, column).find(ctx, Text.listing(sought))

    codes, added = encode_against(ctx, Text.of(entries(value)), stored.dictionary, find)
    return map_entries(value, lambda _: codes), added


def encode_against(
    ctx: ExecContext, text: Text, known: Dictionary, find: Callable[[Dictionary], Tensor]
) -> tuple[Tensor, Dictionary]:
    """Return the text's codes, and the strings to add to `known`. `find` looks in `known`."""
    text = distinct(ctx, text)
    first_codes([known, text.dictionary])  # This refuses more strings than there are codes.
    if not len(known):
        return text.codes, text.dictionary
    codes = np.array(find(text.dictionary), CODE)
    unknown = np.flatnonzero(codes == ABSENT)
    codes[unknown] = np.arange(len(known), len(known) + len(unknown))
    if len(unknown) == len(codes):
        added = text.dictionary
    else:
        added = text.dictionary.take(unknown) if len(unknown) else EMPTY_DICTIONARY
    return remap_codes(ctx, text.codes, codes), added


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
