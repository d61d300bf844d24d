"""What a search asks, and what it finds."""

import sys
from collections.abc import Callable, Hashable, Mapping, Sequence
from math import inf
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from tensorwire._core.dtypes import FLOAT32, FLOAT64, DType, Tensor
from tensorwire._core.ragged import Ragged

from ..kernels.cpu.pointwise.drivers import contiguous, joined
from ..kernels.cpu.search.underflow import with_gradual_underflow
from ..kernels.formula import Formula
from ..kernels.layout import running_offsets
from ..kernels.recording import column_key
from ..resources.context import ExecContext
from .quantizers import QuantizedIndex

T = TypeVar("T")
U = TypeVar("U")

# These fields of `SearchParams` have an entry for each row of the table.
PER_ROW = ("where", "bias", "weight", "group", "group_nulls")
# A scanner may compute these from stored columns.
COMPUTED = ("where", "bias", "weight")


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


class RowFormula(NamedTuple):
    """A filter, weight or bias that the scanner computes itself."""

    formula: Formula
    # Each is a stored column, or constants: one for all the queries, or (B, 1).
    operands: Sequence[Locator | Tensor]
    dtype: DType

    def for_queries(self, part: slice) -> "RowFormula":
        operands = [x if isinstance(x, Locator) or x.size == 1 else x[part] for x in self.operands]
        return self._replace(operands=operands)


def score_dtype(table: DType) -> DType:
    return FLOAT64 if table == FLOAT64 else FLOAT32


def rounded_queries(ctx: ExecContext, queries: Tensor, table: DType) -> Tensor:
    """A cast stays on this thread, since another might flush subnormal entries to zero."""
    if queries.dtype == (dtype := score_dtype(table)):
        return contiguous(ctx, queries)
    ctx.budget.reserve_tensor(queries.shape, dtype)
    return with_gradual_underflow(contiguous)(ctx.for_tile(), queries, dtype)


@with_gradual_underflow
def rounded_score(number: float, table: DType) -> float:
    """As NumPy rounds a plain number that is compared with the scores."""
    with np.errstate(over="ignore"):
        is_huge = abs(number) > sys.float_info.max  # A Python integer may be.
        wide = np.array((inf if number > 0 else -inf) if is_huge else number, FLOAT64)
        return float(wide.astype(score_dtype(table)))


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
    weight: Tensor | None = None
    # For each query, positions that are in range.
    exclude: Ragged | None = None
    # (N,) integers or booleans, and (N,) flags of the rows that are each a group of their own.
    group: Tensor | None = None
    group_nulls: Tensor | None = None
    per_group: int = 1
    # The worst score that qualifies. It is a number of the queries' dtype.
    threshold: float | None = None
    # A range search that finds more rows than this is refused, since its caller has no room.
    max_found: int = sys.maxsize
    # Another process can read those of `PER_ROW` that are stored columns by these names.
    columns: Mapping[str, Locator] = {}
    # These stand for fields of `COMPUTED`, which are then None. Only a GPU can run such a search.
    formulas: Mapping[str, RowFormula] = {}

    @property
    def per_row(self) -> dict[str, Tensor]:
        return {name: each for name in PER_ROW if (each := getattr(self, name)) is not None}

    def for_queries(self, numbers: range) -> "SearchParams":
        """The same search for fewer queries. An array that they all share gets rank 1."""
        part, exclude = slice(numbers.start, numbers.stop), self.exclude
        if exclude is not None:
            offsets = exclude.offsets[numbers.start : numbers.stop + 1]
            exclude = Ragged._trusted(
                exclude.values[offsets[0] : offsets[-1]], offsets - offsets[0]
            )
        own: Any = {
            n: _shared_row(each[part]) for n, each in self.per_row.items() if each.ndim == 2
        }
        if self.formulas:
            own["formulas"] = {n: each.for_queries(part) for n, each in self.formulas.items()}
        return self._replace(queries=self.queries[part], exclude=exclude, **own)

    def with_columns(self, locators: Mapping[Hashable, Locator]) -> "SearchParams":
        """Names the arrays that are stored columns. `locators` has those by `column_key`."""
        found = {n: locators.get(column_key(_shared_row(x))) for n, x in self.per_row.items()}
        return self._replace(columns={name: each for name, each in found.items() if each})


def _shared_row(given: Tensor) -> Tensor:
    is_shared = given.ndim == 2 and (len(given) == 1 or not given.strides[0])
    return np.asarray(given[0]) if is_shared else given


class SearchResult(NamedTuple):
    """Each query's results, best first. Those of query i are from offsets[i] to offsets[i + 1]."""

    scores: Tensor
    positions: Tensor
    offsets: Tensor
    # The rows read in blocks, read one by one, and scored exactly, summed over the queries.
    work: Tensor

    def as_ragged(self) -> tuple[Ragged, Ragged]:
        scores, positions, offsets, _ = self
        return Ragged._trusted(scores, offsets), Ragged._trusted(positions, offsets)


def concatenated(ctx: ExecContext, results: Sequence[SearchResult]) -> SearchResult:
    """Joins the results of successive queries."""
    scores, positions, offsets, work = map(list, zip(*results, strict=True))
    counts = joined(ctx, [np.diff(each) for each in offsets], 0)
    entries = joined(ctx, scores, 0), joined(ctx, positions, 0)
    return SearchResult(*entries, running_offsets(ctx, counts), np.sum(work, 0))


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
