"""A search that is under way: its parameters, its collector, and how the kernels see both."""

from collections.abc import Sequence
from math import inf
from typing import Any

from tensorwire._core.dtypes import INT64, Tensor

from ..kernels.cpu.pointwise.drivers import contiguous
from ..kernels.cpu.search.conversion import DTYPE_CODES
from ..kernels.cpu.search.filters import SEED, excluded_sets
from ..kernels.cpu.search.quantizer import WIDEST
from ..kernels.cpu.search.records import METRICS, Params, Queries, as_array
from ..kernels.cpu.simd.addresses import NULL, address_of
from ..kernels.recording import NeedsEntries
from ..resources.context import ExecContext
from ..resources.tuning import TUNING
from .collectors import RangeCollector, TopKCollector
from .params import SearchParams
from .selectivity import share_of_scan


class SearchTask:
    """Kernels know a task's arrays by their addresses, so it must be held while they run."""

    def __init__(
        self, ctx: ExecContext, table: Tensor, params: SearchParams, slots: Tensor | None = None
    ) -> None:
        """A range search may be given its `slots`."""
        self.table, self.params, self.query_count = table, params, len(params.queries)
        (rows, width), sign = table.shape, 1.0 if params.largest else -1.0
        is_costly = table.size * self.query_count >= TUNING.min_shared_entries
        self.share = share_of_scan(table, params.where, self.query_count) if is_costly else 1
        # What a remote scanner says of its scan, for `explain`.
        self.report: dict[str, Any] = {}
        # Whether a remote scanner has left it some queries that need its formulas' entries.
        self.needs_entries = False
        self.collector: TopKCollector | RangeCollector
        scores = groups = overflow_left = NULL
        if params.threshold is not None and params.k >= rows > 0 and width <= WIDEST:
            self.collector = RangeCollector(ctx, params, rows, slots)
            self.params = params._replace(max_found=self.collector.max_found)
            overflow_left = address_of(self.collector.overflow_left)
        else:
            self.collector = TopKCollector(ctx, params)
            scores = address_of(self.collector.scores)
            groups = address_of(self.collector.groups.record) if self.collector.groups else NULL
        self._has_groups = groups != NULL
        self._excluded: tuple[Tensor, ...] = ()
        if (exclude := params.exclude) is not None:
            skipped, offsets = (
                contiguous(ctx, e, INT64) for e in (exclude.values, exclude.offsets)
            )
            self._excluded = excluded_sets(ctx, skipped, offsets), offsets
        excluded, excluded_offsets = [*map(address_of, self._excluded)] or (NULL, NULL)
        record = Params(
            address_of(params.queries),
            METRICS[params.metric],
            sign,
            params.ranks_nan,
            -inf if params.threshold is None else sign * params.threshold,
            *_per_row(params.where)[:3],
            *_per_row(params.bias),
            *_per_row(params.weight),
            groups=groups,
            excluded=excluded,
            excluded_offsets=excluded_offsets,
            seed=SEED,
            slots=address_of(self.collector.slots),
            scores=scores,
            positions=address_of(self.collector.positions),
            counts=address_of(self.collector.counts),
            work=address_of(self.collector.work),
            overflow_left=overflow_left,
        )
        self._record = as_array(record)

    @property
    def k(self) -> int:
        return self.collector.k

    @property
    def is_range(self) -> bool:
        return isinstance(self.collector, RangeCollector)

    @property
    def is_narrow(self) -> bool:
        """Whether its filter leaves so little that it should not join a full scan."""
        return self.share <= TUNING.narrow_share

    def queries(self, numbers: Sequence[int] | None = None) -> Queries:
        """Some of its queries, or all of them, for a kernel's driver."""
        if self.params.formulas:
            raise NeedsEntries
        numbers = numbers or range(self.query_count)
        return Queries(self._record, self.k, numbers, self._has_groups, self.share)


def _per_row(array: Tensor | None) -> tuple[int, int, int, int, int]:
    """The address, the steps to the next query's entries and the next row's, and the dtype."""
    if array is None:
        return NULL, 0, 0, 0, 0
    steps = array.strides[0] if array.ndim == 2 else 0, array.strides[-1]
    return address_of(array), *steps, DTYPE_CODES.get(array.dtype, 0), array.itemsize
