from functools import cache

import numpy as np

from tensorwire._core.dtypes import BOOL, DType, Tensor, is_text
from tensorwire._core.text import Text
from tensorwire._core.values import Value

from ..kernels import layout
from ..kernels.drivers import ABSENT, among_close, contiguous, evaluate
from ..kernels.formula import Formula, FormulaBuilder, operand
from ..resources.context import ExecContext
from ..resources.tuning import TUNING
from .framework.declaration import Example, op
from .framework.dictionary import CodeFinder, remap_codes
from .framework.inference import Inferred
from .framework.keys import PROBE_COST, Keys, text_positions
from .framework.operands import entries, map_entries
from .framework.purposes import Purpose
from .framework.stored import Sourced
from .framework.tensor_type import TensorType
from .framework.text import read

PURPOSE = Purpose.INDEXING

# Each entry of a stretch needs its bits, its position, and the checks of both.
_SCRATCH_AN_ENTRY = 48
# A GPU compares each entry with up to so many values, one by one.
_MOST_COMPARED = 32


def _rule(x: TensorType, values: TensorType) -> Inferred[None]:
    probes = x.size + (0 if values.is_stored else values.size)
    return Inferred(x.with_dtype(BOOL), cost=PROBE_COST * probes, scratch=0)


@op(Example({"x": [[5, 8], [700]], "values": [700, 30, 5]}), _rule, text=read("x", "values"))
def isin(ctx: ExecContext, x: Sourced, values: Sourced) -> Value:
    """Whether each entry of `x` equals one of `values`, as bool.

    Numbers are compared exactly, whatever their dtypes, and NaN equals nothing. Floats with
    no dtype first take that of the floats they meet, so 0.1 finds a float32 0.1. A table's
    column is indexed once for each version of the table, and `lookup` uses the same index.

    Args:
        x: Numbers or text.
        values: Likewise, in any shape, or ragged.
    """
    if ctx.recorded_columns is not None and (compared := _comparable(ctx, x, values.value)):
        tensor, wanted = compared
        formula, constants = _any_equal(tensor.dtype, len(wanted)), wanted[:, None]
        return evaluate(ctx, formula, [tensor, *constants], tensor.shape, BOOL)
    return _looked_up(ctx, x.value, values)


def _comparable(ctx: ExecContext, x: Sourced, values: Value) -> tuple[Tensor, Tensor] | None:
    """Gives x and a few values in one dtype, if that is exact. Text becomes codes."""
    tensor, wanted = entries(x.value), entries(values).reshape(-1)
    if x.value.ndim != 1 or not 0 < len(wanted) <= _MOST_COMPARED:
        return None
    if is_text(tensor.dtype):
        finder = CodeFinder(ctx, Text.of(tensor), x.column)
        return finder.codes, finder.find(ctx, Text.of(wanted))
    if tensor.dtype.kind in "iu" and wanted.dtype.kind in "iu":
        limits = np.iinfo(tensor.dtype)
        wanted = np.array(
            [n for n in wanted.tolist() if limits.min <= n <= limits.max], limits.dtype
        )
    return (tensor, wanted) if len(wanted) and wanted.dtype == tensor.dtype else None


@cache
def _any_equal(dtype: DType, count: int) -> Formula:
    builder = FormulaBuilder()
    found = builder.apply("equal", dtype, operand(0), operand(1))
    for position in range(2, count + 1):
        is_equal = builder.apply("equal", dtype, operand(0), operand(position))
        found = builder.apply("logical_or", BOOL, found, is_equal)
    return builder.formula


def _looked_up(ctx: ExecContext, x: Value, values: Sourced) -> Value:
    if is_text(x.dtype):
        codes, positions = text_positions(ctx, values, entries(x))
        return map_entries(x, lambda _: remap_codes(ctx, codes, positions != ABSENT))
    flat, stretch = contiguous(ctx, entries(x)).reshape(-1), TUNING.stretch
    if not values.column and (marked := among_close(ctx, flat, entries(values.value))) is not None:
        return map_entries(x, lambda each: marked.reshape(each.shape))
    keys = Keys.of(ctx, values, allows_fractions=True)
    out = ctx.budget.empty(flat.shape, BOOL)
    ctx.budget.reserve(_SCRATCH_AN_ENTRY * min(len(flat), ctx.pool.threads * stretch))

    def task(start: int, stop: int) -> None:
        for part in layout.stretches(ctx, stop, start):
            out[part] = keys.find(ctx.for_tile(), flat[part]) != ABSENT

    ctx.split(task, len(flat), PROBE_COST * len(flat))
    return map_entries(x, lambda each: out.reshape(each.shape))
