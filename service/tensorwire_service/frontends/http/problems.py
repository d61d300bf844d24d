"""Errors as RFC 9457 problem details, or as the Open Inference Protocol wants them."""

import json
from http import HTTPStatus

from tensorwire._core.errors import TensorwireError

from .exchange import Exchange, Reply

MEDIA_TYPE = "application/problem+json"
_HEADERS = {
    401: [(b"www-authenticate", b"Bearer")],
    408: [(b"connection", b"close")],
    429: [(b"retry-after", b"1")],
    503: [(b"retry-after", b"1")],
}
_LONGEST_DETAIL = 2000


def problem(exchange: Exchange, failure: TensorwireError) -> Reply:
    status, detail = failure.status or 500, failure.detail[:_LONGEST_DETAIL]
    exchange.request.outcome = failure.code
    headers = [*_HEADERS.get(status, ())]
    if exchange.path == "/v2" or exchange.path.startswith("/v2/"):
        return Reply(status, "application/json", [json.dumps({"error": detail}).encode()], headers)
    return Reply(status, MEDIA_TYPE, [document(status, failure.code, detail)], headers)


def document(status: int, code: str, detail: str) -> bytes:
    fields = {"type": "about:blank", "title": HTTPStatus(status).phrase, "status": status}
    return json.dumps(fields | {"code": code, "detail": detail}).encode()
