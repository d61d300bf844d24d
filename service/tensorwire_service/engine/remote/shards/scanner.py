"""A replica's side of the shards: hands each its rows, and merges what they find."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from math import inf
from time import monotonic
from typing import Any, NamedTuple, Protocol

from tensorwire._core.dtypes import Tensor
from tensorwire._core.errors import error

from ....ops.framework.quantized import RowRange, ranges_of
from ....resources.context import ExecContext
from ....resources.tuning import TUNING
from ....search.merge import merge
from ....search.params import Locator, SearchParams
from ....search.planner import RemoteResults
from ....search.tasks import SearchTask
from ..messages import Message, ScanRequest, pack_scan, unpack_results
from .shard import ShardReply

# A shard that has failed is asked last for this long, since each failure takes time.
_SUSPECT_SECONDS = 5
_POLL_SECONDS = 0.1

logger = logging.getLogger("tensorwire")


class Shards(Protocol):
    """Whatever places, calls and restarts the shards' processes."""

    count: int

    def call(self, number: int, request: ScanRequest, ctx: ExecContext) -> Future[ShardReply]:
        """The future fails if that shard is lost. Cancelling it stops the scan."""

    def find_again(self) -> None:
        """Looks up the shards again. If all are lost, a new deployment may have replaced them."""


class _Attempt(NamedTuple):
    request: ScanRequest
    shard: int
    started: float


class ShardedScanner:
    def __init__(self, shards: Shards) -> None:
        self._shards = shards
        self._failed_at = [-inf] * shards.count
        # A shard that was overdue is sent an empty scan, and is asked last until it answers that.
        self._probes: dict[int, Future[ShardReply]] = {}

    def takes(self, task: SearchTask) -> bool:
        """Even a narrow search goes to the shards, since its rows may be in their memory alone."""
        return task.table.size >= TUNING.min_sharded_entries

    def takes_formulas(self, rows: int, width: int) -> bool:
        return False

    def scan(
        self, ctx: ExecContext, column: Locator, table: Tensor, searches: Sequence[SearchParams]
    ) -> RemoteResults:
        spans, requests = {}, {}
        for number, rows in enumerate(ranges_of(column.first_rows, self._shards.count)):
            if span := range(len(table))[rows.start : rows.stop]:
                spans[rows], requests[number] = span, pack_scan(column, rows, table, searches)
        replies = self._replies(ctx, requests)
        by_range, report = [], []
        for rows, span in spans.items():
            shard, reply = replies[rows]
            assert reply.results
            by_range.append(unpack_results(reply.results))
            where = {"shard": shard, "node": reply.node, "rows": [span.start, span.stop]}
            report.append(where | {"ms": round(1000 * reply.seconds, 4)})
        by_search: Any = zip(searches, zip(*by_range, strict=True), strict=True)
        return [merge(ctx, params, found) for params, found in by_search], {"shards": report}

    def _is_suspect(self, shard: int) -> bool:
        is_silent = shard in self._probes and not self._probes[shard].done()
        return is_silent or self._failed_at[shard] > monotonic() - _SUSPECT_SECONDS

    def _shards_to_ask(self, own: int) -> Iterator[int]:
        """The shards to ask for these rows. Their own shard has them in its memory."""
        count = self._shards.count
        yield from sorted(((own + step) % count for step in range(count)), key=self._is_suspect)
        self._shards.find_again()
        yield own

    def _replies(
        self, ctx: ExecContext, requests: Mapping[int, ScanRequest]
    ) -> dict[RowRange, tuple[int, ShardReply]]:
        """The first answer for each range. An overdue call may only be slow, so it goes on."""
        candidates = {request.rows: self._shards_to_ask(own) for own, request in requests.items()}
        running: dict[Future[ShardReply], _Attempt] = {}
        replies: dict[RowRange, tuple[int, ShardReply]] = {}
        patience = 0.0

        def ask_next(request: ScanRequest) -> None:
            if (shard := next(candidates[request.rows], None)) is not None:
                future = self._shards.call(shard, request, ctx)
                running[future] = _Attempt(request, shard, monotonic())

        def calls_for(request: ScanRequest) -> list[Future[ShardReply]]:
            return [future for future, each in running.items() if each.request is request]

        try:
            for request in requests.values():
                ask_next(request)
            while running:
                ctx.deadline.check()
                for future in wait(running, _POLL_SECONDS, FIRST_COMPLETED).done:
                    if future not in running:  # Another shard has just answered for its rows.
                        continue
                    request, shard, started = running.pop(future)
                    if refusal := self._refusal(shard, future):
                        ask_next(request)
                        if not calls_for(request):
                            raise error(*refusal)
                        continue
                    replies[request.rows] = shard, future.result()
                    # The ranges are equal, so this tells a node that hangs from a busy cluster.
                    scaled = TUNING.shard_overdue_factor * (monotonic() - started)
                    patience = max(patience, TUNING.shard_overdue_seconds, scaled)
                    for other in calls_for(request):
                        other.cancel()
                        del running[other]
                for future, attempt in [*running.items()]:
                    if replies and monotonic() - attempt.started > patience:
                        running[future] = attempt._replace(started=inf)  # It is overdue only once.
                        self._probe(ctx, attempt)
                        ask_next(attempt.request)
        finally:
            for future in running:
                future.cancel()
        return replies

    def _probe(self, ctx: ExecContext, overdue: _Attempt) -> None:
        request, shard, _ = overdue
        logger.warning("shard %d is overdue, so its rows go to another", shard)
        if not self._is_suspect(shard):
            empty = request._replace(searches=Message([], {}))
            self._probes[shard] = self._shards.call(shard, empty, ctx)

    def _refusal(self, shard: int, future: Future[ShardReply]) -> tuple[str, str] | None:
        """The code and detail of an error that another shard might not have. Others are raised."""
        if cause := future.exception():
            logger.warning("shard %d is lost, so its rows go to another: %s", shard, cause)
            self._failed_at[shard] = monotonic()
            return "not_ready", "no shard can scan some of the table's rows; retry"
        refusal = future.result().error
        if refusal and refusal[0] not in ("not_ready", "overloaded"):
            raise error(*refusal)
        return refusal
