"""softmax and its kin, each as a few reductions and formulas. The special cases are the CPU's."""

from typing import Any

import numpy as np

from tensorwire._core.dtypes import FLOAT32, FLOAT64, DType, Tensor

from ...resources.context import ExecContext
from ..cpu.softmax import drivers as on_cpu
from ..cpu.softmax.recipes import RESCALING, SAFE_TO_SQUARE
from ..formula import PerSequence
from ..layout import EvenSegments, Segments
from .casts import contiguous
from .interpreter import computed
from .reducing import add_up, extremes
from .tensor import AnyTensor, DeviceTensor, segments_of


class _Fibers:
    def __init__(
        self, ctx: ExecContext, x: AnyTensor, offsets: Tensor | None, dtype: DType
    ) -> None:
        self._ctx, self._shape, self._offsets = ctx, x.shape, offsets
        self.entries = contiguous(ctx, x, dtype).reshape(x.shape[offsets is not None :])
        self.wide = FLOAT64 if dtype == FLOAT64 else FLOAT32

    def peaks(self, x: DeviceTensor) -> DeviceTensor:
        return extremes(self._ctx, self._segments(x), True, wants_places=False)[0]

    def totals(self, x: DeviceTensor) -> DeviceTensor:
        return add_up(self._ctx, self._segments(x), FLOAT64)

    def spread(self, of_each: Any) -> Any:
        """Makes a number for each fiber an operand for each entry."""
        return of_each[:, None] if self._offsets is None else PerSequence(of_each, self._offsets)

    def computed(self, expression: Any, dtype: DType, within: DType | None = None) -> DeviceTensor:
        return computed(self._ctx, expression, self.entries.shape, dtype, within)

    def _segments(self, x: Any) -> Segments | EvenSegments:
        count, length, inner = self._shape
        matrix = x.reshape(count * length, inner)
        if self._offsets is None:
            return EvenSegments(matrix, count, length)
        return segments_of(matrix, self._offsets)


def along_fibers(
    ctx: ExecContext, name: str, x: AnyTensor, offsets: Tensor | None, dtype: DType
) -> AnyTensor:
    if name == "cumsum":  # It adds in order, which leaves a GPU's threads nothing to share.
        return on_cpu.along_fibers(ctx, name, np.asarray(x), offsets, dtype)
    fibers = _Fibers(ctx, x, offsets, dtype)
    if name == "normalize":
        return _normalized(ctx, fibers, dtype).reshape(x.shape)
    # A finite peak leaves -inf as it is. The peak's own weight is 1, so a total is 0 or at least 1.
    peaks = "maximum", fibers.spread(fibers.peaks(fibers.entries)), _lowest(fibers.wide)
    below_peak = "subtract", fibers.entries, peaks
    weights = fibers.computed(("exp", below_peak), fibers.wide)
    totals = fibers.totals(weights)
    if name == "softmax":
        shares = "true_divide", weights, ("maximum", fibers.spread(totals), 1)
        return fibers.computed(shares, dtype, FLOAT64).reshape(x.shape)
    del weights
    logs = computed(ctx, ("log", ("maximum", totals, 1)), totals.shape, fibers.wide, FLOAT64)
    result = "subtract", below_peak, fibers.spread(logs)
    return fibers.computed(result, dtype, fibers.wide).reshape(x.shape)


def fiber_totals(
    ctx: ExecContext, name: str, x: AnyTensor, offsets: Tensor | None, dtype: DType
) -> DeviceTensor:
    assert name == "logsumexp"
    fibers = _Fibers(ctx, x, offsets, dtype)
    peaks, lowest = fibers.peaks(fibers.entries), _lowest(fibers.wide)
    below_peak = "subtract", fibers.entries, ("clip", fibers.spread(peaks), lowest, -lowest)
    totals = fibers.totals(fibers.computed(("exp", below_peak), fibers.wide))
    return computed(ctx, ("add", peaks, ("log", totals)), totals.shape, dtype, FLOAT64)


def _lowest(dtype: DType) -> float:
    return float(np.finfo(dtype).min)


def _normalized(ctx: ExecContext, fibers: _Fibers, dtype: DType) -> DeviceTensor:
    x: Any = fibers.entries
    if dtype == FLOAT64:  # The squares of any narrower float are in range.
        peaks = fibers.spread(fibers.peaks(fibers.computed(("abs", x), dtype)))
        small = "where", ("less", peaks, 1 / SAFE_TO_SQUARE), RESCALING, 1
        x = "multiply", x, ("where", ("greater", peaks, SAFE_TO_SQUARE), 1 / RESCALING, small)
    totals = fibers.totals(fibers.computed(("square", x), FLOAT64))
    norms = "where", ("equal", totals, 0), 1, ("sqrt", totals)
    divisors = fibers.spread(computed(ctx, norms, totals.shape, FLOAT64))
    return fibers.computed(("true_divide", x, divisors), dtype, FLOAT64)
