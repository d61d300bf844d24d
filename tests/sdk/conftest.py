import asyncio
import os
import ssl
from contextlib import ExitStack, closing, nullcontext

import httpx
import pytest
import trustme

from support.mock_servers import MockServer
from tensorwire import AsyncClient, Client
from tensorwire._transport.tuning import TUNING


@pytest.fixture(scope="session")
def authority():
    return trustme.CA()


@pytest.fixture
def tune_sdk(monkeypatch):
    """Sets fields of the SDK's `Tuning` for the length of a test."""

    def tune(**values):
        for name, value in values.items():
            monkeypatch.setattr(TUNING, name, value)

    return tune


@pytest.fixture
def serve(authority, tmp_path, monkeypatch, tune_sdk):
    """Starts mock servers. Clients trust those with `tls`, by SSL_CERT_FILE."""
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    tune_sdk(first_pause_seconds=0.001)
    authority.cert_pem.write_to_path(tmp_path / "authority.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "authority.pem"))

    def start(answer, tls=False, name="127.0.0.1"):
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH) if tls else None
        if tls:
            authority.issue_cert(name).configure_cert(context)
        return servers.enter_context(closing(MockServer(answer, context)))

    with ExitStack() as servers:
        yield start


def _call_on(kind, is_borrowed):
    def blocking(url, use=lambda tw: tw.info(), **options):
        own = httpx.Client() if is_borrowed else None
        with own or nullcontext(), Client(url, http_client=own, **options) as tw:
            return use(tw)

    async def awaiting(url, use=lambda tw: tw.info(), **options):
        own = httpx.AsyncClient() if is_borrowed else None
        async with own or nullcontext(), AsyncClient(url, http_client=own, **options) as tw:
            return await use(tw)

    return blocking if kind == "sync" else lambda *a, **k: asyncio.run(awaiting(*a, **k))


@pytest.fixture(params=["sync", "async"])
def call(request):
    """`call(url, use, **options)` is `use(client)`, or `info()`, on each kind of client."""
    return _call_on(request.param, is_borrowed=False)


@pytest.fixture(params=["sync", "async", "sync httpx", "async httpx"])
def any_call(request):
    """As `call`, and with a caller's `http_client` too."""
    return _call_on(request.param.split()[0], is_borrowed="httpx" in request.param)
