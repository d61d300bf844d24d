"""Keeps several worker processes running, and ends them with their parent."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable
from socket import socket
from time import monotonic

from uvicorn.config import STARTUP_FAILURE, Config
from uvicorn.supervisors.multiprocess import Multiprocess, Process

from ..http.logs import logger

# A worker has this long to clean up, after the time that its requests are given.
_SECONDS_TO_EXIT = 5


class Supervisor(Multiprocess):
    """Pings workers without blocking. uvicorn's supervisor notices nothing while it awaits one."""

    def __init__(self, config: Config, sockets: list[socket]) -> None:
        super().__init__(config, sockets)
        self._asked_at: dict[Process, float] = {}

    def keep_subprocess_alive(self) -> None:
        for place, worker in enumerate(self.processes):
            if self.should_exit.is_set():
                return
            if worker.process.is_alive() and self._answers(worker):
                continue
            self._asked_at.pop(worker, None)
            worker.kill()
            worker.join()
            if worker.exitcode == STARTUP_FAILURE:  # A replacement would fail too.
                logger.error("worker %s could not start, so the server stops", worker.pid)
                self.should_exit.set()
            else:
                logger.warning("worker %s ended with %s", worker.pid, worker.exitcode)
                self.processes[place] = Process(self.config, self.sockets)
                self.processes[place].start()

    def _answers(self, worker: Process) -> bool:
        """Say whether the worker has answered a ping lately, without waiting."""
        while worker.parent_conn.poll():
            worker.parent_conn.recv()
            self._asked_at.pop(worker, None)
        if worker not in self._asked_at:
            worker.parent_conn.send(b"ping")
            self._asked_at[worker] = monotonic()
        return monotonic() - self._asked_at[worker] < self.config.timeout_worker_healthcheck

    def join_all(self) -> None:
        allowed = self.config.timeout_lame_duck + (self.config.timeout_graceful_shutdown or 0)
        deadline = monotonic() + allowed + _SECONDS_TO_EXIT
        for worker in self.processes:
            worker.process.join(max(deadline - monotonic(), 0))
            worker.process.kill()  # A hung or stopped worker never acts on SIGTERM.
            worker.join()


def end_with_parent(clean_up: Callable[[], None]) -> None:
    """Make this worker drain once its supervisor has gone, so that the port comes free."""

    def watch() -> None:
        parent = multiprocessing.parent_process()
        assert parent
        parent.join()
        os.kill(os.getpid(), signal.SIGTERM)
        clean_up()

    threading.Thread(target=watch, name="tensorwire-parent", daemon=True).start()
