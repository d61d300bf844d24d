"""Finds each request's handler, and wraps it in what every request needs.

FastAPI only describes the routes and runs a host's middleware. Its own router scans them in
order, which a tiny request would notice.
"""

import asyncio
import json
import re
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, NamedTuple, TypeAlias
from urllib.parse import quote

from fastapi import FastAPI, Request, Response
from starlette.routing import Route as PageRoute
from starlette.routing import compile_path
from starlette.types import ASGIApp, Receive, Scope, Send

from tensorwire._core.errors import TensorwireError, error, label, listed, shown

from ...ops.catalog import find_op
from ...runtime.request_context import GONE, CallerGone
from ...runtime.runtime import Runtime
from ...runtime.settings import Role
from . import declared
from .declared import Route
from .exchange import Exchange, Reply, path_in
from .logs import AccessLog, logger
from .origins import Origins
from .problems import problem
from .schema import for_method
from .stalls import StallWatch

Handler: TypeAlias = Callable[[Runtime, Exchange], Awaitable[Reply]]

_OPEN_PATHS = frozenset(route.path for route in declared.ROUTES if route.is_open)
_UNCOUNTED_PATHS = frozenset(route.path for route in declared.ROUTES if not route.is_counted)


def json_reply(document: Any, status: int = 200) -> Reply:
    return Reply(status, "application/json", [json.dumps(document).encode()])


class _Endpoint(NamedTuple):
    route: Route
    handler: Handler


class Application(FastAPI):
    """Skips FastAPI's own middleware, unless CORS or Ray has added some that must see requests."""

    routing: "Router"

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http" and len(self.user_middleware) == 1:
            await self.routing.serve(scope, receive, send)
        else:
            await super().__call__(scope, receive, send)


