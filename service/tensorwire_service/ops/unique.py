from typing import NamedTuple

import numpy as np

from tensorwire._core.dtypes import BOOL, INT64, Tensor, is_text
from tensorwire._core.errors import invalid_input
from tensorwire._core.ragged import Ragged
from tensorwire._core.text import CODE, Text
from tensorwire._core.values import Value

from ..kernels.drivers import Distinct, byte_order, canonical_bools, contiguous, distinct_entries
from ..kernels.layout import even_offsets, numbers_in, stretches
from ..resources.context import ExecContext
from .framework.declaration import Example, op
from .framework.dictionary import distinct, remap_codes, trimmed
from .framework.inference import ROW_COST, Inferred
from .framework.operands import entries
from .framework.purposes import Purpose
from .framework.tensor_type import TensorType
from .framework.text import read

PURPOSE = Purpose.RANKING


class Unique(NamedTuple):
    """The distinct entries, each entry's position among them, and how often each occurs."""

    values: Value
    inverse: Value
    counts: Value


def _rule(x: TensorType) -> Inferred[None]:
    if x.ndim > 2:
        raise invalid_input("<x> needs rank 1, or rank 2 for each row's own; reshape it first")
    if x.ndim == 2:
        values = TensorType.sequences(x.dtype, x.batch, x.size)
    else:
        values = TensorType(x.dtype, (x.size,), is_bound=True)
    counts = values.with_dtype(INT64)
    inverse = counts if x.ndim == 2 and not x.ragged else x.with_dtype(INT64)
    outputs = {"values": values, "inverse": inverse, "counts": counts}
    return Inferred(outputs, cost=ROW_COST * x.size, scratch=0, output_bytes=inverse.nbytes)


@op(Example({"x": [30, 10, 30, 20]}), _rule, ragged_from_dense=True, text=read("x"))
def unique(ctx: ExecContext, x: Value) -> Unique:
    """The distinct entries in order, where each entry stands among them, and their counts.

    `inverse` numbers the groups of equal entries from 0, as the `segment` ops need. All
    NaNs are one value, the last, and -0.0 equals 0.0. Text is sorted by its UTF-8 bytes.

    Args:
        x: Numbers or text, of rank 1. Or (B, T) or ragged, and then all three results are
            ragged, with those of each row.
    """
    if isinstance(x, Ragged):
        offsets = x.offsets
    else:
        offsets = even_offsets(ctx, *x.shape) if x.ndim == 2 else np.array([0, x.size], INT64)
    if is_text(x.dtype):
        values, bounds, inverse, counts = _distinct_text(ctx, Text.of(entries(x)), offsets)
    else:
        flat = contiguous(ctx, entries(x)).reshape(-1)
        flat = canonical_bools(ctx, flat) if flat.dtype == BOOL else flat
        values, bounds, inverse, counts = distinct_entries(ctx, flat, offsets)
    if x.ndim < 2:
        return Unique(values, inverse.reshape(entries(x).shape), counts)
    ragged = Ragged._trusted
    return Unique(ragged(values, bounds), ragged(inverse, offsets), ragged(counts, bounds))


def _distinct_text(ctx: ExecContext, text: Text, offsets: Tensor) -> Distinct:
    """Only the dictionary is sorted as text. The entries are then its ranks."""
    used = trimmed(ctx, text) if text.dictionary.is_distinct else distinct(ctx, text)
    order = byte_order(ctx, used.dictionary)
    ranks = ctx.budget.empty(order.shape, CODE)
    for part in stretches(ctx, len(order)):
        ranks[order[part]] = numbers_in(part)
    found = distinct_entries(ctx, remap_codes(ctx, used.codes, ranks).reshape(-1), offsets)
    codes = contiguous(ctx, remap_codes(ctx, found.values, order), CODE)
    return found._replace(values=Text(codes, used.dictionary, text.is_untyped).tensor)
