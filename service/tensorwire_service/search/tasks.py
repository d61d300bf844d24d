"""A search that is under way: its parameters, its collector, and how the kernels see both."""

from typing import Any

from tensorwire._core.dtypes import INT64, Tensor

from ..kernels.cpu.pointwise.drivers import contiguous
from ..kernels.cpu.search.conversion import DTYPE_CODES
from ..kernels.cpu.search.filters import SEED, excluded_sets
from ..kernels.cpu.search.records import METRICS, Params, Queries, as_array
from ..kernels.cpu.simd.addresses import NULL, address_of
from ..resources.context import ExecContext
from .collectors import TopKCollector
from .params import SearchParams


class SearchTask:
    """Kernels know a task's arrays by their addresses, so it must be held while they run."""

    def __init__(self, ctx: ExecContext, params: SearchParams) -> None:
        self.collector = collector = TopKCollector(ctx, params)
        self.params = params._replace(k=collector.k)
        self.query_count = len(params.queries)
        # What a remote scanner says of its scan, for `explain`.
        self.report: dict[str, Any] = {}
        self._excluded: tuple[Tensor, ...] = ()
        if (exclude := params.exclude) is not None:
            rows, offsets = (contiguous(ctx, e, INT64) for e in (exclude.values, exclude.offsets))
            self._excluded = excluded_sets(ctx, rows, offsets), offsets
        excluded, excluded_offsets = [*map(address_of, self._excluded)] or (NULL, NULL)
        bias = params.bias
        record = Params(
            address_of(params.queries),
            METRICS[params.metric],
            1.0 if params.largest else -1.0,
            params.ranks_nan,
            *_address_and_steps(params.where),
            *_address_and_steps(bias),
            bias_dtype_code=0 if bias is None else DTYPE_CODES[bias.dtype],
            bias_item_bytes=0 if bias is None else bias.itemsize,
            excluded=excluded,
            excluded_offsets=excluded_offsets,
            seed=SEED,
            slots=address_of(collector.slots),
            scores=address_of(collector.scores),
            positions=address_of(collector.positions),
            counts=address_of(collector.counts),
        )
        self._record = as_array(record)

    def queries(self, numbers: range | None = None) -> Queries:
        """Some of its queries, or all of them, for a kernel's driver."""
        return Queries(self._record, self.params.k, numbers or range(self.query_count))


def _address_and_steps(array: Tensor | None) -> tuple[int, int, int]:
    """The steps lead to the next query's entries, and to the next row's."""
    if array is None:
        return NULL, 0, 0
    return address_of(array), array.strides[0] if array.ndim == 2 else 0, array.strides[-1]
