"""A search on the device, which holds only the table's int8 copy. The host scores what is left."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from tensorwire._core.dtypes import BOOL, FLOAT32, INT64, DType, Tensor
from tensorwire._core.ragged import Ragged, offsets_of

from ...resources.work import Work
from ..cpu.search.bounds import slack_for
from ..cpu.search.lanes import LANES
from ..cpu.search.quantizer import QuantizedIndex
from ..cpu.search.records import METRICS
from ..cpu.search.rerank import Batch
from ..cpu.simd.blocks import BLOCK
from ..cpu.topk.exclusions import sorted_exclusions
from ..layout import NO_ROWS
from ..scanning import Ask, Lineage, SearchResult, identity_of
from . import block_scan
from .block_scan import (
    BOUND_STRIPES,
    HEADER_WORDS,
    NONE,
    STRIP_WORDS,
    find_thresholds,
    list_candidates,
)
from .casts import contiguous, joined
from .residents import up_to_date
from .runtime import THREADS, Array, sized
from .tensor import DeviceTensor, empty, fetched

# About as many threads as a large GPU runs at once.
_MOST_STRIPES = sized(1 << 17, 16)
# With more survivors than this, and so many for each result, a query is left to the CPU's scan.
_ROOM, _ROOM_A_RESULT = sized(8192, 1000), 8


def search(
    work: Work, table: Tensor, index: QuantizedIndex, lineage: Lineage, asks: Sequence[Ask]
) -> list[SearchResult | None]:
    """None for an ask whose data defeats the bounds."""
    rows, steps, batch = (
        len(table),
        len(index.centre) // 4,
        Batch(work, table, index.centre, asks),
    )
    items, places = index.blocks.reshape(-1).view(np.int32), partial(_places_of_rows, steps)
    copy = up_to_date(index.centre.tobytes(), items, rows, lineage, places)
    on_device = copy.bits, copy.bits.view(FLOAT32), rows, steps

    count = len(batch.queries)
    group = min(BOUND_STRIPES) if count == 1 else max(BOUND_STRIPES)
    settings, pools = _settings_and_pools(work, batch, asks)
    given = _grouped(batch.operands, group), settings, _terms(batch, asks, table.shape[1])
    uploads = [fetched(each) for each in given]
    queries = (*(each.numbers for each in uploads), count)
    inputs = on_device, queries, tuple(each.numbers for each in pools)

    stripes = min(rows + -rows % THREADS, _MOST_STRIPES)
    room = min(_ROOM + _ROOM_A_RESULT * max(ask.k for ask in asks), rows)
    lows, highs = (empty(work, (count, stripes), FLOAT32) for _ in range(2))
    thresholds, listed = empty(work, (count,), FLOAT32), empty(work, (count * room,), INT64)
    tallies = fetched(np.zeros(count + 1, INT64))
    threads = -(-count // group) * stripes
    BOUND_STRIPES[group](work, threads, *inputs, stripes, lows.numbers, highs.numbers)
    find_thresholds(work, count * THREADS, uploads[1].flat, stripes, lows.flat, thresholds.flat)
    outputs: tuple[Array, ...] = highs.numbers, thresholds.numbers, tallies.flat, listed.flat
    list_candidates(work, count * stripes, *inputs, (stripes, group, room), *outputs)

    found = np.asarray(tallies)
    candidates = np.sort(np.asarray(listed[: found[-1]]))
    answers = batch.best(candidates % rows, candidates.searchsorted(np.arange(count + 1) * rows))
    is_cut_short = np.logical_or.reduceat(found[:-1] > room, offsets_of(np.array(batch.sizes))[:-1])
    return [None if cut else each for each, cut in zip(answers, is_cut_short, strict=True)]


def _places_of_rows(steps: int, rows: Tensor) -> list[tuple[Tensor, Tensor]]:
    """A row's numbers in its block's head, and its codes."""
    block, row = np.divmod(rows, BLOCK)
    first = block * (HEADER_WORDS + steps * BLOCK)
    headers = first + row // LANES * STRIP_WORDS + row % LANES, np.arange(0, STRIP_WORDS, LANES)
    return [headers, (first + HEADER_WORDS + row, np.arange(steps) * BLOCK)]


def _grouped(operands: Tensor, group: int) -> Tensor:
    """Each entry of a group's queries side by side."""
    padded = np.pad(operands, ((0, -len(operands) % group), (0, 0)))
    return np.ascontiguousarray(padded.reshape(-1, group, operands.shape[1]).swapaxes(1, 2))


