"""Runs a call as usual, and notes each step's outputs, time, memory and device."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from time import perf_counter
from typing import Any, TypeVar

from tensorwire._core.dtypes import NAMES
from tensorwire._core.values import Value

from ..kernels.drivers import is_in_gpu_worker
from ..kernels.recording import Recorded
from ..ops.framework.tensor_type import TensorType
from ..resources.context import ExecContext
from ..resources.time_slice import WouldBlock
from ..search.params import SearchRequest
from ..store.tables import TableStore
from .bound_step import BoundStep
from .executor import Execution
from .intermediates import LARGE_BYTES, why_built
from .pending_search import Outcome, PendingSearch, Scans
from .program import Call, FromStep, Fusion, Step
from .weak_numbers import type_of

T = TypeVar("T")


class _Usage:
    """The time and memory of one step or fused chain, over all of its resumptions."""

    def __init__(self) -> None:
        self.nbytes = 0
        self._seconds = 0.0
        self._waits: list[list[float]] = []

    def add(self, seconds: float, nbytes: int) -> None:
        self._seconds += seconds
        self.nbytes = max(self.nbytes, nbytes)

    def wait_for(self, future: Future[Any]) -> None:
        """Counts the time until the future is done, but not the wait for a thread after it."""
        self._waits.append(times := [perf_counter()])
        future.add_done_callback(lambda _: times.append(perf_counter()))

    @property
    def seconds(self) -> float:
        now = perf_counter()
        return self._seconds + sum(min(ended, default=now) - began for began, *ended in self._waits)


class ExplainedExecution(Execution):
    """Fills in the call's `explanation`.

    `device_bytes` waits until a GPU has finished what it was given, and says how much it holds.
    """

    def __init__(
        self,
        call: Call,
        tables: TableStore,
        ctx: ExecContext,
        scans: Scans | None = None,
        device_bytes: Callable[[], int] = lambda: 0,
    ) -> None:
        super().__init__(call, tables, ctx, scans)
        assert call.explanation is not None
        self._explanation = call.explanation
        self._device_bytes = device_bytes
        self._usages: dict[Step | tuple[Step, ...], _Usage] = defaultdict(_Usage)
        # The rows are in the order in which their steps ran.
        self._rows: dict[str, dict[str, Any]] = {}
        self._search_report: dict[str, Any] = {}

    def advance(self) -> dict[str, Value]:
        outputs = super().advance()
        for row in self._rows.values():
            row["device"] = row["device"] or self._ctx.device
        self._explanation["steps"] = list(self._rows.values())
        if unneeded := self._program.unneeded:
            self._explanation["not_run"] = [step.id for step in unneeded]
        return outputs

    def step(self, step: Step) -> dict[str, Any]:
        usage = self._usages[step]
        outputs = self._measured(usage, super().step, step)
        if isinstance(number := outputs.get("out"), int | float):
            self._note(step, {"out": type_of(number)}, usage, [step])
            self._rows[step.id]["device"] = "cpu"
        else:
            self._note(step, outputs, usage, [step])
        return outputs

    def attempt(self, fusion: Fusion) -> dict[str, Value] | str:
        usage = self._usages[fusion.steps]
        outputs = self._measured(usage, super().attempt, fusion)
        if isinstance(outputs, dict):
            chain = self.chain(fusion)
            steps = [bound.step for bound in chain]
            for step, tensor_type in zip(steps, self._skipped(chain[:-1]), strict=False):
                self._note(step, {"out": tensor_type}, None, steps)
            self._note(steps[-1], outputs, usage, steps)
        return outputs

    def _completed(self, step: Step, outcome: Outcome | PendingSearch) -> dict[str, Value]:
        if isinstance(outcome, SearchRequest):
            outcome = self._search = PendingSearch(outcome, self._ctx)
        outputs = super()._completed(step, outcome)
        if isinstance(outcome, PendingSearch):
            self._search_report = outcome.report()
        return outputs

    def _measured(self, usage: _Usage, run: Callable[[Any], T], node: Step | Fusion) -> T:
        """Work that is dropped for a reschedule is done again, so it does not count."""

        def held() -> int:
            return self._ctx.budget.held + self._device_bytes()

        def count() -> None:
            taken = held() - held_before
            usage.add(perf_counter() - started, taken)

        held_before, started = held(), perf_counter()
        try:
            result = run(node)
        except WouldBlock as wait:
            count()
            if wait.is_computing:
                usage.wait_for(wait.future)
            raise
        count()
        return result

    def _skipped(self, chain: list[BoundStep]) -> list[TensorType]:
        """Infers the types of the results that were never built."""
        tensor_types: dict[FromStep, TensorType] = {}
        # This context is never interrupted, since that would repeat the finished chain.
        ctx = ExecContext(self._ctx.pool, self._ctx.limits)
        for given in chain:
            step, bound = given.step, given.on_codes(ctx, takes_nulls=True) or given
            inner = {
                n: tensor_types[s]
                for n, s in step.inputs.items()
                if isinstance(s, FromStep) and s in tensor_types
            }
            inferred = step.op.infer({**bound.inputs, **inner}, step.attributes, ctx, bound.columns)
            tensor_types[step.result] = inferred.out
        return list(tensor_types.values())

    def _note(
        self,
        step: Step,
        outputs: Mapping[str, Value | TensorType],
        usage: _Usage | None,
        chain: Sequence[Step],
    ) -> None:
        """A chain's time and memory go in the row of its last step."""
        is_on_device = is_in_gpu_worker(self._ctx) and all(each.op.cuda for each in chain)
        row = self._rows[step.id] = {
            "id": step.id,
            "op": step.op.name,
            "outputs": {
                name: {"dtype": NAMES[value.dtype], "shape": list(value.shape)}
                for name, value in outputs.items()
            },
            "ms": round(1000 * usage.seconds, 4) if usage else 0.0,
            "bytes": usage.nbytes if usage else 0,
            "device": self._ctx.device if is_on_device else "cpu",
            "fused_with": [each.id for each in chain if each is not step],
        }
        if any(type(getattr(each, "value", each)) is Recorded for each in outputs.values()):
            for each in chain:  # The scanner runs them, and tells its device later.
                self._rows[each.id]["device"] = None
        if step.origin:
            row["expr"] = step.origin.fragment
        if usage:
            row |= self._search_report
            self._search_report = {}
        # A view is as large as what it shows, but takes no memory.
        built = min(row["bytes"], sum(value.nbytes for value in outputs.values()))
        if built >= LARGE_BYTES and (reason := why_built(self._program, step, self.declined)):
            row["reason"] = reason
