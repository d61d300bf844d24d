"""Finds a search's candidates on the device, which holds only the table's quantized index."""

from collections.abc import Sequence
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from tensorwire._core.dtypes import BOOL, FLOAT32, INT64, DType, Tensor
from tensorwire._core.ragged import Ragged

from ...resources.context import ExecContext
from ..backend import Lineage
from ..cpu.search.bounds import slack_for
from ..cpu.search.brute_force import QueryBatch
from ..cpu.search.quantizer import QuantizedIndex
from ..cpu.simd.blocks import BLOCK
from ..cpu.simd.floats import LANES
from ..cpu.topk.exclusions import sorted_exclusions
from ..layout import NO_ROWS, identity_of
from . import block_scan
from .block_scan import BOUND_STRIPES, HEADER_WORDS, NONE, STRIP_WORDS
from .casts import contiguous, joined
from .residents import up_to_date
from .runtime import THREADS, Array, sized
from .tensor import DeviceTensor, empty, fetched

# One search's `where`, `bias` and `exclude`.
Filters: TypeAlias = tuple[Tensor | None, Tensor | None, Ragged | None]

# A large GPU runs about this many threads at once.
_MOST_STRIPES = sized(1 << 17, 16)
# With more candidates than this, and so many for each result, a query is left to the CPU's scan.
_ROOM, _ROOM_A_RESULT = sized(8192, 1000), 8


