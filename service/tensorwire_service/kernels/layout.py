"""The one layout that ops along an axis share, dense or ragged, on either device."""

from typing import NamedTuple

import numpy as np

from tensorwire._core.dtypes import INT64, Tensor
from tensorwire._core.ragged import offsets_of

from ..resources.work import Work

NO_ROWS = np.empty(0, INT64)


class Segments(NamedTuple):
    """The rows of a (total, inner) matrix, cut into runs by `offsets`.

    A tensor (outer, n, inner) is `outer` segments of n rows. An op along the axis works on each
    column of each segment, which is called a lane.
    """

    matrix: Tensor
    offsets: Tensor

    @property
    def inner(self) -> int:
        return int(self.matrix.shape[1])

    @property
    def batch(self) -> int:
        return len(self.offsets) - 1


def even_offsets(work: Work, count: int, length: int) -> Tensor:
    work.budget.reserve(8 * (count + 1), "an index of the rows")
    if not length:
        return np.zeros(count + 1, INT64)
    return np.arange(0, count * length + 1, length, dtype=INT64)


def lengths_of(work: Work, offsets: Tensor) -> Tensor:
    work.budget.reserve(offsets.nbytes)
    lengths: Tensor = offsets[1:] - offsets[:-1]
    return lengths


def repeated(work: Work, per_segment: Tensor, offsets: Tensor) -> Tensor:
    """One entry a segment becomes one entry a row."""
    work.budget.reserve(int(offsets[-1]) * per_segment.itemsize)
    return per_segment.repeat(lengths_of(work, offsets))


class Pieces(NamedTuple):
    offsets: Tensor
    # Segment s became the pieces groups[s] to groups[s + 1].
    groups: Tensor
    # How far into its segment each piece starts.
    shifts: Tensor


def cut(work: Work, offsets: Tensor, longest: int) -> Pieces | None:
    """Cut segments into pieces of at most `longest` rows, so that threads can share a long one."""
    if offsets.item(-1) <= longest or (lengths := lengths_of(work, offsets)).max() <= longest:
        return None
    groups = offsets_of(-(-lengths // longest))
    shifts = (np.arange(groups[-1]) - repeated(work, groups[:-1], groups)) * longest
    starts = repeated(work, offsets[:-1], groups) + shifts
    return Pieces(np.append(starts, offsets[-1]), groups, shifts)
