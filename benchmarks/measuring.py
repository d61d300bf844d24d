"""Times rivals in turn, so that a busy moment slows them all alike."""

import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from math import inf
from typing import Any

import numpy as np

from tensorwire import Ragged

THREADS = 2
US = "tensorwire"
_COMPARED_AT_ONCE = 1 << 14
# The system counts another thread's time only every few milliseconds.
_IDLE_SECONDS, _MOST_IDLE_CHECKS = 0.01, 200


@dataclass
class Case:
    name: str
    calls: dict[str, Callable[[], Any]]
    target: float | None = None
    # What must agree between rivals, where that is less than the whole result.
    essence: Callable[[Any], Any] = lambda result: result
    tolerance: float = 0
    family: str = ""


@dataclass
class Result:
    case: Case
    seconds: dict[str, float] = field(default_factory=dict)

    @property
    def fastest_peer(self) -> str:
        return min((name for name in self.seconds if name != US), key=self.seconds.__getitem__)

    @property
    def ratio(self) -> float:
        return self.seconds[self.fastest_peer] / self.seconds[US]


def _arrays(result: Any) -> list[np.ndarray]:
    if isinstance(result, Ragged):
        return [result.values]
    if isinstance(result, tuple | list):
        return [array for part in result for array in _arrays(part)]
    return [np.asarray(result)]


def _agree(got: np.ndarray, want: np.ndarray, tolerance: float) -> bool:
    """Whole arrays, and float16 above all, would take longer to compare than to race."""
    got, want = got.ravel(), want.ravel()
    for start in range(0, len(got), _COMPARED_AT_ONCE):
        x, y = (each[start : start + _COMPARED_AT_ONCE] for each in (got, want))
        if x.dtype == y.dtype and x.tobytes() == y.tobytes():
            continue
        if x.dtype.kind != "f":
            if not np.array_equal(x, y):
                return False
        elif not np.allclose(x.astype(float), y.astype(float), tolerance, tolerance, True):
            return False
    return True


def _check_agreement(case: Case) -> None:
    ours = _arrays(case.essence(case.calls[US]()))
    for name in case.calls.keys() - {US}:
        for got, want in zip(ours, _arrays(case.essence(case.calls[name]())), strict=True):
            if got.shape != want.shape or not _agree(got, want, case.tolerance):
                message = f"{case.name}: {name} disagrees"
                np.testing.assert_allclose(
                    got, want, case.tolerance, case.tolerance, err_msg=message
                )


def measure(case: Case, rounds: int, seconds_a_turn: float = 0.03, lead: float = inf) -> Result:
    """The median over rounds. In a turn, a rival runs once to warm up and then is timed.

    A peer drops out once another is `lead` times as fast.
    """
    _check_agreement(case)
    samples: dict[str, list[float]] = {name: [] for name in case.calls}
    racing = dict(case.calls)
    for _ in range(rounds):
        for name, call in racing.items():
            _wait_until_idle()
            first = _time(call)
            samples[name].append(first if first > 0.3 else _median_time(call, seconds_a_turn))
        limit = lead * min(max(samples[name]) for name in racing if name != US)
        racing = {n: call for n, call in racing.items() if n == US or min(samples[n]) <= limit}
    return Result(case, {name: statistics.median(times) for name, times in samples.items()})


def _wait_until_idle() -> None:
    """Most rivals' threads spin for a while after a call, which would take a core from the next."""
    for _ in range(_MOST_IDLE_CHECKS):
        before = time.process_time()
        time.sleep(_IDLE_SECONDS)
        if time.process_time() - before < _IDLE_SECONDS / 5:
            return


def _median_time(call: Callable[[], Any], seconds: float) -> float:
    ends, times = time.perf_counter() + seconds, [_time(call)]
    while time.perf_counter() < ends:
        times.append(_time(call))
    return statistics.median(times)


def _time(call: Callable[[], Any]) -> float:
    started = time.perf_counter()
    call()
    return time.perf_counter() - started
