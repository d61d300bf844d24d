"""One shard: scans the rows that it is asked to, straight from the shared data folder."""

import asyncio
from pathlib import Path
from time import perf_counter
from typing import NamedTuple

from tensorwire._core.dtypes import Tensor
from tensorwire._core.errors import TensorwireError

from ....ops.framework.quantized import numbers_of, search_column
from ....resources.context import ExecContext
from ....resources.limits import Limits
from ....resources.pool import Pool
from ....search.params import Locator
from ....search.planner import search_together
from ....store.fs.folder import DataFolder
from ....store.tables import TableStore
from ..messages import Message, ScanRequest, pack_results, unpack_searches


class ShardReply(NamedTuple):
    """The GPU worker sends the same `Message`, but in the envelope that its plans need."""

    # A reply has results, with positions in the whole column, or an error's code and detail.
    results: Message | None
    error: tuple[str, str] | None
    node: str
    seconds: float


class Shard:
    def __init__(self, data_dir: Path, threads: int | None, limits: Limits, node: str) -> None:
        self.tables = TableStore(DataFolder(data_dir))
        self._pool, self._limits, self._node = Pool(threads), limits, node
        # Scans run one at a time, since each uses all of the pool.
        self._queue = Pool(1)

    async def scan(self, request: ScanRequest) -> ShardReply:
        """If this is cancelled, the scan leaves the queue or stops."""
        ctx = ExecContext(self._pool, self._limits)
        ctx.deadline.pause()
        try:
            return await asyncio.wrap_future(self._queue.submit(lambda: self._reply(request, ctx)))
        finally:
            ctx.deadline.is_abandoned = True

    def _reply(self, request: ScanRequest, ctx: ExecContext) -> ShardReply:
        started, results, failure = perf_counter(), None, None
        ctx.deadline.resume()
        try:
            results = self._search(request, ctx)
        except TensorwireError as cause:
            failure = cause.code, cause.detail
        return ShardReply(results, failure, self._node, perf_counter() - started)

    def _search(self, request: ScanRequest, ctx: ExecContext) -> Message:
        column = self.tables.located(request.column, ctx)
        table, first = request.rows.of(column.value), request.rows.start

        def read(locator: Locator) -> Tensor:
            return numbers_of(self.tables.located(locator, ctx).value)

        searches = unpack_searches(request, len(table), read)
        results = search_together(ctx, table, search_column(column, request.rows), searches)
        return pack_results([each._replace(positions=each.positions + first) for each in results])

    def close(self) -> None:
        self.tables.close()
        self._queue.close()
        self._pool.close()
