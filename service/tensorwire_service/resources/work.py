"""What one request has to work with. Every reader, op and driver is handed it."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias, TypeVar

from tensorwire._core.dtypes import Tensor

from .budget import RequestBudget
from .deadline import Deadline
from .lane import Lane
from .limits import Limits
from .memory import Claim
from .pool import Pool

# Costs are in bytes moved, or the equivalent in time.
SPLIT_COST = 8 << 20
CHUNK_COST = 16 << 20

Task: TypeAlias = Callable[[int, int], None]
T = TypeVar("T")

_ALONE, _NO_LIMITS = Pool(1), Limits()


class Work:
    """`budget` counts memory, `lane` cost and `deadline` time. `split` shares out a kernel."""

    def __init__(
        self,
        pool: Pool,
        limits: Limits,
        claim: Claim | None = None,
        lane: Lane | None = None,
        deadline: Deadline | None = None,
    ) -> None:
        self.pool = pool
        self.limits = limits
        self.lane = lane or Lane()
        self.deadline = deadline or Deadline(limits.compute_timeout)
        self.budget = RequestBudget(limits.max_request_bytes, self.lane, claim)
        self.device = "cpu"
        # In the GPU worker, the package of CUDA kernels.
        self.cuda: Any = None
        # For each stored column in use, by id: what has been computed from it before.
        self.derived_from: dict[int, dict[str, Any]] = {}

    def for_tile(self) -> "Work":
        """For a chunk that calls whole drivers: its memory is reserved, and it must not split."""
        self.deadline.check()
        return Work(_ALONE, _NO_LIMITS, None, self.lane, self.deadline)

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
        self.lane.spend(cost)
        if not self.is_worth_splitting(cost):
            return 1
        self.deadline.check()
        threads = self.pool.threads
        # A few chunks a thread even out the load; a cap on their size keeps the time-out near.
        for_balance = threads * min(4, -(-cost // (threads * SPLIT_COST))) if threads > 1 else 1
        return max(1, min(count, int(max(for_balance, cost // CHUNK_COST)), 1 << 16))

    def _share(self, task: Task, bounds: Sequence[int]) -> None:
        def chunk(index: int) -> None:
            self.deadline.check()
            task(bounds[index], bounds[index + 1])

        self.pool.share(chunk, len(bounds) - 1)
