"""Runs a pass: lays out its memory, launches its kernels, and waits once, for the results."""

from collections.abc import Sequence
from functools import lru_cache, partial
from itertools import accumulate
from math import ceil, log
from typing import NamedTuple

import numpy as np

from tensorwire._core.dtypes import INT64, Tensor

from ....resources.context import ExecContext
from ...backend import Lineage
from ...cpu.search.bounds import slack_for
from ...cpu.search.quantizer import QuantizedIndex
from ...cpu.search.records import COSINE
from ...cpu.search.tiles import HEADER_BYTES
from ...cpu.simd.blocks import BLOCK
from ...cpu.simd.floats import LANES
from ..encoding import dtype_code
from ..memory import MEMORY
from ..residents import entries_if_room, up_to_date
from ..runtime import BUSY_THREADS, THREADS, Kernel, address_of, sized
from .conversion import ROWS_A_THREAD, convert
from .exact import score
from .ptx import DEPTH, WARP
from .queries import DeviceQueries, Search
from .records import CONVERSION, NULL, PASS, QUERY, TALLY
from .scan import SCANS
from .selection import cap_groups, narrow, rank

# The first sample has this many rows, or so many for each result.
_FIRST_SAMPLE, _SAMPLED_A_RESULT = sized(4096, BLOCK), 8
# A sample is from so many to so many times as large as the last.
_LEAST_GROWTH, _MOST_GROWTH = 4, 64
# Up to this width, about so many rows' upper bounds reach the lower bound of each of the best. The
# bounds of wider rows overlap more.
_NARROW_WIDTH, _OVERLAP = 512, 32
# A query whose list overflowed is scanned again, if its new threshold leaves this share of it.
_PROMISING_SHARE = 1 / 4
# So many warps share the table for a group of queries.
_WALKERS = sized(BUSY_THREADS // WARP, 2)
# So many blocks of threads fill the device, and up to so many share one query's chosen rows.
_BUSY_BLOCKS, _MOST_BLOCKS_A_QUERY = BUSY_THREADS // THREADS, sized(32, 2)
# Without the column on the device, no more than this is sent of the rows that need scoring.
_MOST_SENT_BYTES = 256 << 20
_ALIGNMENT = 256
_HEADER_WORDS = HEADER_BYTES // 4
_STRIP_WORDS = _HEADER_WORDS * LANES // BLOCK


class Found(NamedTuple):
    """The results of query i are from offsets[i] to offsets[i + 1]."""

    scores: Tensor
    positions: Tensor
    offsets: Tensor
    # These tell how many rows could be among each query's best, and whether they were too many.
    candidates: Tensor
    overflowed: Tensor


def scan(
    ctx: ExecContext,
    table: Tensor,
    index: QuantizedIndex,
    lineage: Lineage,
    searches: Sequence[Search],
) -> Found | None:
    """Gives None if the column is not on the device, and too much of it would have to be sent."""
    words = index.blocks.reshape(-1).view(np.int32)
    places = partial(_places, len(index.centre) // 4)
    blocks = up_to_date(index.centre.tobytes(), words, len(table), lineage, places)
    run = _Pass(ctx, table, address_of(blocks.bits), index.centre, searches, lineage)
    for stride in run.strides:
        run.list_rows(stride)
        run.narrow(chooses=False)
    for is_last_try in (False, True):
        run.list_rows(1)
        run.narrow(chooses=True)
        if not run.score():
            return None
        found = run.rank()
        if is_last_try or not run.is_promising(found):
            break
        run.narrow(chooses=False)
    return found


def _places(steps: int, rows: Tensor) -> list[tuple[Tensor, Tensor]]:
    """Gives the words of some rows' numbers in their blocks' headers, and those of their codes."""
    block, row = np.divmod(rows, BLOCK)
    first = block * (_HEADER_WORDS + steps * BLOCK)
    headers = first + row // LANES * _STRIP_WORDS + row % LANES, np.arange(0, _STRIP_WORDS, LANES)
    return [headers, (first + _HEADER_WORDS + row, np.arange(steps) * BLOCK)]


@lru_cache(64)
def _strides(rows: int, width: int, k: int, room: int) -> list[int]:
    """Each sample is as much larger than the last as its list can be expected to hold."""
    total = rows / max(_FIRST_SAMPLE, _SAMPLED_A_RESULT * k)
    if total <= 1:
        return []
    growth = room / (k * _OVERLAP * max(width / _NARROW_WIDTH, 1) ** 2)
    count = ceil(log(total, min(max(growth, _LEAST_GROWTH), _MOST_GROWTH)))
    return [ceil(total ** (left / count)) for left in range(count, 0, -1)]


class _Pass:
    """One allocation has what is uploaded, then what is downloaded, and then the lists."""

    def __init__(
        self,
        ctx: ExecContext,
        table: Tensor,
        blocks: int,
        centre: Tensor,
        searches: Sequence[Search],
        lineage: Lineage,
    ) -> None:
        self._ctx, self._table, (rows, width) = ctx, table, table.shape
        self._queries = queries = DeviceQueries(ctx, table, centre, searches)
        self._count, self._dtype = queries.count, searches[0].queries.dtype
        self._has_groups = any(each.group is not None for each in searches)
        self._group = min(SCANS) if queries.count <= min(SCANS) else max(SCANS)
        self._blocks_each = min(-(-_BUSY_BLOCKS // self._count), _MOST_BLOCKS_A_QUERY)
        self._slots, self._room = int(queries.records["k"].sum()), queries.records["room"]
        k = max(each.k or 0 for each in searches)
        self.strides = _strides(rows, width, k, int(self._room.max())) if k else []

        padded, room = self._count + -self._count % self._group, int(self._room.sum())
        sizes = {
            "pass": PASS.itemsize,
            "queries": padded * QUERY.itemsize,
            "codes": padded * (width + -width % DEPTH),
            "vectors": 8 * self._count * width,
            "conversions": len(queries.conversions) * CONVERSION.itemsize,
            "tallies": self._count * TALLY.itemsize,
            "positions": 8 * self._slots,
            "scores": self._dtype.itemsize * self._slots,
        }
        sizes |= {"lows": 8 * room, "highs": 4 * room, "listed": 4 * room, "chosen": 4 * room}
        starts = accumulate((size + -size % _ALIGNMENT for size in sizes.values()), initial=0)
        self._parts = {
            name: slice(at, at + sizes[name]) for name, at in zip(sizes, starts, strict=False)
        }
        self._memory = MEMORY.allocate(self._parts["chosen"].stop, 1)
        self._record = address_of(self._memory.bits)
        self._entries = entries_if_room(table, lineage)
        self._upload(blocks, any(each.metric == COSINE for each in searches))
        if jobs := len(queries.conversions):
            each = min(-(-rows // (ROWS_A_THREAD * THREADS)), _BUSY_BLOCKS)
            convert(ctx, jobs * each * THREADS, self._record, each)

    def _upload(self, blocks: int, has_cosine: bool) -> None:
        queries, parts, (rows, width) = self._queries, self._parts, self._table.shape
        sent = np.zeros(parts["tallies"].stop, np.uint8)
        fields: dict[str, float] = {name: self._record + at.start for name, at in parts.items()}
        fields |= {"blocks": blocks, "rows": rows, "width": width, "count": self._count}
        fields |= {"dtype": dtype_code(self._table.dtype), "slack": slack_for(width)}
        fields["has_cosine"] = has_cosine
        sent[parts["pass"]].view(PASS)[0] = tuple(fields.get(name, 0) for name in PASS.names or ())
        records = sent[parts["queries"]]
        records[: queries.records.nbytes] = queries.records.view(np.uint8)
        records.view(QUERY)["threshold"][self._count :] = np.nan
        queries.write_codes(sent[parts["codes"]])
        sent[parts["vectors"]].view(np.float64).reshape(-1, width)[...] = queries.vectors
        if queries.conversions:
            jobs = sent[parts["conversions"]].view(INT64).reshape(len(queries.conversions), -1)
            jobs[:, : len(queries.conversions[0])] = queries.conversions
        MEMORY.upload_into(self._memory.bits[: len(sent)], sent)

    def list_rows(self, stride: int) -> None:
        walkers = min(-(-len(self._table) // (BLOCK * stride)), _WALKERS)
        warps = walkers * -(-self._count // self._group)
        SCANS[self._group](self._ctx, warps * WARP, self._record, stride, walkers)

    def narrow(self, *, chooses: bool) -> None:
        narrow(self._ctx, self._count * THREADS, self._record, int(chooses))

    def _launch_for_choices(self, kernel: Kernel, *arguments: int) -> None:
        each = self._blocks_each
        kernel(self._ctx, self._count * each * THREADS, self._record, each, *arguments)

    def score(self) -> bool:
        """Gives whether it could."""
        if self._entries is not None:
            self._launch_for_choices(score, address_of(self._entries.bits), NULL)
            return True
        tallies = self._download("tallies")[0].view(TALLY)
        counts = np.where(tallies["listed"] > self._room, 0, tallies["chosen"])
        if (total := int(counts.sum())) * self._table[0].nbytes > _MOST_SENT_BYTES:
            return False
        if total:
            starts = counts.cumsum() - counts
            places = np.arange(total) + (self._queries.records["first"] - starts).repeat(counts)
            listed, chosen = (
                self._memory.bits[self._parts[name]].view(np.int32) for name in ("listed", "chosen")
            )
            rows = np.empty(total, np.int32)
            MEMORY.download(rows, listed[chosen[MEMORY.upload(places).bits]])
            sent = MEMORY.upload(self._table[rows]), MEMORY.upload(starts)
            self._launch_for_choices(score, *(address_of(each.bits) for each in sent))
        return True

    def rank(self) -> Found:
        self.narrow(chooses=True)
        if self._has_groups:
            self._launch_for_choices(cap_groups)
        self._launch_for_choices(rank)
        tallies, positions, scores = self._download("tallies", "positions", "scores")
        positions, scores = positions.view(INT64), scores.view(self._dtype)
        tallies, offsets = tallies.view(TALLY), np.zeros(self._count + 1, INT64)
        if tallies["found"].cumsum(out=offsets[1:])[-1] < self._slots:
            shifts = self._queries.records["slot"] - offsets[:-1]
            filled = np.arange(offsets[-1]) + shifts.repeat(tallies["found"])
            positions, scores = positions[filled], scores[filled]
        overflowed = tallies["listed"] > self._room
        return Found(scores, positions, offsets, tallies["candidates"], overflowed)

    def is_promising(self, found: Found) -> bool:
        """Whether an overflowed list has raised its threshold enough for another scan to fit."""
        full = np.flatnonzero(found.overflowed)
        return any(found.candidates[i] < _PROMISING_SHARE * self._room[i] for i in full)

    def _download(self, *names: str) -> list[Tensor]:
        """The parts must be neighbours, in order."""
        parts = [self._parts[name] for name in names]
        first, end = parts[0].start, parts[-1].stop
        MEMORY.download(got := np.empty(end - first, np.uint8), self._memory.bits[first:end])
        return [got[part.start - first : part.stop - first] for part in parts]
