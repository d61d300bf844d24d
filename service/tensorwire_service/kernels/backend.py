"""What the drivers of every device do. A module of functions meets it, and mypy checks that.

A driver allocates its result within `ctx.budget`, and stops within about a second of
`ctx.deadline`. It changes nothing that it was given, unless it says so, so it can run again.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol, TypeVar

from tensorwire._core.dtypes import DType, Shape, Tensor

from ..resources.context import ExecContext
from .formula import Formula, PerSequence
from .layout import EvenSegments, Exclusions, Segments, Weights

# T is a tensor in the backend's own memory. Offsets, lengths and fills stay on the host.
T = TypeVar("T")


class Lineage(NamedTuple):
    """Lets a copy of one version of a column become a copy of another."""

    # The same object for all the versions that can be compared. It goes when they do.
    origin: object
    patches: int
    # At least the rows that differ from the version that had so many patches and rows, rising.
    changed_since: Callable[[int, int], Tensor]


class Backend(Protocol[T]):
    def contiguous(self, ctx: ExecContext, x: Tensor | T, dtype: DType | None = None) -> T:
        """Gives x in C order and aligned, and copies it only if it is not."""

    def copied_as(self, ctx: ExecContext, x: Tensor | T, dtype: DType | None = None) -> T:
        """Gives a copy. The dtype can hold the entries, or is a float."""

    def canonical_bools(self, ctx: ExecContext, x: Tensor | T) -> T:
        """Gives booleans as 0 and 1, which kernels need. Pillow, for one, saves true as 255."""

    def joined(self, ctx: ExecContext, xs: list[Tensor], axis: int) -> T:
        """Joins the tensors as np.concatenate does."""

    def fill_rows(self, ctx: ExecContext, rows: T, chosen: Tensor | None, value: Tensor) -> None:
        """Change the rows of a fresh result. `chosen` is a mask, or None for all."""

    def evaluate(
        self,
        ctx: ExecContext,
        formula: Formula,
        operands: Sequence[Tensor | PerSequence],
        shape: Shape,
        dtype: DType,
    ) -> T:
        """Gives the formula's result, which has this dtype, for operands that broadcast to `shape`.

        For an entry that has none, the CPU raises `Refused`, and a GPU gives the request up.
        """

    def along_fibers(
        self, ctx: ExecContext, name: str, x: Tensor | T, offsets: Tensor | None, dtype: DType
    ) -> Tensor | T:
        """Gives softmax or one of its kin, for (segments, length, inner) or, with offsets, one."""

    def fiber_totals(
        self, ctx: ExecContext, name: str, x: Tensor | T, offsets: Tensor | None, dtype: DType
    ) -> T:
        """Gives (segments, inner) for logsumexp. x is as in `along_fibers`."""

    def take(self, ctx: ExecContext, x: Tensor | T, positions: Tensor | T, axis: int = 0) -> T:
        """Does np.take, for contiguous int64 positions that are known to be in range."""

    def pick(self, ctx: ExecContext, segments: Segments, places: Tensor | T, slots: Tensor) -> T:
        """Rows slots[s] to slots[s + 1] of `places` are positions within segment s.

        `places` has one column, to pick whole rows, or one for each fiber.
        """

    def take_runs(
        self, ctx: ExecContext, x: Tensor | T, starts: Tensor, offsets: Tensor, stride: int = 1
    ) -> T:
        """Segment s of the result is the rows of x from starts[s], `stride` apart."""

    def pad(
        self,
        ctx: ExecContext,
        rows: Tensor | T,
        starts: Tensor,
        lengths: Tensor,
        steps: int,
        fill: Tensor,
        left: bool,
    ) -> T:
        """Gives (B, steps, *E). Sequence b is lengths[b] rows from starts[b], padded by `fill`."""

    def real_steps(self, ctx: ExecContext, lengths: Tensor, steps: int, left: bool) -> T:
        """Gives the mask that goes with `pad`."""

    def reverse(self, ctx: ExecContext, rows: Tensor | T, offsets: Tensor, lengths: Tensor) -> T:
        """Reverse the first lengths[s] rows of each segment."""

    def time_major(
        self, ctx: ExecContext, x: Tensor | T, lengths: Tensor, fill: Tensor | None
    ) -> T:
        """For (T, B, *E): mask the steps past each length with `fill`, or reverse the others."""

    def sums(self, ctx: ExecContext, segments: Segments | EvenSegments, mean: bool) -> T:
        """Gives (segments, inner). The mean of an empty segment is NaN."""

    def extremes(
        self,
        ctx: ExecContext,
        segments: Segments | EvenSegments,
        largest: bool,
        *,
        wants_places: bool = True,
    ) -> tuple[T, T]:
        """Gives values and first positions as (segments, inner). An empty segment's are unset."""

    def reduce_bags(
        self, ctx: ExecContext, bags: Segments, rows: Tensor | T, weights: Weights | None, how: str
    ) -> T:
        """Gives the sum, mean, max or min of each bag, which is a run of the listed `rows`."""

    def sort(self, ctx: ExecContext, segments: Segments, descending: bool) -> T:
        """Gives each fiber in the total order, in the matrix's shape."""

    def argsort(self, ctx: ExecContext, segments: Segments, descending: bool) -> T:
        """Gives the positions that sort each fiber, stably."""

    def best_entries(
        self,
        ctx: ExecContext,
        segments: Segments,
        slots: Tensor,
        largest: bool,
        exclusions: Exclusions | None,
    ) -> tuple[T, T]:
        """Gives values and positions, best first: slots[s + 1] - slots[s] rows for segment s."""

    def multiplied(
        self, ctx: ExecContext, x: Tensor | T, y: Tensor | T, dtype: DType
    ) -> Tensor | T:
        """Gives a nonempty x @ y, for operands of rank 2 or more whose leading axes broadcast."""

    def best_products(
        self,
        ctx: ExecContext,
        x: Tensor | T,
        y: Tensor | T,
        dtype: DType,
        slots: Tensor,
        largest: bool,
        exclusions: Exclusions | None,
    ) -> tuple[Tensor | T, Tensor | T]:
        """Does `best_entries` on the rows of x @ y, which is never held whole."""


class DeviceBackend(Backend[T], Protocol[T]):
    """This backend's memory is not the host's."""

    def checked_positions(
        self, ctx: ExecContext, indices: T, size: int | Tensor, mode: str
    ) -> T | None:
        """Gives int64 in [0, size), or None if the host has to check them."""

    def follow(self, column: Tensor, lineage: Lineage) -> None:
        """If this request needs the column, bring the copy of another version up to date."""


class DeviceContext(ExecContext):
    """A request in the GPU worker. Its drivers are this backend's; any other's are the CPU's."""

    backend: DeviceBackend[Any]
