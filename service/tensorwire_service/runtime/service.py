"""What every front end shares: the pool, the limits, the tables and the stored plans."""

import threading
from collections.abc import Callable, Hashable
from contextlib import suppress
from functools import partial
from operator import attrgetter
from pathlib import Path
from typing import Any, NamedTuple

from cachetools import LRUCache

from tensorwire import __version__
from tensorwire._core.values import Value

from ..engine.executor import Execution
from ..engine.explain import ExplainedExecution
from ..engine.pending_search import Scans
from ..engine.plan import Plan, packed, plan_from
from ..engine.program import Call
from ..engine.remote.gpu.placement import goes_to_gpu
from ..engine.remote.gpu.scanner import GpuScanner
from ..engine.remote.gpu.worker import GpuWorker
from ..resources.context import ExecContext
from ..resources.limits import Limits
from ..resources.memory import MemoryPool, Reservation
from ..resources.pool import Pool
from ..resources.time_slice import SchedulingClass
from ..search.planner import RemoteScanner
from ..store.conditions import ALWAYS, Condition
from ..store.fs.folder import DataFolder
from ..store.maintenance.garbage import GRACE_SECONDS
from ..store.pipelines import PipelineStore, plan_in, version_of
from ..store.tables import TableStore
from .scan_batcher import Batcher

_PLAN_CACHE_BYTES = 64 << 20
# With little memory, plans get this fraction of it.
_PLAN_CACHE_SHARE = 16
# What checking one character of a plan costs, in the units of `TimeSlice.spend`.
PLAN_TEXT_COST = 256
_HASH_COST = 16


class StoredPlan(NamedTuple):
    plan: Plan
    version: str


class Service:
    def __init__(
        self,
        data_dir: Path,
        threads: int | None,
        limits: Limits,
        *,
        memory_pool: MemoryPool | None = None,
        count_scan: Callable[[int], None] | None = None,
        table_grace: float = GRACE_SECONDS,
    ) -> None:
        self.pool = Pool(threads)
        self.limits = limits
        self.folder = DataFolder(data_dir)
        self.tables = TableStore(self.folder, memory_pool, table_grace)
        self.pipelines = PipelineStore(self.folder)
        self.gpu: GpuWorker | None = None
        # Where large columns are scanned, if not here.
        self.scanner: RemoteScanner | None = None
        self._batcher = Batcher(self.pool, count_scan)
        share = memory_pool.capacity // _PLAN_CACHE_SHARE if memory_pool else _PLAN_CACHE_BYTES
        # Callers run one plan again and again, and checking it can take longer than running it.
        self._plans = LRUCache[Hashable, Plan](min(share, _PLAN_CACHE_BYTES), attrgetter("nbytes"))
        self._plans_lock = threading.Lock()

    def use_gpu(self, gpu: GpuWorker) -> None:
        self.gpu, self.scanner = gpu, self.scanner or GpuScanner(gpu)

    def new_context(self, reservation: Reservation | None = None) -> ExecContext:
        return ExecContext(self.pool, self.limits, reservation)

    def execute(self, call: Call, ctx: ExecContext) -> dict[str, Value]:
        """Runs the call to its end. The calling thread must be one that is never interrupted."""
        return self.begin(call, ctx)()

    def begin(self, call: Call, ctx: ExecContext) -> Callable[[], dict[str, Value]]:
        """Chooses a device. The returned function gives the outputs, and may be interrupted."""
        if self.gpu and goes_to_gpu(self.gpu, call, self.tables, ctx):
            ctx.time_slice.require(SchedulingClass.HEAVY)
            if (outputs := self.gpu.run(call, ctx)) is not None:
                return lambda: outputs
        kind = Execution if call.explanation is None else ExplainedExecution
        return kind(call, self.tables, ctx, Scans(self._batcher.submit, self.scanner)).advance

    def put_pipeline(self, name: str, document: Any, condition: Condition = ALWAYS) -> StoredPlan:
        plan = Plan(document, self.limits)
        return StoredPlan(plan, self.pipelines.put(name, document, condition))

    def pipeline(self, name: str, ctx: ExecContext, condition: Condition = ALWAYS) -> Plan:
        """The file is looked at every time, so that another worker's change shows at once."""
        ctx.time_slice.require(SchedulingClass.LIGHT)
        stamp = self.pipelines.stamp(name)
        if condition == ALWAYS:
            read, key = partial(self.pipelines.get, name), (name, stamp)
            return self._plan(key, stamp.size, lambda *rest: Plan(read(), *rest), ctx)
        # The plan that runs must be the one whose version was checked.
        ctx.time_slice.spend(stamp.size * _HASH_COST)
        version = version_of(text := self.pipelines.text(name))
        condition.check(f"pipeline {name}", version, "so it was not run")
        return self._plan(
            (name, version), len(text), lambda *rest: Plan(plan_in(name, text), *rest), ctx
        )

    def plan_in_text(self, text: str, ctx: ExecContext) -> Plan:
        return self._plan(text, len(text), partial(plan_from, text), ctx)

    def plan_in_document(self, document: Any, ctx: ExecContext) -> Plan:
        key = packed(document)
        return self._plan(key, len(key), partial(Plan, document), ctx)

    def _plan(
        self,
        key: Hashable,
        size: int,
        check: Callable[[Limits, ExecContext], Plan],
        ctx: ExecContext,
    ) -> Plan:
        with self._plans_lock:
            plan = self._plans.get(key)
        if plan is None:
            ctx.time_slice.spend(size * PLAN_TEXT_COST)
            plan = check(self.limits, ctx)
            if plan.nbytes <= self._plans.maxsize:
                with self._plans_lock:
                    self._plans[key] = plan
        return plan

    def sweep(self) -> None:
        with suppress(OSError):  # A read-only data folder still serves.
            self.folder.sweep()
            self.tables.sweep()

    def info(self) -> dict[str, Any]:
        devices = ["cpu", self.gpu.device] if self.gpu else ["cpu"]
        return {"version": __version__, "devices": devices, "threads": self.pool.threads}

    def close(self) -> None:
        self.tables.close()
        self._batcher.close()
        self.pool.close()
        if self.gpu:
            self.gpu.close()
