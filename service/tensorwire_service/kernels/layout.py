"""The one layout that ops along an axis share, dense or ragged, on either device.

Offsets stay on the host. There can be hundreds of millions, so they are made a stretch at a time.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from tensorwire._core.dtypes import INT64, DType, Shape, Tensor
from tensorwire._core.ragged import offsets_of

from ..resources.context import ExecContext
from ..resources.tuning import TUNING

NO_ROWS = np.empty(0, INT64)


class Segments(NamedTuple):
    """The rows of a (total, inner) matrix, cut into runs by `offsets`.

    A tensor (outer, n, inner) is `outer` segments of n rows. An op along the axis works on each
    column of each segment, which is called a fiber.
    """

    matrix: Tensor
    offsets: Tensor

    @property
    def inner(self) -> int:
        return int(self.matrix.shape[1])

    @property
    def batch(self) -> int:
        return len(self.offsets) - 1


class EvenSegments(NamedTuple):
    """Segments of one length, for drivers that need no offsets: those cost much for short rows."""

    matrix: Tensor
    batch: int
    length: int

    @property
    def inner(self) -> int:
        return self.matrix.shape[1]  # type: ignore[no-any-return]


def with_offsets(ctx: ExecContext, segments: Segments | EvenSegments) -> Segments:
    if isinstance(segments, Segments):
        return segments
    return Segments(segments.matrix, even_offsets(ctx, segments.batch, segments.length))


class Weights(NamedTuple):
    """What the rows of a bag are multiplied by."""

    # There is one row for each gathered row, or one for all.
    factors: Tensor
    row_shape: Shape
    product_shape: Shape
    product_dtype: DType


class Exclusions(NamedTuple):
    """Positions to skip in each fiber. Top k selects that many more entries, and drops these."""

    # They are sorted within each fiber, and may repeat.
    positions: Tensor
    offsets: Tensor
    # Each fiber has so many different positions.
    counts: Tensor

    def widened(self, ctx: ExecContext, slots: Tensor) -> Tensor:
        """Gives `slots`, with room in each fiber for its excluded entries too."""
        room = running_offsets(ctx, self.counts)
        for part in stretches(ctx, len(room)):
            room[part] += slots[part]
        return room


def stretches(ctx: ExecContext, stop: int, start: int = 0) -> Iterator[slice]:
    """Gives slices that cover a range, for NumPy code, and checks the deadline between them."""
    for first in range(start, stop, TUNING.stretch):
        if first > start:
            ctx.deadline.check()
        yield slice(first, min(first + TUNING.stretch, stop))


def tabulated(
    ctx: ExecContext, count: int, entries_at: Callable[[slice], Tensor], dtype: DType = INT64
) -> Tensor:
    """Computes an array of `count` entries a stretch at a time, and counts it in the budget."""
    ctx.budget.reserve(count * dtype.itemsize)
    if count <= TUNING.stretch:
        return entries_at(slice(0, count))
    out = np.empty(count, dtype)
    for part in stretches(ctx, count):
        out[part] = entries_at(part)
    return out


def numbers_in(part: slice) -> Tensor:
    return np.arange(part.start, part.stop, dtype=INT64)


def even_offsets(ctx: ExecContext, count: int, length: int) -> Tensor:
    ctx.budget.reserve(8 * (count + 1), "an index of the rows")
    if not length:
        return np.zeros(count + 1, INT64)
    if count <= TUNING.stretch:
        return np.arange(0, count * length + 1, length, dtype=INT64)
    offsets, first = np.empty(count + 1, INT64), np.arange(TUNING.stretch) * length
    for part in stretches(ctx, count + 1):
        np.add(first[: part.stop - part.start], part.start * length, out=offsets[part])
    return offsets


def running_offsets(ctx: ExecContext, lengths: Tensor) -> Tensor:
    """Does `offsets_of` for any number of lengths."""
    ctx.budget.reserve(8 * (len(lengths) + 1), "an index of the rows")
    if len(lengths) <= TUNING.stretch:
        return offsets_of(lengths)
    offsets = np.zeros(len(lengths) + 1, INT64)
    for part in stretches(ctx, len(lengths)):
        np.add(lengths[part].cumsum(dtype=INT64), offsets[part.start], out=offsets[1:][part])
    return offsets


def lengths_of(ctx: ExecContext, offsets: Tensor) -> Tensor:
    ctx.budget.reserve(offsets.nbytes)
    starts, ends = offsets[:-1], offsets[1:]
    if len(starts) <= TUNING.stretch:
        lengths: Tensor = ends - starts
        return lengths
    lengths = np.empty(len(starts), INT64)
    for part in stretches(ctx, len(starts)):
        np.subtract(ends[part], starts[part], out=lengths[part])
    return lengths


def longest_of(ctx: ExecContext, offsets: Tensor) -> int:
    """Gives the length of the longest segment, or 0 if there is none."""
    ctx.time_slice.spend(offsets.nbytes)
    longest, starts, ends = 0, offsets[:-1], offsets[1:]
    for part in stretches(ctx, len(starts)):
        lengths = ends[part] - starts[part]
        longest = max(longest, lengths.item(lengths.argmax()))
    return longest


def repeated(ctx: ExecContext, per_segment: Tensor, offsets: Tensor) -> Tensor:
    """One entry a segment becomes one entry a row."""
    rows = int(offsets[-1])
    ctx.budget.reserve(rows * per_segment.itemsize)
    if max(rows, len(per_segment)) <= TUNING.stretch:
        return per_segment.repeat(lengths_of(ctx, offsets))
    out = np.empty(rows, per_segment.dtype)
    for segments in stretches(ctx, len(per_segment)):
        entries, bounds = per_segment[segments], offsets[segments.start : segments.stop + 1]
        for part in stretches(ctx, bounds.item(-1), bounds.item(0)):
            first, end = bounds.searchsorted([part.start + 1, part.stop]) - [1, 0]
            lengths = np.diff(bounds[first : end + 1].clip(part.start, part.stop))
            out[part] = entries[first:end].repeat(lengths)
    return out


class Pieces(NamedTuple):
    offsets: Tensor
    # Segment s became the pieces groups[s] to groups[s + 1].
    groups: Tensor
    # Each piece starts this far into its segment.
    shifts: Tensor


def piece_groups(ctx: ExecContext, offsets: Tensor, longest: int) -> Tensor:
    """Gives the `groups` of `Pieces`."""
    starts, ends = offsets[:-1], offsets[1:]
    counts = tabulated(ctx, len(starts), lambda part: -((starts[part] - ends[part]) // longest))
    return running_offsets(ctx, counts)


def cut(ctx: ExecContext, offsets: Tensor, longest: int) -> Pieces | None:
    """Cut segments into pieces of at most `longest` rows, so that threads can share a long one."""
    if offsets.item(-1) <= longest or longest_of(ctx, offsets) <= longest:
        return None
    groups = piece_groups(ctx, offsets, longest)
    shifts, starts = repeated(ctx, groups[:-1], groups), repeated(ctx, offsets[:-1], groups)
    bounds = ctx.budget.empty((len(starts) + 1,), INT64)
    for part in stretches(ctx, len(starts)):
        shifts[part] = (numbers_in(part) - shifts[part]) * longest
        bounds[part] = starts[part] + shifts[part]
    bounds[-1] = offsets[-1]
    return Pieces(bounds, groups, shifts)


def identity_of(x: Tensor) -> object:
    """The same for views that show the same memory in the same way."""
    return x.ctypes.data, x.dtype, x.shape, x.strides