def find_candidates(
    ctx: ExecContext,
    index: QuantizedIndex,
    lineage: Lineage,
    batch: QueryBatch,
    filters: Sequence[Filters],
) -> tuple[Tensor, Tensor, Tensor]:
    """The rows that may be among each query's best, in rising order, and their offsets.

    The third array is true for a query that had too many, of which only some are listed.
    """
    rows, steps = len(batch.table), len(index.centre) // 4
    items, places = index.blocks.reshape(-1).view(np.int32), partial(_places_of_rows, steps)
    copy = up_to_date(index.centre.tobytes(), items, rows, lineage, places)
    on_device = copy.bits, copy.bits.view(FLOAT32), rows, steps

    count = len(batch.queries)
    group = min(BOUND_STRIPES) if count == 1 else max(BOUND_STRIPES)
    settings, joined_filters = _settings_and_filters(ctx, batch, filters)
    given = _grouped(batch.operands, group), settings, _terms(batch)
    uploads = [fetched(each) for each in given]
    queries = (*(each.numbers for each in uploads), count)
    inputs = on_device, queries, tuple(each.numbers for each in joined_filters)

    stripes = min(rows + -rows % THREADS, _MOST_STRIPES)
    room = min(_ROOM + _ROOM_A_RESULT * max(each.k for each in batch.searches), rows)
    lows, highs = (empty(ctx, (count, stripes), FLOAT32) for _ in range(2))
    thresholds, listed = empty(ctx, (count,), FLOAT32), empty(ctx, (count * room,), INT64)
    tallies = fetched(np.zeros(count + 1, INT64))
    threads = -(-count // group) * stripes
    BOUND_STRIPES[group](ctx, threads, *inputs, stripes, lows.numbers, highs.numbers)
    block_scan.find_thresholds(
        ctx, count * THREADS, uploads[1].flat, stripes, lows.flat, thresholds.flat
    )
    outputs: tuple[Array, ...] = highs.numbers, thresholds.numbers, tallies.flat, listed.flat
    block_scan.list_candidates(ctx, count * stripes, *inputs, (stripes, group, room), *outputs)

    found = np.asarray(tallies)
    candidates = np.sort(np.asarray(listed[: found[-1]]))
    offsets = candidates.searchsorted(np.arange(count + 1) * rows)
    return candidates % rows, offsets, found[:-1] > room


def _places_of_rows(steps: int, rows: Tensor) -> list[tuple[Tensor, Tensor]]:
    """A row's numbers in its block's header, and its codes."""
    block, row = np.divmod(rows, BLOCK)
    first = block * (HEADER_WORDS + steps * BLOCK)
    headers = first + row // LANES * STRIP_WORDS + row % LANES, np.arange(0, STRIP_WORDS, LANES)
    return [headers, (first + HEADER_WORDS + row, np.arange(steps) * BLOCK)]


def _grouped(operands: Tensor, group: int) -> Tensor:
    """Each entry of a group's queries side by side."""
    padded = np.pad(operands, ((0, -len(operands) % group), (0, 0)))
    return np.ascontiguousarray(padded.reshape(-1, group, operands.shape[1]).swapaxes(1, 2))


def _terms(batch: QueryBatch) -> Tensor:
    queries, terms = batch.queries, np.empty((block_scan.TERMS, len(batch.queries)), FLOAT32)
    signs = [each.params["sign"].item() for each in batch.searches]
    terms[block_scan.SIGN] = np.repeat(signs, np.diff(batch.starts))
    terms[block_scan.SLACK] = slack_for(batch.table.shape[1])
    # |v| is at most |t p| + |f|.
    terms[block_scan.NORM] = queries["coded_norm"] + queries["coded_error"]
    terms[block_scan.ERROR] = queries["float_error"]
    for name in ("centre_below", "centre_above", "shift_below", "shift_above"):
        terms[getattr(block_scan, name.upper())] = queries[name]
    return np.ascontiguousarray(terms.T)


class _Concatenated:
    """Joins filters, since a kernel takes only so many arrays. A shared one is added once."""

    def __init__(self, ctx: ExecContext, dtype: DType) -> None:
        self._ctx, self._dtype = ctx, dtype
        self._parts: list[DeviceTensor] = []
        self._starts: dict[object, int] = {}

    def add(self, given: Tensor | None, count: int) -> Any:
        """Where each query's entries start."""
        if given is None:
            return NONE
        if identity_of(given) not in self._starts:
            self._starts[identity_of(given)] = sum(part.size for part in self._parts)
            self._parts.append(contiguous(self._ctx, given, self._dtype).ravel())
        step = given.shape[1] if given.ndim == 2 else 0
        return self._starts[identity_of(given)] + step * np.arange(count)

    def whole(self) -> DeviceTensor:
        if len(self._parts) > 1:
            return joined(self._ctx, self._parts, 0)
        return self._parts[0] if self._parts else empty(self._ctx, (1,), self._dtype)


def _settings_and_filters(
    ctx: ExecContext, batch: QueryBatch, filters: Sequence[Filters]
) -> tuple[Tensor, list[DeviceTensor]]:
    settings = np.zeros((len(batch.queries), block_scan.SETTINGS), INT64)
    settings[:, block_scan.IS_UNBOUNDED] = batch.queries["is_unbounded"]
    masks, biases, lists = _Concatenated(ctx, BOOL), _Concatenated(ctx, FLOAT32), [NO_ROWS]
    by_search = zip(batch.searches, filters, np.split(settings, batch.starts[1:-1]), strict=True)
    for (params, k, *_), (where, bias, exclude), own in by_search:
        fields = own.T
        fields[block_scan.METRIC], fields[block_scan.K] = params["metric"], k
        fields[block_scan.RANKS_NAN] = params["ranks_nan"]
        fields[block_scan.WHERE] = masks.add(where, len(own))
        if bias is not None:
            fields[block_scan.BIAS_STEP] = differs_by_row = bool(bias.strides[-1])
            bias = bias if differs_by_row else bias[..., :1]
        fields[block_scan.BIAS] = biases.add(bias, len(own))
        if exclude is not None:
            positions, offsets, _ = sorted_exclusions(ctx, exclude)
            bounds = offsets + sum(map(len, lists))
            fields[block_scan.EXCLUDED], fields[block_scan.EXCLUDED_END] = bounds[:-1], bounds[1:]
            lists.append(positions)
    return settings, [masks.whole(), biases.whole(), fetched(np.concatenate(lists))]
