"""Middleware for Ray Serve's proxies, which tells a caller whether a request may be sent again."""

import json
import re
from http import HTTPStatus

from starlette.middleware import Middleware
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from .http.declared import ROUTES

# These match the end of a path, since the application's prefix comes first.
_WRITES = [
    (route.method, re.compile(re.sub(r"{\w+}", "[^/]+", route.path) + "$"))
    for route in ROUTES
    if route.writes
]
# Serve's refusal starts with this when no replica has received the request.
_QUEUE_IS_FULL = b"Request dropped due to backpressure"


class _AnswerForServe:
    """Rewrites Serve's refusals, which look like any proxy's, and replies when a replica dies."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        is_answered, is_whole = False, not _has_body(scope)
        held: Message | None = None

        async def watch() -> Message:
            nonlocal is_whole
            message = await receive()
            is_whole |= message["type"] == "http.request" and not message.get("more_body")
            return message

        async def forward(message: Message) -> None:
            nonlocal is_answered, held
            is_answered = True
            if message.get("status") in (429, 503):  # Only its body tells whose refusal it is.
                held = message
                return
            start, held = held, None
            if start and message.get("body", b"").startswith(_QUEUE_IS_FULL):
                detail = "the queue is at max_queued_requests; retry shortly"
                await _problem(scope, 429, "overloaded", detail)(scope, receive, send)
                return
            if start:
                await send(start)
            await send(message)

        await self._app(scope, watch, forward)
        if is_answered:
            return None
        detail = "the replica ended before it replied"
        if is_whole and _is_write(scope):
            reply = _problem(scope, 502, "internal", detail)
        else:
            reply = _problem(scope, 503, "not_ready", f"{detail}; retry")
        return await reply(scope, receive, send)


def _has_body(scope: Scope) -> bool:
    headers = dict(scope["headers"])
    return b"transfer-encoding" in headers or int(headers.get(b"content-length", 0)) > 0


def _is_write(scope: Scope) -> bool:
    return any(method == scope["method"] and path.search(scope["path"]) for method, path in _WRITES)


def _problem(scope: Scope, status: int, code: str, detail: str) -> Response:
    fields = {"type": "about:blank", "title": HTTPStatus(status).phrase, "status": status}
    body, kind = fields | {"code": code, "detail": detail}, "problem+json"
    if scope["path"].startswith("/v2/"):
        body, kind = {"error": detail}, "json"
    headers = {} if code == "internal" else {"retry-after": "1"}
    return Response(json.dumps(body), status, headers, f"application/{kind}")


def proxy_middleware() -> list[Middleware]:
    """RAY_SERVE_HTTP_PROXY_CALLBACK_IMPORT_PATH should name this function."""
    return [Middleware(_AnswerForServe)]
