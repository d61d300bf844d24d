"""How a request reaches the server, and its reply comes back."""

import httpx

from .concurrency import ConcurrencyLimit
from .endpoint import Endpoint
from .messages import AsyncTransport, Transport
from .sockets import AsyncSocketTransport, SocketTransport
from .through_httpx import AsyncHttpxTransport, HttpxTransport


def transport_for(endpoint: Endpoint, http_client: httpx.Client | None) -> Transport:
    if http_client is not None or endpoint.needs_httpx:
        return HttpxTransport(endpoint, http_client)
    return SocketTransport(endpoint)


def async_transport_for(
    endpoint: Endpoint, http_client: httpx.AsyncClient | None
) -> AsyncTransport:
    if http_client is not None or endpoint.needs_httpx:
        return ConcurrencyLimit(AsyncHttpxTransport(endpoint, http_client), endpoint.timeout)
    return ConcurrencyLimit(AsyncSocketTransport(endpoint), endpoint.timeout)
