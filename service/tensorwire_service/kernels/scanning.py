"""A search as data, so that its scan can run elsewhere: on a GPU, or on other machines."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

from tensorwire._core.dtypes import Tensor
from tensorwire._core.ragged import Ragged

from ..resources.work import Work
from .layout import Exclusions


class SearchParams(NamedTuple):
    # (B, D), contiguous, in `score_dtype`.
    queries: Tensor
    metric: str
    largest: bool
    # Whether NaN is the greatest score, as in `topk`. Only for float32 scores and a finite bias.
    ranks_nan: bool = False
    # (N,) or (B, N), with any strides.
    where: Tensor | None = None
    bias: Tensor | None = None
    # Positions that are in range.
    excluded: Exclusions | Ragged | None = None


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


class Lineage(NamedTuple):
    """Lets a copy of one version of a column become a copy of another."""

    # The same object for all the versions that can be compared. It goes when they do.
    origin: object
    patches: int
    # At least the rows that differ from the version that had so many patches and rows, rising.
    changed_since: Callable[[int, int], Tensor]


class Ask(NamedTuple):
    """One caller's part in a scan. A filter that all its queries share has rank 1."""

    question: SearchParams
    k: int
    # Where those filters are stored, if they are.
    where_column: Locator | None = None
    bias_column: Locator | None = None


class SearchResult(NamedTuple):
    """Each query's results, best first, cut by `offsets`."""

    scores: Tensor
    positions: Tensor
    offsets: Tensor


class Scanned(NamedTuple):
    # None for an ask that is left to this process.
    found: Sequence[SearchResult | None]
    # What `explain` adds to the step.
    report: dict[str, Any]


class Scanner(Protocol):
    def takes(self, table: Tensor, k: int) -> bool: ...

    def scan(self, work: Work, column: Locator, table: Tensor, asks: Sequence[Ask]) -> Scanned: ...


class DelegatingWork(Work):
    """A request whose scans of stored columns may go to a `scanner`."""

    scanner: Scanner
    # The request's columns of rank 1, by `identity_of`.
    locators: dict[object, Locator]
    # Of the last scan, until `explain` takes it.
    report: dict[str, Any]

    def delegate_to(self, scanner: Scanner) -> None:
        self.scanner, self.locators, self.report = scanner, {}, {}


def identity_of(x: Tensor) -> object:
    """The same for views that show the same memory in the same way."""
    return x.ctypes.data, x.dtype, x.shape, x.strides
