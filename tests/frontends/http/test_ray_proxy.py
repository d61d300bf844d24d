"""The middleware for Ray's proxies, around a stand-in for one."""

import asyncio

import httpx
import pytest
from starlette.requests import Request
from starlette.responses import PlainTextResponse

from support.checks import assert_problem
from tensorwire_service.frontends.http import declared
from tensorwire_service.frontends.ray_proxy import proxy_middleware


def through(proxy, method, path, content=None):
    [(middleware, _, _)] = proxy_middleware()
    transport = httpx.ASGITransport(middleware(proxy))
    http = httpx.AsyncClient(transport=transport, base_url="http://127.0.0.1")
    return asyncio.run(http.request(method, path, content=content))


async def loses_it_once_whole(scope, receive, _):
    await Request(scope, receive).body()


async def loses_it_at_once(*_):
    pass


@pytest.mark.parametrize("route", declared.ROUTES, ids=lambda route: f"{route.method} {route.path}")
def test_a_lost_request_is_to_be_retried_only_if_it_has_changed_nothing(route):
    path, body = "/app" + route.path.format(name="t", version=1), b"[1]" * route.reads_body
    in_doubt, to_retry = (502, "internal"), (503, "not_ready")
    reply = through(loses_it_once_whole, route.method, path, body)
    assert_problem(reply, *(in_doubt if route.writes else to_retry))
    reply = through(loses_it_at_once, route.method, path, body)
    assert_problem(reply, *(in_doubt if route.writes and not body else to_retry))


@pytest.mark.parametrize("status", [429, 503])
def test_only_a_full_queue_becomes_our_own_refusal(status):
    full = PlainTextResponse("Request dropped due to backpressure (num_queued_requests=1).", status)
    assert_problem(through(full, "DELETE", "/v1/tables/t"), 429, "overloaded")
    other = through(PlainTextResponse("other", status), "DELETE", "/v1/tables/t")
    assert (other.status_code, other.text) == (status, "other")
