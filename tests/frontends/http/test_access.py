"""Who is let in, on every route."""

import asyncio

import httpx
import pytest

from support.checks import assert_problem
from tensorwire_service.frontends.http import declared
from tensorwire_service.frontends.server.app import create_app
from tensorwire_service.runtime.settings import Settings

PROBES = {"/healthz", "/readyz", "/v2/health/live", "/v2/health/ready"}
REQUESTS = [(r.method, r.path.format(name="sum", version=1)) for r in declared.ROUTES]
PATHS = {path for _, path in REQUESTS}


def let_in(request, **headers):
    """The paths on which some method is not refused."""
    statuses = ((path, request(m, path, headers=headers).status_code) for m, path in REQUESTS)
    return {path for path, status in statuses if status not in (401, 403)}


@pytest.fixture
def app_with(tmp_path):
    """Gives a function that sends a request to an application with these settings."""
    with asyncio.Runner() as runner:

        def start(**settings):
            app = create_app(Settings(data_dir=tmp_path, access_log=False, **settings))
            http = httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://[::1]")
            return lambda *request, **options: runner.run(http.request(*request, **options))

        yield start


@pytest.mark.parametrize(
    "host",
    [
        "evil.example",
        "evil.example:8000",
        "localhost.example",
        "127.0.0.1.example",
        "evil.example@localhost",
        "evil.example/.localhost",
        "0.0.0.0:8000",
        "",
    ],
)
def test_a_keyless_server_serves_no_other_host(http, host):
    assert let_in(http.request, host=host) == PROBES
    reply = http.get("/v1/tables", headers={"host": host})
    assert_problem(reply, 403, "forbidden", "allowed_hosts")


@pytest.mark.parametrize("host", ["LocalHost:1", "a.localhost", "127.0.0.2:80", "[::1]:8000"])
def test_a_keyless_server_serves_loopback_by_any_name(http, host):
    assert http.get("/v1/tables", headers={"host": host}).is_success


def test_allowed_hosts_adds_names(app_with):
    request = app_with(allowed_hosts="API.example:8443, 2001:db8::1")
    for host in ("api.example", "api.example:443", "[2001:db8::1]:80", "localhost"):
        assert request("GET", "/metrics", headers={"host": host}).is_success
    assert let_in(request, host="evil.example") == PROBES


def test_no_auth_lifts_the_check_of_the_host_alone(app_with):
    request = app_with(no_auth=True, allowed_origins="https://app.example")
    assert let_in(request, host="any.example") == PATHS
    for origin in ("http://any.example", "http://evil.example", "null", "http://192.0.2.9"):
        assert let_in(request, host="any.example", origin=origin) == set()
    for origin in ("https://app.example", "http://192.0.2.1:8000"):
        headers = {"host": "192.0.2.1:8000", "origin": origin}
        assert request("GET", "/v1/tables", headers=headers).is_success


def test_a_metrics_key_reads_metrics_alone_and_by_any_host(app_with):
    request = app_with(metrics_keys="m", api_keys="r", admin_keys="w", allowed_hosts="api.example")
    for_anyone = PROBES | {"/", "/docs", "/openapi.json"}
    assert let_in(request) == for_anyone
    assert let_in(request, authorization="Bearer m") == for_anyone | {"/metrics"}
    reply = request("GET", "/v1/tables/t/data", headers={"authorization": "Bearer m"})
    assert_problem(reply, 403, "forbidden", "only /metrics")
    for key in "mrw":
        headers = {"authorization": f"Bearer {key}", "host": "192.0.2.1:8000"}
        assert request("GET", "/metrics", headers=headers).is_success
