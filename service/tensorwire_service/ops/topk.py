from typing import NamedTuple

import numpy as np

from tensorwire._core.dtypes import BOOL, INT64, Tensor
from tensorwire._core.errors import invalid_attribute, invalid_input
from tensorwire._core.ragged import Ragged
from tensorwire._core.values import Value

from ..kernels.drivers import (
    Mask,
    best_entries,
    best_wanted,
    contiguous,
    on_host,
    sorted_exclusions,
)
from ..kernels.layout import Exclusions, lengths_of, running_offsets, stretches
from ..resources.context import ExecContext
from .framework.attributes import Count
from .framework.axis import Along
from .framework.broadcast import Beside, beside
from .framework.declaration import Example, Role, op
from .framework.indices import row_positions
from .framework.inference import Inferred
from .framework.operands import as_ragged, as_tensor, map_entries
from .framework.purposes import Purpose
from .framework.stretches import first_where
from .framework.tensor_type import TensorType, check_integers, check_same_batch

PURPOSE = Purpose.RANKING

# Keeping one entry among the best costs as much as reading this many bytes.
_KEPT_ENTRY_COST = 64


class TopK(NamedTuple):
    """The best entries, best first, and their positions."""

    values: Value
    indices: Value


class Selection(NamedTuple):
    along: Along
    k: int
    largest: bool
    # With `where`, a row may fill fewer than its slots.
    is_filtered: bool = False
    # This aligns `where` with a ragged x.
    ragged_where: Beside | None = None

    def slots(
        self, ctx: ExecContext, exclude: Value | None
    ) -> tuple[Tensor | None, Exclusions | None]:
        """Give each segment's result offsets (None for an empty tensor) and the exclusions."""
        along, k = self.along, self.k
        if along.size is None:
            assert along.offsets is not None
            lengths = lengths_of(ctx, along.offsets)
            exclusions = None if exclude is None else _exclusions(ctx, exclude, lengths)
            for part in stretches(ctx, len(lengths)):
                skipped = 0 if exclusions is None else exclusions.counts[part]
                lengths[part] = np.minimum(lengths[part] - skipped, k)
            return running_offsets(ctx, lengths), exclusions
        exclusions = None if exclude is None else _exclusions(ctx, exclude, along.size)
        if exclusions is not None and not self.is_filtered:
            _check_enough_left(ctx, along.size, exclusions.counts, k)
        if not (k and along.count):
            return None, None
        return along.even_offsets(ctx, k), exclusions

    def result(self, values: Ragged, places: Ragged) -> TopK:
        """Shape the result from one sequence for each row of x."""
        if not self.is_filtered:
            return TopK(*(self.along.resized(each.values, self.k) for each in (values, places)))
        return TopK(values, places) if self.along.before else TopK(values.values, places.values)


def topk_rule(
    x: TensorType,
    exclude: TensorType | None,
    where: TensorType | None = None,
    *,
    k: int,
    axis: int,
    largest: bool,
) -> Inferred[Selection]:
    along = Along(x, axis)
    if where is None and along.size is not None and k > along.size:
        raise invalid_attribute(f"k={k} exceeds the {along.size} entries {along.place}")
    if exclude is not None:
        _check_exclude(x, along, exclude)
    if where is None:
        selection, values = Selection(along, k, largest), along.resized_type(x.dtype, k)
    else:
        k = min(k, x.size if along.size is None else along.size)
        selection = Selection(along, k, largest, True, _checked_where(x, along, where))
        values = TensorType.sequences(x.dtype, along.count, min(along.count * k, x.size))
        if x.ndim == 1:
            values = TensorType(x.dtype, (k,), is_bound=True)
    return Inferred(
        {"values": values, "indices": values.with_dtype(INT64)},
        cost=x.nbytes + _KEPT_ENTRY_COST * (values.size + (exclude.size if exclude else 0)),
        scratch=0,
        output_bytes=0 if values.is_bound else None,
        details=selection,
    )


