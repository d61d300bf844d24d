"""Ends waits for a body that is silent, or too slow."""

import asyncio
from collections.abc import Awaitable
from time import monotonic
from typing import Any, TypeVar

from tensorwire._core.errors import error

from ...runtime.runtime import Runtime

T = TypeVar("T")

SILENCE_WHILE_DRAINING = 2.0
SWEEP_SECONDS = 0.1


class StallWatch:
    """One sweep for all requests is cheaper than a timer for each wait."""

    def __init__(self, runtime: Runtime) -> None:
        self._lifecycle = runtime.lifecycle
        self.timeout = self._longest_silence = runtime.settings.upload_timeout
        self.min_rate = runtime.settings.min_upload_rate
        # This maps each waiting task to when it began, and how many seconds it may wait.
        self._waits: dict[Any, tuple[float, float]] = {}
        self._stalled: set[Any] = set()

    async def keep_sweeping(self) -> None:
        while True:
            if self._lifecycle.is_draining:
                self._longest_silence = min(self.timeout, SILENCE_WHILE_DRAINING)
            now = monotonic()
            for task, (since, patience) in self._waits.items():
                is_over = now - since > min(patience, self._longest_silence)
                if is_over and task not in self._stalled:
                    self._stalled.add(task)
                    task.cancel()
            await asyncio.sleep(SWEEP_SECONDS)

    async def watched(self, peer: Awaitable[T], patience: float) -> T:
        """Wait for at most `patience` seconds, and never for more than the time-out."""
        task: Any = asyncio.current_task()
        self._waits[task] = monotonic(), patience
        try:
            return await peer
        except asyncio.CancelledError:
            if task in self._stalled and not task.uncancel():
                raise error("upload_stalled", self._reason(patience)) from None
            raise
        finally:
            del self._waits[task]
            self._stalled.discard(task)

    def patience_after(self, patience: float, waited: float, nbytes: int) -> float:
        """Waiting uses patience up, and received bytes earn it back, up to the time-out."""
        earned = nbytes / self.min_rate if self.min_rate else self.timeout
        return min(patience - waited + earned, self.timeout)

    def _reason(self, patience: float) -> str:
        timeout = f"upload_timeout, {self.timeout:g} s"
        if self._longest_silence < min(patience, self.timeout):
            return f"the body was silent for {self._longest_silence:g} s, and the server is ending"
        if patience >= self.timeout:
            return f"the body was silent for {timeout}"
        return f"the body fell {timeout}, behind min_upload_rate, {self.min_rate:,} bytes a second"
