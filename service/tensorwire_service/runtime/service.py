"""What every front end shares: the pool, the limits, the tables and the stored plans."""

from collections.abc import Callable, Hashable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from tensorwire import __version__
from tensorwire._core.values import Value

from ..engine.executor import Execution
from ..engine.explaining import ExplainedExecution
from ..engine.plan import Plan, packed, plan_from
from ..engine.program import Call
from ..engine.remote.gpu.placement import goes_to_gpu
from ..engine.remote.gpu.scanner import GpuScanner
from ..engine.remote.gpu.worker import GpuWorker
from ..engine.searching import Scans
from ..resources.context import Work
from ..resources.limits import Limits
from ..resources.memory import Claim, Ledger
from ..resources.pool import Pool
from ..resources.time_slice import Weight
from ..search.planner import RemoteScanner
from ..store.conditions import ALWAYS, Condition
from ..store.folder import Folder
from ..store.pipelines import PipelineStore, plan_in, version_of
from ..store.retirement import GRACE_SECONDS
from ..store.tables import TableStore
from .plan_cache import PlanCache
from .scan_batcher import Batcher

_PLAN_CACHE_BYTES = 64 << 20
# With little memory, plans get this fraction of it.
_PLAN_CACHE_SHARE = 16
# What checking one character of a plan costs, in the units of `Lane.spend`.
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
        ledger: Ledger | None = None,
        count_scan: Callable[[int], None] | None = None,
        table_grace: float = GRACE_SECONDS,
    ) -> None:
        self.pool = Pool(threads)
        self.limits = limits
        self.folder = Folder(data_dir)
        self.tables = TableStore(self.folder, ledger, table_grace)
        self.pipelines = PipelineStore(self.folder)
        self.gpu: GpuWorker | None = None
        # Where large columns are scanned, if not here.
        self.scanner: RemoteScanner | None = None
        self._batcher = Batcher(self.pool, count_scan)
        share = ledger.capacity // _PLAN_CACHE_SHARE if ledger else _PLAN_CACHE_BYTES
        self._plans = PlanCache(min(share, _PLAN_CACHE_BYTES))

    def use_gpu(self, gpu: GpuWorker) -> None:
        self.gpu, self.scanner = gpu, self.scanner or GpuScanner(gpu, self.pool.threads)

    def new_work(self, claim: Claim | None = None) -> Work:
        return Work(self.pool, self.limits, claim)

    def execute(self, call: Call, work: Work) -> dict[str, Value]:
        """For a thread that is never interrupted."""
        return self.begin(call, work)()

    def begin(self, call: Call, work: Work) -> Callable[[], dict[str, Value]]:
        """Place the call. What it returns gives the outputs, and may be interrupted."""
        if self.gpu and goes_to_gpu(self.gpu, call, self.tables, work):
            work.lane.require(Weight.HEAVY)
            if (outputs := self.gpu.run(call, work)) is not None:
                return lambda: outputs
        kind = Execution if call.explanation is None else ExplainedExecution
        return kind(call, self.tables, work, Scans(self._batcher.submit, self.scanner)).advance

    def put_pipeline(self, name: str, document: Any, condition: Condition = ALWAYS) -> StoredPlan:
        plan = Plan(document, self.limits)
        return StoredPlan(plan, self.pipelines.put(name, document, condition))

    def pipeline(self, name: str, work: Work, condition: Condition = ALWAYS) -> Plan:
        """The file is looked at every time, so that another worker's change shows at once."""
        work.lane.require(Weight.LIGHT)
        stamp = self.pipelines.stamp(name)
        if condition == ALWAYS:
            read, key = partial(self.pipelines.get, name), (name, stamp)
            return self._plan(key, stamp.size, lambda limits: Plan(read(), limits), work)
        # The plan that runs must be the one whose version was checked.
        work.lane.spend(stamp.size * _HASH_COST)
        version = version_of(text := self.pipelines.text(name))
        condition.check(f"pipeline {name}", version, "so it was not run")
        return self._plan(
            (name, version), len(text), lambda limits: Plan(plan_in(name, text), limits), work
        )

    def plan_in_text(self, text: str, work: Work) -> Plan:
        return self._plan(text, len(text), partial(plan_from, text), work)

    def plan_in_document(self, document: Any, work: Work) -> Plan:
        key = packed(document)
        return self._plan(key, len(key), partial(Plan, document), work)

    def _plan(self, key: Hashable, size: int, check: Callable[[Limits], Plan], work: Work) -> Plan:
        if (plan := self._plans.get(key)) is None:
            work.lane.spend(size * PLAN_TEXT_COST)
            self._plans.keep(key, plan := check(self.limits))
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