def _checked_where(x: TensorType, along: Along, where: TensorType) -> Beside | None:
    if x.ndim > 2 or along.axis != x.ndim - 1:
        raise invalid_input(
            f"where needs the last axis of an x of rank 1 or 2, not axis {along.axis} of <x>"
        )
    if where.dtype != BOOL and where.size:
        raise invalid_input("<where> must hold booleans; compare it first, or use exclude")
    if x.ragged:
        if ragged_where := beside(x, where):
            return ragged_where
    elif where.ragged and where.ndim == x.ndim and not (where.batch or x.batch):
        return None  # With no sequences, it has every length.
    elif where.ndim <= x.ndim:
        sizes = zip(where.as_tensor("where", "if x is").shape[::-1], x.shape[::-1], strict=False)
        if all(size in (1, wanted) for size, wanted in sizes):
            return None
    raise invalid_input("<where> does not broadcast to <x>")


def _check_exclude(x: TensorType, along: Along, exclude: TensorType) -> None:
    if x.ndim != 2 or along.axis != 1:
        raise invalid_input(
            f"exclude needs the last axis of a rank-2 x, not axis {along.axis} of <x>"
        )
    if exclude.ndim != 2:
        raise invalid_input("<exclude> must be (B, K) or ragged: a list of positions for each row")
    check_same_batch(x, exclude, "exclude")
    check_integers(exclude, "exclude")


@op(
    Example({"x": [[0.1, 0.7, 0.2], [0.5, 0.3, 0.5]]}, {"k": 2}),
    topk_rule,
    role=Role.SELECTION,
    integer_inputs=("exclude",),
    boolean_inputs=("where",),
    ragged_if_given=("where",),
    cuda="kernel",
)
def topk(
    ctx: ExecContext,
    selection: Selection,
    /,
    x: Value,
    exclude: Value | None = None,
    where: Value | None = None,
    *,
    k: Count,
    axis: int = -1,
    largest: bool = True,
) -> TopK:
    """The k best entries along an axis, best first, and their int64 positions.

    Ties go to the lower position. NaN of either sign is above +inf, and -0.0 ties with 0.0.
    A ragged row gives at most k; a dense one with fewer than k to choose from is refused.
    With `where`, every row gives at most k, so the result is ragged, or of rank 1 if `x` is.
    To rank a table's rows by a product use `search`, which also leaves out NaN.

    Args:
        x: The scores.
        exclude: For a rank-2 `x`, the positions to skip in each row: (B, K) or ragged.
            Negatives count from the end, and repeats are allowed.
        where: For the last axis of an `x` of rank 1 or 2, booleans that broadcast to it. Only
            entries that are true can be chosen.
        k: How many to keep.
        axis: The axis to choose along.
        largest: Whether the greatest is best, or the least.
    """
    along = selection.along
    slots, exclusions = selection.slots(ctx, exclude)
    if where is not None:
        slots = along.even_offsets(ctx, 0) if slots is None else slots
        fibers = along.segments(ctx, on_host(x))
        mask = _mask(ctx, selection, on_host(where), fibers.offsets)
        return selection.result(*best_wanted(ctx, fibers, mask, slots, largest, exclusions))
    if slots is None:
        return TopK(*(along.resized(np.empty(0, dtype), k) for dtype in (x.dtype, INT64)))
    values, places = best_entries(ctx, along.segments(ctx, x), slots, largest, exclusions)
    size = slots if along.size is None else k
    return TopK(along.resized(values, size), along.resized(places, size))


def _mask(ctx: ExecContext, selection: Selection, where: Value, offsets: Tensor) -> Mask:
    along, starts = selection.along, offsets[:-1]
    if selection.ragged_where:
        flags = np.broadcast_to(selection.ragged_where.rows(ctx, where, offsets), offsets.item(-1))
    else:
        assert along.size is not None
        flags = np.atleast_2d(as_tensor(where))
        if len(flags) == 1:  # All rows read the same flags.
            starts = along.even_offsets(ctx, 0)[:-1]
        if len(flags):
            flags = np.broadcast_to(flags, (len(flags), along.size))
    return Mask(contiguous(ctx, flags, BOOL).ravel(), starts)


def _exclusions(ctx: ExecContext, exclude: Value, lengths: int | Tensor) -> Exclusions:
    checked = on_host(row_positions(ctx, exclude, lengths, name="exclude"))
    return sorted_exclusions(ctx, as_ragged(ctx, map_entries(exclude, lambda _: checked)))


def _check_enough_left(ctx: ExecContext, size: int, skipped: Tensor, k: int) -> None:
    if (row := first_where(ctx, len(skipped), lambda part: size - skipped[part] < k)) is not None:
        raise invalid_attribute(
            f"k={k} exceeds the {size - skipped[row]} entries that exclude leaves "
            f"in row {row} of <x>"
        )
