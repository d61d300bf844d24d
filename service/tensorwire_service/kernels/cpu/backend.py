"""The CPU's drivers, which meet the `Backend` protocol."""

from .bags import reduce_bags
from .elementwise import apply_ufunc, contiguous, fill_rows, joined
from .elementwise import copied as copied_as
from .ends import canonical_bools, extent
from .extremes import extremes
from .gather import pick, take, take_runs
from .products import best_products, multiplied
from .sequences import pad, real_steps, reverse, time_major
from .sorting import argsort, sort
from .sums import sums
from .topk import best_entries

__all__ = [
    "apply_ufunc",
    "argsort",
    "best_entries",
    "best_products",
    "canonical_bools",
    "contiguous",
    "copied_as",
    "extent",
    "extremes",
    "fill_rows",
    "joined",
    "multiplied",
    "pad",
    "pick",
    "real_steps",
    "reduce_bags",
    "reverse",
    "sort",
    "sums",
    "take",
    "take_runs",
    "time_major",
]
