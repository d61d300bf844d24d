"""Finds the best entries of each lane."""

import numpy as np

from tensorwire._core.dtypes import INT64, Tensor
from tensorwire._core.ragged import Ragged, offsets_of

from ...resources.work import Work
from ..layout import Segments, cut, lengths_of, repeated
from .elementwise import flat_bits
from .gather import pick
from .heaps import Heaps
from .jit import Counts, CountsOut, helper, kernel
from .order import order_of
from .segments import from_lanes, lane_offsets, to_lanes
from .sorting import lowest_places, sort

# Keeping more than one entry in this many is faster by sorting the lane.
HEAP_SHARE = 64
LONGEST_PIECE = 1 << 20
_SLOT_COST = 1024


def best_entries(
    work: Work, segments: Segments, slots: Tensor, largest: bool, exclusions: "Exclusions | None"
) -> tuple[Tensor, Tensor]:
    """Values and positions, best first: slots[s + 1] - slots[s] rows for segment s."""
    if exclusions is None:
        places = _best_places(work, segments, slots, largest)
    else:
        found = slots + offsets_of(exclusions.counts)
        places = _best_places(work, segments, found, largest)
        places = places[exclusions.kept(places, found, slots)]
    return pick(work, segments, places, slots), places


def _best_places(work: Work, segments: Segments, slots: Tensor, largest: bool) -> Tensor:
    lanes = to_lanes(work, segments)
    places = _best_in_lanes(work, lanes, lane_offsets(work, slots, segments.inner), largest)
    return from_lanes(work, places, slots, segments.inner)


def _best_in_lanes(work: Work, lanes: Segments, slots: Tensor, largest: bool) -> Tensor:
    dtype = lanes.matrix.dtype
    if not slots[-1] or slots[-1] * HEAP_SHARE > len(lanes.matrix):
        return lowest_places(work, lanes, order_of(dtype, reverse=largest), slots)
    wanted = lengths_of(work, slots)
    pieces = cut(work, lanes.offsets, max(LONGEST_PIECE, int(wanted.max()) * HEAP_SHARE**2))
    if pieces is None:
        return _by_heaps(work, lanes, slots, largest).places
    room = np.minimum(repeated(work, wanted, pieces.groups), lengths_of(work, pieces.offsets))
    piece_slots = offsets_of(room)
    heaps = _by_heaps(work, Segments(lanes.matrix, pieces.offsets), piece_slots, largest)
    places = heaps.places + repeated(work, pieces.shifts, piece_slots)
    found: Tensor = places[merge(work, heaps.keys, piece_slots[pieces.groups], slots)]
    return found


def _by_heaps(work: Work, lanes: Segments, slots: Tensor, largest: bool) -> Heaps:
    heaps = Heaps(work, slots)
    bits, order = flat_bits(work, lanes.matrix), order_of(lanes.matrix.dtype, reverse=not largest)

    def task(start: int, stop: int) -> None:
        heaps.clear(start, stop)
        heaps.offer(bits, lanes.offsets[start : stop + 1], order, start)
        heaps.finish(start, stop)

    work.split_segments(
        task, lanes.offsets, bits.itemsize + _SLOT_COST * int(slots[-1]) / len(bits)
    )
    return heaps


def merge(work: Work, keys: Tensor, offsets: Tensor, slots: Tensor) -> Tensor:
    """Choose among candidates listed in the order of their pieces; gives positions in `keys`."""
    chosen = lowest_places(work, Segments(keys[:, None], offsets), order_of(INT64, True), slots)
    chosen += repeated(work, offsets[:-1], slots)
    return chosen


class Exclusions:
    """Positions to skip, sorted. A lane is asked for that many more, and these are dropped."""

    def __init__(self, work: Work, positions: Ragged) -> None:
        self._work = work
        self.offsets = positions.offsets
        self.positions = sort(
            work, Segments(positions.values[:, None], self.offsets), False
        ).ravel()
        is_new = np.ones(len(self.positions), bool)
        is_new[1:] = self.positions[1:] != self.positions[:-1]
        is_new[self.offsets[:-1][positions.lengths > 0]] = True
        self.counts = np.diff(offsets_of(is_new)[self.offsets])

    def kept(self, places: Tensor, found: Tensor, slots: Tensor) -> Tensor:
        """Which of `places`, cut by `found`, fill `slots` once the excluded ones are dropped."""
        out = self._work.budget.empty((int(slots[-1]),), INT64)

        def task(start: int, stop: int) -> None:
            arguments = (places.ravel(), found, self.positions, self.offsets, slots, out)
            _keep(self._work, *arguments, start, stop)

        self._work.split_segments(task, found, 64)
        return out


@helper
def _contains(ordered: Counts, item: int) -> bool:
    low, high = 0, len(ordered)
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if ordered[middle] < item else (low, middle)
    return low < len(ordered) and ordered[low] == item


@kernel(warm=["int64"])
def _keep(
    places: Counts,
    found: Counts,
    excluded: Counts,
    bounds: Counts,
    slots: Counts,
    out: CountsOut,
    start: int,
    stop: int,
) -> None:
    for lane in range(start, stop):
        slot = slots[lane]
        for at in range(found[lane], found[lane + 1]):
            skip = _contains(excluded[bounds[lane] : bounds[lane + 1]], places[at])
            if slot < slots[lane + 1] and not skip:
                out[slot] = at
                slot += 1
