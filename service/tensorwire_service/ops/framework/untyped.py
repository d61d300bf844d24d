"""Reads untyped strings as numbers, which is how JavaScript sends 64-bit integers."""

from math import inf
from typing import Any

import numpy as np

from tensorwire._core.dtypes import DTYPES, FLOAT64, INT64, MAX_EXACT_FLOAT, DType, Tensor
from tensorwire._core.numbers import untyped_number
from tensorwire._core.text import Dictionary, Text
from tensorwire._core.values import Value, entries, map_entries

from ...kernels.layout import stretches
from ...resources.context import ExecContext
from .dictionary import remap_codes, with_compact_dictionary

# Parsing one string in Python costs this much.
_PARSING_COST = 2048


def strings_as_numbers(ctx: ExecContext, value: Value) -> Value:
    """Convert untyped strings to numbers if one dtype holds them all exactly; else keep them."""
    text: object = entries(value)
    if not (isinstance(text, Text) and text.is_untyped):
        return value
    [used] = with_compact_dictionary(ctx, [text.codes], [text.dictionary])
    ctx.time_slice.spend(_PARSING_COST * len(used.dictionary))
    for dtype in (INT64, DTYPES["uint64"], FLOAT64):
        if (numbers := _parsed(ctx, used.dictionary, dtype)) is not None:
            break
    else:
        return value
    return map_entries(value, lambda _: remap_codes(ctx, used.codes, numbers))


def _parsed(ctx: ExecContext, dictionary: Dictionary, dtype: DType) -> Tensor | None:
    out = ctx.budget.empty((len(dictionary),), dtype)
    for part in stretches(ctx, len(dictionary)):
        # Strings are decoded one at a time, since non-numeric text may be long.
        views = dictionary.views(np.arange(part.start, part.stop))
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
