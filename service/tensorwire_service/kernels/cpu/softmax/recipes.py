"""softmax and its kin, each as a few sweeps over a fiber.

A fiber has two statistics, which are float64 between sweeps: its peak, which starts at -inf, and
its total, which starts at 0.
"""

from collections.abc import Callable
from enum import Enum, auto
from functools import cache
from math import inf
from typing import NamedTuple, TypeAlias

from tensorwire._core.dtypes import FLOAT64, DType, is_float, is_half

from ..pointwise.functions import exp_of_nonpositive, logarithm
from ..simd.vectors import Vector, where

# Up to this, 2**60 squares add up without overflow, and down to its inverse none underflows.
SAFE_TO_SQUARE = 2.0**480
# This factor brings any other float64 within those bounds.
RESCALING = 2.0**600


class Gives(Enum):
    """What becomes of a sweep's terms."""

    PEAK = auto()
    TOTAL = auto()
    # The terms are added up, and written to the result as well.
    TOTAL_AND_RESULT = auto()
    RUNNING_TOTALS = auto()
    RESULT = auto()


class Sweep(NamedTuple):
    gives: Gives
    # This takes an entry, and the fiber's peak and total. The peak has the entry's dtype.
    term: Callable[[Vector, Vector, Vector], Vector]
    # If set, its entries are those that an earlier sweep wrote.
    reads_result: bool = False


class Finish(NamedTuple):
    """Replaces each fiber's total, once it is complete."""

    new_total: Callable[[Vector, Vector], Vector]


Recipe: TypeAlias = tuple[Sweep | Finish, ...]


def _below_peak(x: Vector, peak: Vector) -> Vector:
    """-inf stays -inf, even in a fiber that has nothing else."""
    return x - where(peak.equals(-inf), 0, peak)


def _weight(x: Vector, peak: Vector, _total: Vector) -> Vector:
    return exp_of_nonpositive(_below_peak(x, peak))


def _weight_of_any(x: Vector, peak: Vector, _total: Vector) -> Vector:
    """With +inf the probabilities are NaN, but the sum is still +inf."""
    return exp_of_nonpositive(where(x.equals(inf), 0, _below_peak(x, peak)))


def _unless_zero(total: Vector) -> Vector:
    return where(total.equals(0), 1, total)


def _scale(peak: Vector) -> Vector:
    small = where(peak < 1 / SAFE_TO_SQUARE, peak.like(RESCALING), 1)
    return where(peak > SAFE_TO_SQUARE, 1 / RESCALING, small)


def _square(x: Vector) -> Vector:
    return x * x


_PEAK = Sweep(Gives.PEAK, lambda x, _peak, _total: x)
_WEIGHTS = Sweep(Gives.TOTAL, _weight)
_INVERT = Finish(lambda _peak, total: total.like(1) / _unless_zero(total))
_SOFTMAX = (
    _PEAK,
    Sweep(Gives.TOTAL_AND_RESULT, _weight),
    _INVERT,
    Sweep(Gives.RESULT, lambda x, _peak, total: x * total.astype(x.dtype), reads_result=True),
)
# A weight that was kept as a half would be rounded twice.
_SOFTMAX_OF_HALVES = (
    _PEAK,
    _WEIGHTS,
    _INVERT,
    Sweep(Gives.RESULT, lambda x, peak, total: _weight(x, peak, total) * total.astype(x.dtype)),
)
_LOG_SOFTMAX = (
    _PEAK,
    _WEIGHTS,
    Finish(lambda _peak, total: logarithm(_unless_zero(total))),
    Sweep(Gives.RESULT, lambda x, peak, total: _below_peak(x, peak) - total.astype(x.dtype)),
)
_LOGSUMEXP = (
    _PEAK,
    Sweep(Gives.TOTAL, _weight_of_any),
    Finish(lambda peak, total: peak + logarithm(total)),
)
# In float64, the squares of any narrower float are in range.
_NORMALIZE = (
    Sweep(Gives.TOTAL, lambda x, _peak, _total: _square(x.astype(FLOAT64))),
    Finish(lambda _peak, total: total.like(1) / _unless_zero(total).call("sqrt")),
    Sweep(Gives.RESULT, lambda x, _peak, total: x.astype(FLOAT64) * total),
)
_NORMALIZE_FLOAT64 = (
    Sweep(Gives.PEAK, lambda x, _peak, _total: abs(x)),
    Sweep(Gives.TOTAL, lambda x, peak, _total: _square(x * _scale(peak))),
    Finish(lambda _peak, total: _unless_zero(total).call("sqrt")),
    Sweep(Gives.RESULT, lambda x, peak, total: x * _scale(peak) / total),
)
_CUMSUM = (Sweep(Gives.RUNNING_TOTALS, lambda x, _peak, _total: x),)


def takes_exponentials(recipe: Recipe) -> bool:
    return recipe[0] is _PEAK


@cache
def recipes(dtype: DType) -> dict[str, Recipe]:
    """Entries and results have this dtype. A recipe that writes nothing gives a fiber's total."""
    if not is_float(dtype):
        return {"cumsum": _CUMSUM}
    return {
        "softmax": _SOFTMAX_OF_HALVES if is_half(dtype) else _SOFTMAX,
        "log_softmax": _LOG_SOFTMAX,
        "logsumexp": _LOGSUMEXP,
        "normalize": _NORMALIZE_FLOAT64 if dtype == FLOAT64 else _NORMALIZE,
        "cumsum": _CUMSUM,
    }
