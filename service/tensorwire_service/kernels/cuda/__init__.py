"""The CUDA drivers, which meet the `DeviceBackend` protocol. Only the GPU worker imports this."""

from .bags import reduce_bags
from .casts import canonical_bools, contiguous, copied_as, joined
from .indices import checked_positions
from .interpreter import evaluate
from .moving import fill_rows, pad, pick, real_steps, reverse, take, take_runs, time_major
from .products import best_products, multiplied
from .reducing import extremes, sums
from .residents import follow
from .softmax import along_fibers, fiber_totals
from .sorting import argsort, sort
from .topk import best_entries

__all__ = [
    "along_fibers",
    "argsort",
    "best_entries",
    "best_products",
    "canonical_bools",
    "checked_positions",
    "contiguous",
    "copied_as",
    "evaluate",
    "extremes",
    "fiber_totals",
    "fill_rows",
    "follow",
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
