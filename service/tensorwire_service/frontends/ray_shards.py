"""The shards as Ray actors. Ray places, calls and restarts them."""

import threading
import time
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import ray
from ray.serve.exceptions import RayServeException
from ray.util.placement_group import placement_group
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

from ..resources.context import ExecContext
from ..resources.limits import Limits
from ..runtime.settings import Settings

if TYPE_CHECKING:  # Proxies import this module too, and have no use for Numba.
    from ..engine.remote.messages import ScanRequest
    from ..engine.remote.shards.shard import ShardReply

_POLL_SECONDS = 0.1
_UPKEEP_SECONDS = 2
_NODE_ID_SHOWN = 8


class ShardActor:
    def __init__(self) -> None:
        from ..engine.remote.shards.shard import Shard
        from ..kernels.cpu import jit

        # The proxy listens, and a replica has already checked the settings against its address.
        settings = Settings(host="localhost")
        node = ray.get_runtime_context().get_node_id()[:_NODE_ID_SHOWN]
        limits = Limits(compute_timeout=settings.compute_timeout)
        self._shard = Shard(settings.data_dir, settings.threads, limits, node)
        jit.warm_up(threading.Event())
        threading.Thread(target=self._upkeep, daemon=True).start()

    def _upkeep(self) -> None:
        while True:
            time.sleep(_UPKEEP_SECONDS)
            self._shard.tables.forget_retired()

    def is_ready(self) -> bool:
        return True

    async def scan(self, request: "ScanRequest") -> "ShardReply":
        """Ray cancels a running call only if it is a coroutine."""
        return await self._shard.scan(request)


class ShardKeeper:
    """A deployment that owns the actors, so that they start and end with the application."""

    async def __init__(self, count: int) -> None:  # type: ignore[misc]
        group = placement_group([{"CPU": 1}] * count, strategy="SPREAD")
        # Without retries, a call to a restarting actor fails at once, and goes to another.
        actor = ray.remote(num_cpus=1, max_restarts=-1, max_task_retries=0)(ShardActor)
        places = (PlacementGroupSchedulingStrategy(group, number) for number in range(count))
        self._actors = [actor.options(scheduling_strategy=each).remote() for each in places]
        for each in self._actors:
            await each.is_ready.remote()

    def actors(self) -> list[Any]:
        return self._actors


class RayShards:
    """A replica's handles on the actors."""

    def __init__(self, keeper: Any, count: int) -> None:
        self.count = count
        self._keeper = keeper
        self._actors: list[Any] = []

    def find_again(self) -> None:
        self._actors = []

    def call(self, number: int, request: "ScanRequest", ctx: ExecContext) -> "Future[ShardReply]":
        reply: Future[ShardReply] = Future()
        try:
            actors = self._actors = self._actors or self._found(ctx)
        except (ray.exceptions.RayError, RayServeException) as cause:
            # The cause's traceback holds this frame, which would form a cycle through the future.
            reply.set_exception(ConnectionError(f"the shards cannot be found: {cause}"))
            return reply
        # While a new number of shards is rolled out, there may be fewer than this replica knows.
        call = actors[number % len(actors)].scan.remote(request)

        def pass_on(done: "Future[ShardReply]") -> None:
            with suppress(InvalidStateError):  # Nobody waits for it any longer.
                if cause := done.exception():
                    reply.set_exception(cause)
                else:
                    reply.set_result(done.result())

        call.future().add_done_callback(pass_on)
        reply.add_done_callback(lambda done: done.cancelled() and ray.cancel(call))
        return reply

    def _found(self, ctx: ExecContext) -> list[Any]:
        response = self._keeper.actors.remote()
        while True:
            with suppress(TimeoutError):
                return list(response.result(timeout_s=_POLL_SECONDS))
            ctx.deadline.check()