def _terms(batch: Batch, asks: Sequence[Ask], width: int) -> Tensor:
    queries, terms = batch.queries, np.empty((block_scan.TERMS, len(batch.queries)), FLOAT32)
    signs = [1 if ask.question.largest else -1 for ask in asks]
    terms[block_scan.SIGN], terms[block_scan.SLACK] = (
        np.repeat(signs, batch.sizes),
        slack_for(width),
    )
    # |v| is at most |t p| + |f|.
    terms[block_scan.NORM] = queries["coded_norm"] + queries["coded_error"]
    terms[block_scan.ERROR] = queries["float_error"]
    for name in ("centre_below", "centre_above", "shift_below", "shift_above"):
        terms[getattr(block_scan, name.upper())] = queries[name]
    return np.ascontiguousarray(terms.T)


class _Concatenated:
    """Filters end to end, since a kernel takes only so many arrays. A shared one stands once."""

    def __init__(self, work: Work, dtype: DType) -> None:
        self._work, self._dtype = work, dtype
        self._parts: list[DeviceTensor] = []
        self._starts: dict[object, int] = {}

    def add(self, given: Tensor | None, count: int) -> Any:
        """Where each query's entries start."""
        if given is None:
            return NONE
        if identity_of(given) not in self._starts:
            self._starts[identity_of(given)] = sum(part.size for part in self._parts)
            self._parts.append(contiguous(self._work, given, self._dtype).ravel())
        step = given.shape[1] if given.ndim == 2 else 0
        return self._starts[identity_of(given)] + step * np.arange(count)

    def whole(self) -> DeviceTensor:
        if len(self._parts) > 1:
            return joined(self._work, self._parts, 0)
        return self._parts[0] if self._parts else empty(self._work, (1,), self._dtype)


def _settings_and_pools(
    work: Work, batch: Batch, asks: Sequence[Ask]
) -> tuple[Tensor, list[DeviceTensor]]:
    settings = np.zeros((len(batch.queries), block_scan.SETTINGS), INT64)
    settings[:, block_scan.IS_UNBOUNDED] = batch.queries["is_unbounded"]
    masks, biases, lists = _Concatenated(work, BOOL), _Concatenated(work, FLOAT32), [NO_ROWS]
    by_ask = np.split(settings, np.cumsum(batch.sizes[:-1], dtype=INT64))
    for (question, k, *_), own in zip(asks, by_ask, strict=True):
        fields, bias = own.T, question.bias
        fields[block_scan.METRIC], fields[block_scan.K] = METRICS[question.metric], k
        fields[block_scan.RANKS_NAN] = question.ranks_nan
        fields[block_scan.WHERE] = masks.add(question.where, len(own))
        if bias is not None:
            fields[block_scan.BIAS_STEP] = differs_by_row = bool(bias.strides[-1])
            bias = bias if differs_by_row else bias[..., :1]
        fields[block_scan.BIAS] = biases.add(bias, len(own))
        if isinstance(question.excluded, Ragged):
            positions, offsets, _ = sorted_exclusions(work, question.excluded)
            bounds = offsets + sum(map(len, lists))
            fields[block_scan.EXCLUDED], fields[block_scan.EXCLUDED_END] = bounds[:-1], bounds[1:]
            lists.append(positions)
    return settings, [masks.whole(), biases.whole(), fetched(np.concatenate(lists))]