class Router:
    def __init__(self, app: Application, runtime: Runtime, watch: StallWatch) -> None:
        self._app, app.routing = app, self
        self._runtime = runtime
        self._watch = watch
        self._log = AccessLog()
        self._origins = Origins(runtime.settings, runtime.access.needs_key)
        # By path and then by method. A path that holds a name is matched by its pattern.
        self._endpoints: dict[str, dict[str, _Endpoint]] = {}
        self._patterns: dict[re.Pattern[str], dict[str, _Endpoint]] = {}
        app.add_middleware(_Gate, router=self)
        self._origins.allow_cors(app)  # CORS wraps the gate, so that a page can read its errors.
        pages = {page.path: page.endpoint for page in app.routes if isinstance(page, PageRoute)}
        for route in (declared.DOCS, declared.OPENAPI):
            self.add(route, partial(_page, pages[route.path]))

    def add(self, route: Route, handler: Handler, operation: dict[str, Any] | None = None) -> None:
        """`operation` is the OpenAPI operation; without it the route is not listed."""
        if "{" in route.path:
            by_method = self._patterns.setdefault(compile_path(route.path)[0], {})
        else:
            by_method = self._endpoints.setdefault(route.path, {})
        by_method[route.method] = _Endpoint(route, handler)
        if route.method == "GET" and route.is_open:  # Some load balancers probe with HEAD.
            by_method["HEAD"] = _Endpoint(route._replace(method="HEAD"), handler)

        described = for_method(route.method, operation) if operation else {}
        self._app.add_api_route(
            route.path,
            lambda: None,
            methods=[route.method],
            response_class=Response,
            status_code=204 if route.method == "DELETE" else 200,
            include_in_schema=bool(operation),
            openapi_extra=described | ({"security": []} if route.is_open else {}),
        )

    def _by_method(self, exchange: Exchange) -> dict[str, _Endpoint]:
        for pattern, by_method in self._patterns.items():
            if match := pattern.match(exchange.path):
                exchange.scope["path_params"] = match.groupdict()
                return by_method
        return {}

    async def _admit(self, exchange: Exchange, route: Route | None) -> None:
        """Checks the key, the query and the body. Without a route, it checks only the key."""
        if route:
            exchange.request.label = route.label
        access = self._runtime.access
        if access.needs_key and exchange.path not in _OPEN_PATHS:
            access.check(exchange.key, _least_role(route))
        if route and route.parameters is not None:
            _refuse_unread_query(exchange, route, route.parameters)
        if route and not route.reads_body and await _has_body(exchange):
            raise _unread("invalid_input", exchange, route, "takes no body")

    async def serve(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Answers one request, and records it in the metrics and the log."""
        runtime, path = self._runtime, path_in(scope)
        request = runtime.open(
            partial(_until_gone, receive), is_counted=path not in _UNCOUNTED_PATHS
        )
        exchange = Exchange(scope, path, receive, send, self._watch, request)
        try:
            failure = await self._attempt(exchange)
            if failure and not exchange.status:
                await exchange.reply(problem(exchange, failure))
            elif failure:  # Part of the reply has gone out, so only closing can tell the caller.
                request.outcome = failure.code
        finally:
            seconds = runtime.close(request)
            if request.is_counted and runtime.settings.access_log:
                self._log.add(exchange, seconds)

    async def _attempt(self, exchange: Exchange) -> TensorwireError | None:
        try:
            self._origins.check(exchange.path, exchange.header(b"host"), exchange.header(b"origin"))
            by_method = self._endpoints.get(exchange.path) or self._by_method(exchange)
            if endpoint := by_method.get(exchange.scope["method"]):
                await self._admit(exchange, endpoint.route)
                await exchange.reply(await endpoint.handler(self._runtime, exchange))
            else:
                await self._admit(exchange, None)
                await exchange.reply(_unrouted(exchange, ", ".join(by_method)))
        except TensorwireError as failure:
            return error(failure.code, failure.detail)  # A copy holds no frames or their data.
        except CallerGone:
            exchange.status, exchange.request.outcome = 499, GONE
        except asyncio.CancelledError:  # Ray Serve cancels when the caller has gone.
            exchange.status, exchange.request.outcome = 499, GONE
            raise
        except MemoryError:
            return error("limit_exceeded", "the request does not fit in memory")
        except Exception:
            request_id = exchange.id.decode()
            logger.exception("the request failed", extra={"request_id": request_id})
            return error("internal", f"the server failed; its log has more under {request_id}")
        return None


class _Gate:
    """The innermost middleware. It hands HTTP requests to the router."""

    def __init__(self, app: ASGIApp, router: Router) -> None:
        self._app = app
        self._router = router

    def __call__(self, scope: Scope, receive: Receive, send: Send) -> Awaitable[None]:
        if scope["type"] != "http":
            return self._app(scope, receive, send)
        return self._router.serve(scope, receive, send)


async def _page(render: Callable[..., Any], _: Runtime, exchange: Exchange) -> Reply:
    """One of the two pages that FastAPI makes."""
    response: Response = await render(Request(exchange.scope))
    return Reply(200, response.headers["content-type"], [response.body])


def _unrouted(exchange: Exchange, allowed: str) -> Reply:
    path = exchange.path
    if not allowed:
        if path.startswith("/v1/ops/"):
            find_op(path.removeprefix("/v1/ops/"))
        raise error("not_found", f"there is no route {shown(path)}; /docs lists them")
    reply = problem(exchange, error("method_not_allowed", f"{shown(path)} takes {allowed}"))
    reply.headers.append((b"allow", allowed.encode()))
    return reply


def _least_role(route: Route | None) -> Role:
    if route is declared.METRICS:
        return "metrics"
    return "admin" if route and route.writes else "api"


def _refuse_unread_query(exchange: Exchange, route: Route, known: tuple[str, ...]) -> None:
    seen = set()
    for name, _ in exchange.query:
        if name in seen:
            raise error("invalid_attribute", f"the parameter {name} is given twice")
        if name not in known:
            takes = f"takes only {listed(known)}" if known else "takes no parameter"
            raise _unread("invalid_attribute", exchange, route, f"{takes}, not {label(name)}")
        seen.add(name)


async def _has_body(exchange: Exchange) -> bool:
    """Some clients send every request in chunks, so only a first byte shows that it has a body."""
    if (length := exchange.content_length) is not None:
        return length > 0
    piece, more = b"", True
    while more and not piece:
        piece, more = await exchange.next_piece(is_paced=True)
    return bool(piece)


def _unread(code: str, exchange: Exchange, route: Route, reason: str) -> TensorwireError:
    advice = route.advice and f": {route.advice.format(name=quote(exchange.name[:80]))}"
    return error(code, f"{route.method} {shown(exchange.path)} {reason}{advice}")


async def _until_gone(receive: Receive) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass
