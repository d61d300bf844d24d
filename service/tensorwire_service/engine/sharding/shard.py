"""One shard: scans the rows that it is asked to, straight from the shared data folder."""

import asyncio
from pathlib import Path
from time import perf_counter
from typing import NamedTuple

from tensorwire._core.dtypes import Tensor
from tensorwire._core.errors import TensorwireError

from ...kernels.drivers import answer_asks
from ...kernels.scanning import Locator
from ...ops._operands import as_tensor
from ...ops._screen import RowRange, resident
from ...resources.limits import Limits
from ...resources.pool import Pool
from ...resources.work import Work
from ...store.folder import Folder
from ...store.tables import TableStore
from ..scan_messages import Message, pack_results, unpack_asks


class Errand(NamedTuple):
    column: Locator
    rows: RowRange
    asks: Message


class Reply(NamedTuple):
    # The results, with positions in the whole column; or else an error's code and detail.
    found: Message | None
    error: tuple[str, str] | None
    node: str
    seconds: float


class Shard:
    def __init__(self, data_dir: Path, threads: int | None, limits: Limits, node: str) -> None:
        self.tables = TableStore(Folder(data_dir))
        self._pool, self._limits, self._node = Pool(threads), limits, node
        # Scans run one at a time, since each uses all of the pool.
        self._queue = Pool(1)

    async def scan(self, errand: Errand) -> Reply:
        """If this is cancelled, the scan leaves the queue or stops."""
        work = Work(self._pool, self._limits)
        work.deadline.pause()
        try:
            return await asyncio.wrap_future(self._queue.submit(lambda: self._reply(errand, work)))
        finally:
            work.deadline.is_abandoned = True

    def _reply(self, errand: Errand, work: Work) -> Reply:
        started, found, failure = perf_counter(), None, None
        work.deadline.resume()
        try:
            found = self._found(errand, work)
        except TensorwireError as cause:
            failure = cause.code, cause.detail
        return Reply(found, failure, self._node, perf_counter() - started)

    def _found(self, errand: Errand, work: Work) -> Message:
        column = self.tables.located(errand.column, work)
        table, first = errand.rows.of(column.value), errand.rows.start

        def read(locator: Locator) -> Tensor:
            return as_tensor(self.tables.located(locator, work).value)

        asks = unpack_asks(errand.asks, range(first, first + len(table)), read)
        answers = answer_asks(work, table, resident(column, errand.rows), asks)
        return pack_results([each._replace(positions=each.positions + first) for each in answers])

    def close(self) -> None:
        self.tables.close()
        self._queue.close()
        self._pool.close()
