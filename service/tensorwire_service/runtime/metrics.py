"""Prometheus metrics. Each worker counts in a mapped file of its own, and any one adds them up."""

import mmap
import os
from bisect import bisect_left
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily

from tensorwire._core.dtypes import Tensor
from tensorwire._core.errors import CODES

from ..engine.remote.gpu.worker import FALLBACKS, GpuWorker
from ..ops.catalog import OPS
from .request_context import GONE, PHASES, RequestContext
from .table_metrics import MOST_LABELS, OTHERS, TableMetrics

GAUGES = {
    "requests_in_flight": "Requests being received, computed or answered.",
    "queue_depth": "Requests waiting for a thread, memory, a scan, an index or a kernel.",
    "memory_bytes": "Memory that requests, and indexes that cannot be saved, have claimed.",
    "memory_limit_bytes": "Memory that requests may claim.",
    "index_bytes": "Indexes in use. Workers share a saved one, and each counts it.",
    "ready_workers": "Workers whose kernels are compiled.",
}

_LABELS = [*OPS, "run", "pipeline", "explain", "tables", "pipelines", "other"]
_STATUSES = {"": 200, GONE: 499} | {code: status for code, (status, _) in CODES.items() if status}
_TIMERS = (*PHASES, "total")
_BOUNDS = [step * 10.0**power for power in range(-5, 2) for step in (1, 2.5, 5)]

# Each label has a row: outcomes, bytes in and out, then each timer's buckets, +Inf and sum.
_OUTCOME = {code: column for column, code in enumerate(_STATUSES)}
_BYTES = len(_OUTCOME)
_FIRST_TIMER, _TIMER_WIDTH = _BYTES + 2, len(_BOUNDS) + 2
_ROW_WIDTH = _FIRST_TIMER + len(_TIMERS) * _TIMER_WIDTH
_ROW = {label: len(GAUGES) + row * _ROW_WIDTH for row, label in enumerate(_LABELS)}
# The scans' buckets, +Inf and sum follow the rows.
_SCAN_BOUNDS = [2**power for power in range(9)]
_SCANS = len(GAUGES) + len(_LABELS) * _ROW_WIDTH
_PIPELINES = _SCANS + len(_SCAN_BOUNDS) + 2
# Then each pipeline that the worker has run has its calls, errors and seconds, and its name.
_COUNTS, _NAME_BYTES = 3, 64
_PIPELINE_WIDTH = _COUNTS + _NAME_BYTES // 8
_CELLS = _PIPELINES + (MOST_LABELS + 1) * _PIPELINE_WIDTH


