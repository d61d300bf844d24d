"""Turns text into codes for a stored column, whose words are distinct and only grow."""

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


def encoded_for(ctx: ExecContext, column: StoredColumn, value: Value) -> tuple[Value, Dictionary]:
    """Text as the codes of a stored column, with the words that the column lacks."""
    stored = Text.of(entries(column.value))

    def find(words: Dictionary) -> Tensor:
        return CodeFinder(ctx, stored, column).find(ctx, Text.listing(words))

    codes, added = encode_against(ctx, Text.of(entries(value)), stored.dictionary, find)
    return map_entries(value, lambda _: codes), added


def encode_against(
    ctx: ExecContext, text: Text, known: Dictionary, find: Callable[[Dictionary], Tensor]
) -> tuple[Tensor, Dictionary]:
    """The text's codes, and the words to add to `known` for them. `find` looks among `known`."""
    text = distinct(ctx, text)
    first_codes([known, text.dictionary])  # It refuses more words than there are codes.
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


EMPTY_DICTIONARY = Dictionary.of([])


def split_dictionary(value: Value) -> tuple[Value, Dictionary | None]:
    """Numbers as they are, and text as its codes."""
    text: object = entries(value)
    if not isinstance(text, Text):
        return value, None
    return map_entries(value, lambda _: text.codes), text.dictionary


def with_dictionary(codes: Value, words: Dictionary | None) -> Value:
    return codes if words is None else map_entries(codes, lambda each: Text(each, words).tensor)


def appended(words: Dictionary, known_bytes: int) -> tuple[Tensor, Tensor]:
    """What these words add to the offsets and to the data of others that take so many bytes."""
    first, last = words.offsets[[0, -1]]
    return words.offsets[1:] + (known_bytes - first), words.data[first:last]
