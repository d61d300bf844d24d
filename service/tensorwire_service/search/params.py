"""What a search asks, and what it finds."""

from collections.abc import Callable, Hashable, Mapping
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from tensorwire._core.dtypes import FLOAT32, FLOAT64, DType, Tensor
from tensorwire._core.ragged import Ragged

from ..kernels.cpu.pointwise.drivers import contiguous
from ..kernels.cpu.search.underflow import with_gradual_underflow
from ..kernels.layout import identity_of
from ..resources.context import ExecContext
from .quantizers import QuantizedIndex

T = TypeVar("T")
U = TypeVar("U")


class Locator(NamedTuple):
    """Names one version of a stored column to another process."""

    table: str
    folder: str
    column: str
    # How many rows the folder's own files have.
    first_rows: int
    # In a keyed table: how often it has been changed since, and the checksum of the last change.
    patches: int = 0
    checksum: int = 0
    # This tells the column from an earlier one that had its name.
    field: int = 0


def score_dtype(table: DType) -> DType:
    return FLOAT64 if table == FLOAT64 else FLOAT32


def rounded_queries(ctx: ExecContext, queries: Tensor, table: DType) -> Tensor:
    """A cast stays on this thread, since another might flush subnormal entries to zero."""
    if queries.dtype == (dtype := score_dtype(table)):
        return contiguous(ctx, queries)
    ctx.budget.reserve_tensor(queries.shape, dtype)
    return with_gradual_underflow(contiguous)(ctx.for_tile(), queries, dtype)


class SearchParams(NamedTuple):
    """One caller's search. The CPU, the shards and the GPU all take it in this form."""

    # (B, D) and contiguous, in `score_dtype`.
    queries: Tensor
    k: int
    metric: str = "dot"
    largest: bool = True
    # Whether NaN is the greatest score, as in `topk`. This needs float32 scores and a finite bias.
    ranks_nan: bool = False
    # (N,) or (B, N), with any strides.
    where: Tensor | None = None
    bias: Tensor | None = None
    # For each query, positions that are in range.
    exclude: Ragged | None = None
    # If `where` or `bias` is a stored column, another process can read it by this name.
    where_column: Locator | None = None
    bias_column: Locator | None = None

    def for_queries(self, numbers: range) -> "SearchParams":
        """The same search for fewer queries. A filter that they all share gets rank 1."""
        part, exclude = slice(numbers.start, numbers.stop), self.exclude
        if exclude is not None:
            offsets = exclude.offsets[numbers.start : numbers.stop + 1]
            exclude = Ragged._trusted(
                exclude.values[offsets[0] : offsets[-1]], offsets - offsets[0]
            )
        where, bias = (
            _shared_row(each[part]) if each is not None and each.ndim == 2 else each
            for each in (self.where, self.bias)
        )
        return self._replace(queries=self.queries[part], where=where, bias=bias, exclude=exclude)

    def with_columns(self, locators: Mapping[object, Locator]) -> "SearchParams":
        """Names the filters that are stored columns. `locators` has those by `identity_of`."""
        where, bias = (
            None if each is None else locators.get(identity_of(_shared_row(each)))
            for each in (self.where, self.bias)
        )
        return self._replace(where_column=where, bias_column=bias)


def _shared_row(given: Tensor) -> Tensor:
    is_shared = given.ndim == 2 and (len(given) == 1 or not given.strides[0])
    return np.asarray(given[0]) if is_shared else given


class SearchResult(NamedTuple):
    """Each query's results, best first. Those of query i are from offsets[i] to offsets[i + 1]."""

    scores: Tensor
    positions: Tensor
    offsets: Tensor

    def as_ragged(self) -> tuple[Ragged, Ragged]:
        scores, positions, offsets = self
        return Ragged._trusted(scores, offsets), Ragged._trusted(positions, offsets)


class SearchColumn(NamedTuple):
    """What the planner needs to know of a table that is a stored column."""

    # This is the same for all versions of the column.
    subject: Hashable
    # Searches of one subject and version can share a scan.
    version: Hashable
    locator: Locator
    # Gives the quantized index if it is ready, and otherwise starts to build it.
    get_index: Callable[[ExecContext], QuantizedIndex | None]


class SearchRequest(NamedTuple, Generic[T]):
    """What an op returns in place of its result. The engine runs the search, and then `finish`."""

    table: Tensor
    column: SearchColumn | None
    params: SearchParams
    # Makes the op's result. It may be interrupted and called again, as an op may.
    finish: Callable[[SearchResult], T]

    def then(self, convert: Callable[[T], U]) -> "SearchRequest[U]":
        table, column, params, finish = self
        return SearchRequest(table, column, params, lambda result: convert(finish(result)))
