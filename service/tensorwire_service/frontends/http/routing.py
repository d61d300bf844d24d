"""Registers handlers as FastAPI operations, and wraps every request in what all of them need."""

import asyncio
import json
from collections.abc import Awaitable, Callable
from time import perf_counter
from typing import Any, TypeAlias

from fastapi import FastAPI, Request, Response
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Receive, Scope, Send

from tensorwire._core.errors import TensorwireError, error, shown

from ...ops._catalog import find_op
from ...resources.memory import Claim
from .access import HEALTH_PATHS, OPEN_PATHS
from .exchange import Disconnected, Exchange, Reply
from .logs import log_request, logger
from .metrics import GONE
from .problems import problem
from .worker import Worker

Handler: TypeAlias = Callable[[Exchange], Awaitable[Reply]]

_EXCHANGE = "tensorwire.exchange"
_UNCOUNTED = HEALTH_PATHS | {"/metrics"}


def json_reply(document: Any, status: int = 200) -> Reply:
    return Reply(status, "application/json", [json.dumps(document).encode()])


class _Replying(Response):
    def __init__(self, reply: Reply) -> None:
        self._reply = reply
        self.background = None

    async def __call__(self, scope: Scope, _receive: Receive, _send: Send) -> None:
        await scope[_EXCHANGE].reply(self._reply)


class Router:
    def __init__(self, app: FastAPI, worker: Worker) -> None:
        self._app = app
        self._fixed: dict[tuple[str, str], tuple[Handler, str]] = {}
        self._patterns: list[tuple[Any, str]] = []
        app.add_middleware(_Gate, worker=worker, fixed=self._fixed)
        app.add_exception_handler(HTTPException, self._unrouted)

    def add(
        self, method: str, path: str, handler: Handler, label: str = "other", **operation: Any
    ) -> None:
        """`operation` is the OpenAPI operation; without it the route is not listed."""

        async def endpoint(request: Request) -> Response:
            exchange: Exchange = request.scope[_EXCHANGE]
            exchange.label = label
            return _Replying(await handler(exchange))

        self._app.add_api_route(
            path,
            endpoint,
            methods=[method],
            response_class=Response,
            status_code=204 if method == "DELETE" else 200,
            include_in_schema=bool(operation),
            openapi_extra=operation | ({"security": []} if path in OPEN_PATHS else {}),
        )
        self._patterns.append((self._app.routes[-1], method))
        if "{" not in path:
            self._fixed[method, path] = handler, label

    async def _unrouted(self, request: Request, _: Exception) -> Response:
        exchange: Exchange = request.scope[_EXCHANGE]
        path = exchange.path
        methods = [method for route, method in self._patterns if route.path_regex.match(path)]
        allowed = ", ".join(methods or ["GET"] * (path in OPEN_PATHS))
        if not allowed:
            if path.startswith("/v1/ops/"):
                find_op(path.removeprefix("/v1/ops/"))
            raise error("not_found", f"there is no route {shown(path)}; /docs lists them")
        reply = problem(exchange, error("method_not_allowed", f"{shown(path)} takes {allowed}"))
        reply.headers.append((b"allow", allowed.encode()))
        return _Replying(reply)


class _Gate:
    """Access, errors, metrics and logs. A fixed path is found by one lookup, not by a scan."""

    def __init__(
        self, app: ASGIApp, worker: Worker, fixed: dict[tuple[str, str], tuple[Handler, str]]
    ) -> None:
        self._app = app
        self._worker = worker
        self._fixed = fixed

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        worker = self._worker
        exchange = Exchange(scope, receive, send, worker.watch, Claim(worker.admission.ledger))
        is_counted = exchange.path not in _UNCOUNTED
        worker.requests += is_counted
        worker.in_flight += is_counted
        try:
            failure = await self._attempt(exchange)
            if failure and not exchange.status:
                await exchange.reply(problem(exchange, failure))
            elif failure:  # Part of the reply has gone out, so only closing can tell the caller.
                exchange.code = failure.code
        finally:
            exchange.claim.shrink_to(0)
            worker.in_flight -= is_counted
            scope.pop(_EXCHANGE, None)
            if is_counted:
                seconds = perf_counter() - exchange.started
                worker.metrics.count(exchange, seconds)
                if worker.settings.access_log:
                    log_request(exchange, seconds)

    async def _attempt(self, exchange: Exchange) -> TensorwireError | None:
        scope = exchange.scope
        handler, exchange.label = self._fixed.get((scope["method"], exchange.path), (None, "other"))
        try:
            self._worker.access.check(exchange)
            if handler:
                await exchange.reply(await handler(exchange))
            else:
                scope[_EXCHANGE] = exchange
                await self._app(scope, exchange.receive, exchange.send)
        except TensorwireError as failure:
            return error(failure.code, failure.detail)  # A copy, without the frames and their data.
        except Disconnected:
            exchange.status, exchange.code = 499, GONE
        except asyncio.CancelledError:  # How Ray Serve tells that the caller has gone.
            exchange.status, exchange.code = 499, GONE
            raise
        except MemoryError:
            return error("limit_exceeded", "the request does not fit in memory")
        except Exception:
            request_id = exchange.id.decode()
            logger.exception("the request failed", extra={"request_id": request_id})
            return error("internal", f"the server failed; its log has more under {request_id}")
        return None
