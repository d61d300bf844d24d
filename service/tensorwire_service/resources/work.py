"""One request's claim on memory, threads and time."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import inf
from time import monotonic
from typing import Any, TypeAlias, TypeVar

from tensorwire._core.budget import Budget
from tensorwire._core.dtypes import Tensor
from tensorwire._core.errors import error

from .memory import Claim
from .pool import Pool

# Costs are in bytes moved, or the equivalent in time.
SPLIT_COST = 8 << 20
CHUNK_COST = 16 << 20
INLINE_COST = 1 << 20

Task: TypeAlias = Callable[[int, int], None]
T = TypeVar("T")

_ALONE = Pool(1)


@dataclass(frozen=True)
class Limits:
    max_request_bytes: float = inf
    max_json_bytes: float = inf
    max_table_bytes: float = inf
    max_steps: float = inf
    max_outputs: float = inf
    compute_timeout: float = inf


class NeedsThread(Exception):
    """Work begun on the event loop is too heavy for it. Ops are pure, so it can start again."""


class Work(Budget):
    def __init__(
        self, pool: Pool, limits: Limits, claim: Claim | None = None, *, inline: bool = False
    ) -> None:
        super().__init__(limits.max_request_bytes)
        self._claim = claim
        self.pool = pool
        self.limits = limits
        self.abandoned = False
        self.device = "cpu"
        # In the GPU worker, the package of CUDA kernels.
        self.cuda: Any = None
        # For each stored column in use, by id: what has been computed from it before.
        self.derived_from: dict[int, dict[str, Any]] = {}
        self._allowance = INLINE_COST if inline else inf
        self.start_clock()

    def start_clock(self) -> None:
        self._deadline = monotonic() + self.limits.compute_timeout

    def foresee(self, nbytes: int, purpose: str) -> None:
        if self.held + nbytes > self.limit:
            super().foresee(nbytes, purpose)
        self._allowance -= nbytes
        if self._allowance < 0:
            raise NeedsThread
        if self._claim:
            self._claim.cover(self.held + nbytes)

    @property
    def room(self) -> float:
        """The most bytes that could still be reserved."""
        return min(self.limit, self._claim.capacity if self._claim else inf) - self.held

    def hold(self, nbytes: int, purpose: str) -> None:
        """As `reserve`, for memory that is filled already, and so takes no time."""
        self._allowance += nbytes
        self.reserve(nbytes, purpose)

    def borrow(self, nbytes: int) -> None:
        """Claim memory that a parser needs for a while, and that is no part of the values."""
        self.spend(nbytes)
        if self._claim:
            self._claim.cover(min(self.held + nbytes, self._claim.capacity))

    def release_to(self, nbytes: int) -> None:
        """Everything beyond this many bytes has been freed."""
        self.held = nbytes
        if self._claim:
            self._claim.shrink_to(nbytes)

    def for_tile(self) -> "Work":
        """For a chunk that calls whole drivers: its memory is reserved, and it must not split."""
        self.may_block()
        self.check()
        return Work(_ALONE, Limits())

    def spend(self, cost: float) -> None:
        self._allowance -= cost
        if self._allowance < 0:
            raise NeedsThread

    def may_block(self) -> None:
        """Call before anything slow that has no cost to count, such as compiling."""
        if self._allowance != inf:
            raise NeedsThread

    def check(self) -> None:
        if self.abandoned:
            raise error("compute_timeout", "the caller has disconnected")
        if monotonic() > self._deadline:
            limit = self.limits.compute_timeout
            raise error("compute_timeout", f"the work takes over compute_timeout, {limit:g} s")

    def check_outputs(self, count: int) -> None:
        if count > self.limits.max_outputs:
            limit = self.limits.max_outputs
            raise error("limit_exceeded", f"{count:,} outputs exceed max_outputs, {limit:,}")
        self.spend(count << 12)

    def derived(self, source: object, name: str, build: Callable[[], T]) -> T:
        """Build something from an input; from a stored column, only once for each version."""
        cache = self.derived_from.get(id(source), {})
        if name not in cache:
            cache[name] = build()
        result: T = cache[name]
        return result

    def split(self, task: Task, count: int, cost: float) -> None:
        """Cover range(count) with calls of task(start, stop), in parallel if the cost is high."""
        parts = self._parts(count, cost)
        if parts > 1:
            self._share(task, [count * part // parts for part in range(parts + 1)])
        elif count:
            task(0, count)

    def split_segments(self, task: Task, offsets: Tensor, row_cost: float) -> None:
        """As `split`, over the segments of `offsets`, with about as many rows in each call."""
        count, rows = len(offsets) - 1, offsets.item(-1)
        parts = self._parts(count, rows * row_cost + 16 * count)
        if parts > 1:
            cuts = offsets.searchsorted([rows * part // parts for part in range(1, parts)])
            self._share(task, sorted({0, *cuts.tolist(), count}))
        elif count:
            task(0, count)

    @staticmethod
    def is_worth_splitting(cost: float) -> bool:
        return cost >= SPLIT_COST

    def _parts(self, count: int, cost: float) -> int:
        self.spend(cost)
        if not self.is_worth_splitting(cost):
            return 1
        self.check()
        threads = self.pool.threads
        # A few chunks a thread even out the load; a cap on their size keeps the time-out near.
        for_balance = threads * min(4, -(-cost // (threads * SPLIT_COST))) if threads > 1 else 1
        return max(1, min(count, int(max(for_balance, cost // CHUNK_COST)), 1 << 16))

    def _share(self, task: Task, bounds: Sequence[int]) -> None:
        def chunk(index: int) -> None:
            self.check()
            task(bounds[index], bounds[index + 1])

        self.pool.share(chunk, len(bounds) - 1)
