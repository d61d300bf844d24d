from math import prod
from typing import NamedTuple

import numpy as np

from tensorwire._core.dtypes import INT64, Tensor
from tensorwire._core.errors import invalid_attribute, invalid_input
from tensorwire._core.ragged import offsets_of
from tensorwire._core.values import Value

from ..kernels.cpu.topk import Exclusions
from ..kernels.drivers import best_entries, on_host
from ..kernels.layout import even_offsets
from ..resources.work import Work
from ._attributes import Count
from ._axis import Along
from ._declaration import Example, op
from ._indices import row_positions
from ._operands import as_ragged, check_same_batch, map_entries, row_lengths


class TopK(NamedTuple):
    """The best entries, best first, and their positions."""

    values: Value
    indices: Value


@op(Example({"x": [[0.1, 0.7, 0.2], [0.5, 0.3, 0.5]]}, {"k": 2}), cuda="kernel")
def topk(
    work: Work,
    x: Value,
    exclude: Value | None = None,
    *,
    k: Count,
    axis: int = -1,
    largest: bool = True,
) -> TopK:
    """The k best entries along an axis, best first, and their int64 positions.

    Ties go to the lower position. NaN of either sign is above +inf, and -0.0 ties with 0.0.
    A ragged row gives at most k; a dense one with fewer than k to choose from is refused.

    Args:
        x: The scores.
        exclude: For a rank-2 `x`, the positions to skip in each row: (B, K) or ragged.
            Negatives count from the end, and repeats are allowed.
        k: How many to keep.
        axis: The axis to choose along.
        largest: Whether the greatest is best, or the least.
    """
    along = Along(work, x, axis)
    slots, exclusions = planned(work, x, along, exclude, k)
    if slots is None:
        return TopK(*(along.resized(np.empty(0, dtype), k) for dtype in (x.dtype, INT64)))
    values, places = best_entries(work, along.segments(), slots, largest, exclusions)
    size = slots if along.size is None else k
    return TopK(along.resized(values, size), along.resized(places, size))


def planned(
    work: Work, x: Value, along: Along, exclude: Value | None, k: int
) -> tuple[Tensor | None, Exclusions | None]:
    """The offsets of each segment's results, or None if a tensor gives none, and what to skip."""
    if along.size is not None and k > along.size:
        raise invalid_attribute(f"k={k} exceeds the {along.size} entries {along.place}")
    exclusions = None if exclude is None else _exclusions(work, x, along, exclude)
    skipped = 0 if exclusions is None else exclusions.counts
    if along.size is None:
        return offsets_of(np.minimum(row_lengths(x) - skipped, k)), exclusions
    if exclusions is not None and (too_few := along.size - exclusions.counts < k).any():
        row = int(too_few.argmax())
        raise invalid_attribute(
            f"k={k} exceeds the {along.size - exclusions.counts[row]} entries that exclude leaves "
            f"in row {row} of <x>"
        )
    if not (k and prod(along.before) and prod(along.after)):
        return None, None
    return even_offsets(work, prod(along.before), k), exclusions


def _exclusions(work: Work, x: Value, along: Along, exclude: Value) -> Exclusions:
    if x.ndim != 2 or along.axis != 1:
        raise invalid_input(
            f"exclude needs the last axis of a rank-2 x, not axis {along.axis} of <x>"
        )
    if exclude.ndim != 2:
        raise invalid_input("<exclude> must be (B, K) or ragged: a list of positions for each row")
    check_same_batch(x, exclude, "exclude")
    checked = on_host(row_positions(work, exclude, row_lengths(x), name="exclude"))
    return Exclusions(work, as_ragged(work, map_entries(exclude, lambda _: checked), "exclude"))
