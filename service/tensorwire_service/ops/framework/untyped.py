"""Reads untyped strings as numbers, which is how JavaScript sends 64-bit integers."""

from math import inf
from typing import Any

import numpy as np

from tensorwire._core.dtypes import DTYPES, FLOAT64, INT64, MAX_EXACT_FLOAT, DType, Tensor
from tensorwire._core.numbers import untyped_number
from tensorwire._core.text import Text, Words
from tensorwire._core.values import Value, entries, map_entries

from ...kernels.layout import stretches
from ...resources.context import ExecContext
from .dictionary import followed, with_used_words

# The time to read one string in Python.
_PARSING_COST = 2048


def strings_as_numbers(ctx: ExecContext, value: Value) -> Value:
    """Numbers, if the value is untyped strings that one dtype holds exactly; else the value."""
    text: object = entries(value)
    if not (isinstance(text, Text) and text.is_untyped):
        return value
    [used] = with_used_words(ctx, [text.codes], [text.words])
    ctx.time_slice.spend(_PARSING_COST * len(used.words))
    for dtype in (INT64, DTYPES["uint64"], FLOAT64):
        if (numbers := _parsed(ctx, used.words, dtype)) is not None:
            break
    else:
        return value
    return map_entries(value, lambda _: followed(ctx, used.codes, numbers))


def _parsed(ctx: ExecContext, words: Words, dtype: DType) -> Tensor | None:
    out = ctx.budget.empty((len(words),), dtype)
    for part in stretches(ctx, len(words)):
        # One string at a time, since text that is no number may be long.
        views = words.views(np.arange(part.start, part.stop))
        numbers: list[Any] = [untyped_number(str(view, "utf-8")) for view in views]
        if None in numbers:
            return None
        try:
            out[part] = numbers
        except (OverflowError, ValueError):
            return None
        if dtype == FLOAT64 and any(MAX_EXACT_FLOAT < abs(each) < inf for each in numbers):
            return None
    return out