class Metrics:
    def __init__(self, shared_folder: Path | None) -> None:
        self._folder = shared_folder
        self.gpu: GpuWorker | None = None
        self.tables: TableMetrics | None = None
        self._pipeline_rows: dict[str, int] = {}
        if shared_folder is None:
            self._cells = memoryview(bytearray(8 * _CELLS)).cast("d")
            return
        path = shared_folder / f"{os.getpid()}.{os.urandom(4).hex()}"
        path.write_bytes(bytes(8 * _CELLS))
        with path.open("r+b") as file:
            self._cells = memoryview(mmap.mmap(file.fileno(), 0)).cast("d")
        path.rename(f"{path}.counts")

    def count(self, request: RequestContext, seconds: float) -> None:
        cells, row = self._cells, _ROW[request.label]
        cells[row + _OUTCOME[request.outcome]] += 1
        cells[row + _BYTES] += request.bytes_in
        cells[row + _BYTES + 1] += request.bytes_out
        durations = (*request.seconds, seconds) if request.device else (seconds,)
        timer = row + _ROW_WIDTH - _TIMER_WIDTH * len(durations)
        for duration in durations:
            cells[timer + bisect_left(_BOUNDS, duration)] += 1
            timer += _TIMER_WIDTH
            cells[timer - 1] += duration
        if request.pipeline:
            row = self._pipeline_rows.get(request.pipeline) or self._new_row(request.pipeline)
            cells[row] += 1
            cells[row + 1] += bool(request.outcome)
            cells[row + 2] += seconds

    def _new_row(self, pipeline: str) -> int:
        rows = self._pipeline_rows
        name = pipeline if len(rows) < MOST_LABELS else OTHERS
        row = rows.setdefault(name, _PIPELINES + len(rows) * _PIPELINE_WIDTH)
        start = 8 * (row + _COUNTS)
        self._cells.cast("B")[start : start + len(name)] = name.encode()
        return row

    def count_scan(self, queries: int) -> None:
        self._cells[_SCANS + bisect_left(_SCAN_BOUNDS, queries)] += 1
        self._cells[_PIPELINES - 1] += queries

    def set_gauges(self, values: Mapping[str, float]) -> None:
        for cell, name in enumerate(GAUGES):
            self._cells[cell] = values[name]

    def _of_each_worker(self) -> Tensor:
        if self._folder is None:
            return np.array([self._cells])
        workers = []
        for path in self._folder.glob("*.counts"):
            workers.append(cells := np.fromfile(path))
            # A dead worker's counters still count, but its gauges do not.
            cells[: len(GAUGES)] *= _is_alive(int(path.name.partition(".")[0]))
        return np.reshape(workers, (-1, _CELLS))

    def gauge(self, name: str) -> float:
        return float(self._of_each_worker()[:, list(GAUGES).index(name)].sum())

    def render(self) -> bytes:
        registry: Any = self
        return generate_latest(registry)

    def collect(self) -> Iterator[Any]:
        workers = self._of_each_worker()
        totals = workers[:, :_PIPELINES].sum(axis=0)
        for (name, meaning), value in zip(GAUGES.items(), totals, strict=False):
            yield GaugeMetricFamily(f"tensorwire_{name}", meaning, value)
        requests = CounterMetricFamily("tensorwire_requests", "Requests.", labels=["op", "status"])
        errors = CounterMetricFamily("tensorwire_errors", "Failed requests.", labels=["op", "code"])
        sizes = CounterMetricFamily("tensorwire_bytes", "Body bytes.", labels=["op", "direction"])
        timers = HistogramMetricFamily("tensorwire_phase_seconds", "Time.", labels=["op", "phase"])
        rows = totals[len(GAUGES) : _SCANS].reshape(-1, _ROW_WIDTH)
        for label, row in zip(_LABELS, rows, strict=True):
            outcomes = {code: row[column] for code, column in _OUTCOME.items() if row[column]}
            for status in sorted({_STATUSES[code] for code in outcomes}):
                total = sum(n for code, n in outcomes.items() if _STATUSES[code] == status)
                requests.add_metric([label, str(status)], total)
            for code in filter(None, outcomes):
                errors.add_metric([label, code], outcomes[code])
            if outcomes:
                sizes.add_metric([label, "in"], row[_BYTES])
                sizes.add_metric([label, "out"], row[_BYTES + 1])
            for phase, cells in zip(
                _TIMERS, row[_FIRST_TIMER:].reshape(len(_TIMERS), -1), strict=True
            ):
                if cells.any():
                    timers.add_metric([label, phase], *_histogram(_BOUNDS, cells))
        scans = HistogramMetricFamily(
            "tensorwire_scan_queries", "Queries in one pass over a table.", labels=[]
        )
        scans.add_metric([], *_histogram(_SCAN_BOUNDS, totals[_SCANS:]))
        yield from (requests, errors, sizes, timers, scans)
        yield from _pipeline_families(workers[:, _PIPELINES:].reshape(-1, _PIPELINE_WIDTH))
        if self.tables:
            yield from self.tables.collect()
        if self.gpu:
            yield from _gpu_families(self.gpu)


def _histogram(bounds: Sequence[float], cells: Tensor) -> tuple[list[tuple[str, float]], float]:
    """Give cumulative buckets and the sum. `cells` has each bound's count, +Inf's, and the sum."""
    names = [*(f"{bound:g}" for bound in bounds), "+Inf"]
    return list(zip(names, cells[:-1].cumsum(), strict=True)), cells[-1]


def _pipeline_families(rows: Tensor) -> Iterator[Any]:
    totals: dict[str, Tensor] = {}
    for row in rows[rows[:, 0] > 0]:
        name = row[_COUNTS:].tobytes().rstrip(b"\0").decode()
        totals[name] = totals.get(name, 0) + row[:_COUNTS]
    meanings = {"calls": "Calls.", "errors": "Those that failed.", "seconds": "Their whole time."}
    for column, (name, meaning) in enumerate(meanings.items()):
        family = CounterMetricFamily(f"tensorwire_pipeline_{name}", meaning, labels=["pipeline"])
        for pipeline, counts in totals.items():
            family.add_metric([pipeline], counts[column])
        yield family


def _gpu_families(gpu: GpuWorker) -> Iterator[Any]:
    name = "tensorwire_gpu"
    yield GaugeMetricFamily(f"{name}_up", "Whether the GPU worker takes plans.", gpu.is_up)
    yield GaugeMetricFamily(f"{name}_memory_bytes", "Device memory held by tables.", gpu.memory)
    yield GaugeMetricFamily(f"{name}_memory_limit_bytes", "Its limit.", gpu.memory_limit)
    yield CounterMetricFamily(f"{name}_requests", "Plans answered by the GPU.", gpu.requests)
    yield CounterMetricFamily(f"{name}_restarts", "Restarts of the GPU worker.", gpu.restarts)
    fallbacks = CounterMetricFamily(
        f"{name}_fallbacks", "Plans left to the CPU.", labels=["reason"]
    )
    for reason in FALLBACKS:
        fallbacks.add_metric([reason], gpu.fallbacks[reason])
    sizes = CounterMetricFamily(f"{name}_bytes", "Copies to and from it.", labels=["direction"])
    for direction in ("in", "out"):
        sizes.add_metric([direction], gpu.transferred[direction])
    yield from (fallbacks, sizes)


def _is_alive(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except OSError:
        return False
    return True
