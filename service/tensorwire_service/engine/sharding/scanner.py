"""A replica's side of the shards: hands each its rows, and merges what they find."""

import logging
from collections.abc import Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from itertools import pairwise
from math import inf
from time import monotonic
from typing import Any, NamedTuple, Protocol

from tensorwire._core.dtypes import Tensor
from tensorwire._core.errors import TensorwireError, error

from ...kernels.drivers import merged
from ...kernels.scanning import Ask, Locator, Scanned
from ...ops._screen import RowRange
from ...resources.work import Work
from ..scan_messages import pack_asks, unpack_found
from .shard import Errand, Reply

# A column with fewer entries is scanned here in less time than a call to the shards takes.
SHARDED_ENTRIES = 1 << 25
# A shard that has failed is asked last for this long, since each failure takes time.
_SHUNNED_SECONDS = 5
_POLL_SECONDS = 0.1

logger = logging.getLogger("tensorwire")


class Shards(Protocol):
    """Whatever places, calls and restarts the shards' processes."""

    count: int

    def call(self, number: int, errand: Errand, work: Work) -> Future[Reply]:
        """The future fails if that shard is lost."""

    def find_again(self) -> None:
        """All are lost. They may have been replaced, as by a new deployment."""


class _Attempt(NamedTuple):
    errand: Errand
    shard: int
    # Those to try if this one fails.
    others: Iterator[int]


def ranges_of(first_rows: int, count: int) -> list[RowRange]:
    """They stay put as rows come and go, so that each shard's index can follow the changes."""
    starts = [first_rows * number // count for number in range(count)]
    return [RowRange(*pair) for pair in pairwise([*starts, None])]  # type: ignore[arg-type]


class ShardedScanner:
    def __init__(self, shards: Shards) -> None:
        self._shards = shards
        self._failed_at = [-inf] * shards.count

    def takes(self, table: Tensor, k: int) -> bool:
        return table.size >= SHARDED_ENTRIES

    def scan(self, work: Work, column: Locator, table: Tensor, asks: Sequence[Ask]) -> Scanned:
        spans, running = {}, {}
        for number, rows in enumerate(ranges_of(column.first_rows, self._shards.count)):
            if span := range(len(table))[rows.start : rows.stop]:
                spans[rows] = span
                errand, order = Errand(column, rows, pack_asks(asks, span)), self._in_turn(number)
                attempt = _Attempt(errand, next(order), order)
                running[self._shards.call(attempt.shard, errand, work)] = attempt
        replies = self._replies(work, running)
        by_range, report = [], []
        for rows, span in spans.items():
            shard, reply = replies[rows]
            assert reply.found
            by_range.append(unpack_found(reply.found))
            where = {"shard": shard, "node": reply.node, "rows": [span.start, span.stop]}
            report.append(where | {"ms": round(1000 * reply.seconds, 4)})
        each_ask: Any = zip(asks, zip(*by_range, strict=True), strict=True)
        return Scanned([merged(work, ask, found) for ask, found in each_ask], {"shards": report})

    def _in_turn(self, own: int) -> Iterator[int]:
        """The shards to ask for these rows. Their own has them in its memory."""
        count, recently = self._shards.count, monotonic() - _SHUNNED_SECONDS
        numbers = [(own + step) % count for step in range(count)]
        yield from sorted(numbers, key=lambda number: self._failed_at[number] > recently)
        self._shards.find_again()
        yield own

    def _replies(
        self, work: Work, running: dict[Future[Reply], _Attempt]
    ) -> dict[RowRange, tuple[int, Reply]]:
        replies = {}
        try:
            while running:
                work.deadline.check()
                for future in wait(running, _POLL_SECONDS, FIRST_COMPLETED).done:
                    errand, shard, others = running.pop(future)
                    if (failure := self._failure(shard, future)) is None:
                        replies[errand.rows] = shard, future.result()
                    elif (following := next(others, None)) is None:
                        raise failure
                    else:
                        retry = _Attempt(errand, following, others)
                        running[self._shards.call(following, errand, work)] = retry
        finally:
            for future in running:
                future.cancel()
        return replies

    def _failure(self, shard: int, future: Future[Reply]) -> TensorwireError | None:
        """One that another shard might not have. Any other is raised."""
        if cause := future.exception():
            logger.warning("shard %d is lost, so its rows go to another: %s", shard, cause)
            self._failed_at[shard] = monotonic()
            return error("not_ready", "no shard can scan some of the table's rows; retry")
        if (refusal := future.result().error) is None:
            return None
        if refusal[0] not in ("not_ready", "overloaded"):
            raise error(*refusal)
        return error(*refusal)
