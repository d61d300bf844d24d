"""CUDA kernels, under the names that `drivers` looks up. Only the GPU worker imports this."""

from .arithmetic import combined
from .bags import reduce_bags
from .casts import contiguous, copied_as, joined, truths
from .indices import checked_positions
from .moving import fill_rows, pad, pick, real_steps, reverse, take, take_runs, time_major
from .products import best_products, multiplied
from .reducing import extent, extremes, sums
from .sorting import argsort, sort
from .topk import best_entries

__all__ = [
    "argsort",
    "best_entries",
    "best_products",
    "checked_positions",
    "combined",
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
    "truths",
]
