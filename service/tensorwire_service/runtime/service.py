"""What every front end shares: the pool, the limits, the tables and the stored plans."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from tensorwire import __version__
from tensorwire._core.errors import TensorwireError
from tensorwire._core.values import Value

from ..engine.executor import execute
from ..engine.gpu.placement import has_kernel, is_worth_it
from ..engine.gpu.worker import GpuWorker
from ..engine.plan import Plan
from ..engine.program import Call, Program
from ..resources.lane import Weight
from ..resources.limits import Limits
from ..resources.pool import Pool
from ..resources.work import Work
from ..store.folder import Folder
from ..store.pipelines import PipelineStore, plan_in
from ..store.tables import Snapshot, TableStore

_PLANS_KEPT = 256


class Service:
    def __init__(self, data_dir: Path, threads: int | None, limits: Limits) -> None:
        self.pool = Pool(threads)
        self.limits = limits
        self.folder = Folder(data_dir)
        self.tables = TableStore(self.folder)
        self.pipelines = PipelineStore(self.folder)
        self.gpu: GpuWorker | None = None
        self._plans: dict[str, tuple[bytes, Plan]] = {}

    def execute(self, program: Program, inputs: Mapping[str, Any], work: Work) -> dict[str, Value]:
        if self.gpu and self._suits(self.gpu, program, inputs, work):
            work.lane.require(Weight.HEAVY)
            if (outputs := self.gpu.run(program, inputs, work)) is not None:
                return outputs
        return execute(Call(program, inputs), self.tables, work)

    def _suits(
        self, gpu: GpuWorker, program: Program, inputs: Mapping[str, Any], work: Work
    ) -> bool:
        if gpu.always or not has_kernel(program):
            return has_kernel(program)
        try:
            return is_worth_it(
                program,
                inputs,
                lambda column: Snapshot(self.tables, work).column(column).value,
                self.pool.threads,
                gpu.memory_limit,
            )
        except TensorwireError:  # Running it names the step too.
            return False

    def put_pipeline(self, name: str, document: Any) -> Plan:
        plan = Plan(document, self.limits)
        self.pipelines.put(name, document)
        return plan

    def pipeline(self, name: str) -> Plan:
        """The file is read every time, so that another worker's change shows at once."""
        text = self.pipelines.text(name)
        known = self._plans.get(name)
        if known is None or known[0] != text:
            if len(self._plans) >= _PLANS_KEPT:
                self._plans.clear()
            known = self._plans[name] = text, Plan(plan_in(name, text), self.limits)
        return known[1]

    def sweep(self) -> None:
        with suppress(OSError):  # A read-only data folder still serves.
            self.folder.sweep()
            self.tables.sweep()

    def info(self) -> dict[str, Any]:
        devices = ["cpu", self.gpu.device] if self.gpu else ["cpu"]
        return {"version": __version__, "devices": devices, "threads": self.pool.threads}

    def close(self) -> None:
        self.pool.close()
        if self.gpu:
            self.gpu.close()
