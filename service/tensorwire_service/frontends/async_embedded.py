"""`Embedded`, for a program that awaits."""

import asyncio
from collections.abc import Callable, Coroutine, Mapping
from concurrent.futures import Executor, ThreadPoolExecutor
from functools import partial, wraps
from os import PathLike
from typing import Any, ParamSpec, Self, TypeVar

from tensorwire._async_tables import AsyncTables
from tensorwire._core.arguments import bundled
from tensorwire._generated.async_ops import Ops

from .embedded import Embedded

P = ParamSpec("P")
T = TypeVar("T")


def _awaitable(method: Callable[P, T], threads: Executor) -> Callable[P, Coroutine[Any, Any, T]]:
    @wraps(method)
    async def on_a_thread(*arguments: P.args, **keywords: P.kwargs) -> T:
        call = partial(method, *arguments, **keywords)
        return await asyncio.get_running_loop().run_in_executor(threads, call)

    return on_a_thread


class AsyncEmbedded(Ops):
    """Has the methods of `tensorwire.AsyncClient`, and runs each as `Embedded` does, off the loop.

    A call that is cancelled after it has begun still runs to its end.

    Args:
        data_dir: Where tables and pipelines are kept. By default, the user's data folder.
        threads: The most threads that one call uses. By default, the CPUs available.
    """

    def __init__(
        self, data_dir: str | PathLike[str] | None = None, threads: int | None = None
    ) -> None:
        self._embedded = Embedded(data_dir, threads)
        # In the loop's own executor, long calls would delay the application's DNS look-ups.
        self._threads = ThreadPoolExecutor(thread_name_prefix="tensorwire-embedded")
        self._run_op = _awaitable(self._embedded._run_op, self._threads)
        self.run = _awaitable(self._embedded.run, self._threads)
        self.explain = _awaitable(self._embedded.explain, self._threads)
        self.info = _awaitable(self._embedded.info, self._threads)
        self.tables = AsyncTables(_awaitable(self._embedded.tables._send, self._threads))
        self.pipelines = AsyncEmbeddedPipelines(self._embedded, self._threads)

    def __repr__(self) -> str:
        return f"Async{self._embedded!r}"

    async def aclose(self) -> None:
        """Waits for the calls under way."""
        await asyncio.to_thread(self._close)

    def _close(self) -> None:
        self._threads.shutdown()
        self._embedded.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    async def _call(
        self, op: str, inputs: Mapping[str, Any], attributes: Mapping[str, Any], bundle: Any = None
    ) -> Any:
        return bundled(await self._run_op(op, inputs, attributes), bundle)


class AsyncEmbeddedPipelines:
    """As `AsyncClient.pipelines`."""

    def __init__(self, embedded: Embedded, threads: Executor) -> None:
        self.put = _awaitable(embedded.pipelines.put, threads)
        self.get = _awaitable(embedded.pipelines.get, threads)
        self.delete = _awaitable(embedded.pipelines.delete, threads)
        self.list = _awaitable(embedded.pipelines.list, threads)
