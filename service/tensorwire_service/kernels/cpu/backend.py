"""The CPU's drivers, which meet the `Backend` protocol."""

from .indexing.gather import pick, take, take_runs
from .indexing.sequences import pad, real_steps, reverse, time_major
from .matmul.products import multiplied
from .matmul.ranking import best_products
from .pointwise.drivers import contiguous, fill_rows, joined
from .pointwise.drivers import copied as copied_as
from .pointwise.interpreter import evaluate
from .reduction.bags import reduce_bags
from .reduction.extent import canonical_bools
from .reduction.extremes import extremes
from .reduction.sums import sums
from .softmax.drivers import along_fibers, fiber_totals
from .sort.sorting import argsort, sort
from .topk.selection import best_entries

__all__ = [
    "along_fibers",
    "argsort",
    "best_entries",
    "best_products",
    "canonical_bools",
    "contiguous",
    "copied_as",
    "evaluate",
    "extremes",
    "fiber_totals",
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
