"""The execution context of one request, which every reader, op and driver is given."""

from collections.abc import Callable, Container, Hashable, Sequence
from typing import TypeAlias

from .budget import RequestBudget
from .deadline import Deadline
from .limits import Limits
from .memory import Reservation
from .pool import Pool
from .time_slice import TimeSlice
from .tuning import TUNING

Task: TypeAlias = Callable[[int, int], None]

_ALONE, _NO_LIMITS = Pool(1), Limits()


class ExecContext:
    """`budget` counts memory, `time_slice` cost and `deadline` time. `split` shares a loop."""

    # While this is set, formulas of these stored columns are recorded for a GPU, and not run.
    recorded_columns: Container[Hashable] | None = None

    def __init__(
        self,
        pool: Pool,
        limits: Limits,
        reservation: Reservation | None = None,
        time_slice: TimeSlice | None = None,
        deadline: Deadline | None = None,
    ) -> None:
        self.pool = pool
        self.limits = limits
        self.time_slice = time_slice or TimeSlice()
        self.deadline = deadline or Deadline(limits.compute_timeout)
        self.budget = RequestBudget(limits, self.time_slice, reservation)
        self.device = "cpu"

    @property
    def may_spin(self) -> bool:
        """Whether workers may spin after a loop. Beside a served request, CPUs have other uses."""
        return self.pool.has_a_cpu_each and self.time_slice.scheduling_class is None

    def for_tile(self) -> "ExecContext":
        """Give a chunk a context with one thread and no limits: its caller has reserved for it."""
        self.deadline.check()
        return ExecContext(_ALONE, _NO_LIMITS, None, self.time_slice, self.deadline)

    def split(self, task: Task, count: int, cost: float) -> None:
        """Cover range(count) with calls of task(start, stop), in parallel if the cost is high."""
        self.time_slice.spend(cost)
        if cost >= TUNING.split_cost and (parts := self._parts(count, cost)) > 1:
            self._share(task, [count * part // parts for part in range(parts + 1)])
        elif count:
            task(0, count)

    @staticmethod
    def is_worth_splitting(cost: float) -> bool:
        return cost >= TUNING.split_cost

    def _parts(self, count: int, cost: float) -> int:
        self.deadline.check()
        threads = self.pool.threads
        # A few chunks for each thread even out the load. Their size is capped, since the deadline
        # is checked only between them.
        each = min(4, -(-cost // (threads * TUNING.split_cost)))
        for_balance = threads * each if threads > 1 else 1
        return max(1, min(count, int(max(for_balance, cost // TUNING.chunk_cost)), 1 << 16))

    def _share(self, task: Task, bounds: Sequence[int]) -> None:
        def chunk(index: int) -> None:
            self.deadline.check()
            task(bounds[index], bounds[index + 1])

        self.pool.share(chunk, len(bounds) - 1)


# This is for work that is too small to count. It belongs to no request.
UNCOUNTED = ExecContext(_ALONE, _NO_LIMITS)
