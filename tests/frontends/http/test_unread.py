"""No route carries out a request of which it would ignore a part."""

import httpx
import pytest

from support.checks import assert_problem
from tensorwire_service.frontends.http import declared

PLAN = {"steps": [{"id": "s", "op": "sum", "inputs": {"x": "x"}}], "outputs": {"out": "s"}}
X = {"x": [1, 2]}
V2_X = {"inputs": [{"name": "x", "shape": [2], "datatype": "FP32", "data": [1, 2]}]}
OF_TABLES = {
    declared.DOWNLOAD_BY_BODY: {"where": "n > 1"},
    declared.UPDATE_ROWS: {"values": {"n": 0}, "all_rows": True},
    declared.ADD_COLUMNS: {"id": ["b"], "new": [1]},
    declared.DROP_COLUMNS: ["n"],
}
POLLED = [route for route in declared.ROUTES if not route.is_counted]


def title(route):
    return f"{route.method} {route.path}"


def path_of(route):
    name = "sum" if route == declared.RUN_OP else "unread"
    return route.path.format(name=name, version=1)


def body_of(route):
    """One with which the route succeeds."""
    if not route.reads_body:
        return None
    if route.label == "tables":
        return OF_TABLES.get(route, {"id": ["b"]})
    if route in (declared.RUN_PLAN, declared.EXPLAIN_PLAN):
        return {"plan": PLAN, "inputs": X}
    if route == declared.PUT_PIPELINE:
        return PLAN | {"outputs": {"other": "s"}}
    return V2_X if route.path.startswith("/v2") else X


@pytest.fixture
def stored(http):
    """Gives the versions of a table and a pipeline that the routes act on."""
    paths = ("/v1/tables/unread", "/v1/pipelines/unread")
    http.put(
        paths[0], params={"key": "id"}, json={"id": ["a", "b"], "n": [1, 2]}
    ).raise_for_status()
    http.put(paths[1], json=PLAN).raise_for_status()
    yield lambda: [http.get(path).headers.get("etag") for path in paths]
    for path in paths:
        http.delete(path)


@pytest.mark.parametrize("route", [r for r in declared.ROUTES if r not in POLLED], ids=title)
def test_a_stray_parameter_is_refused(http, stored, route):
    before, path, body = stored(), path_of(route), body_of(route)
    for query in ("stray=a", "stray", "stray=", "=stray"):
        reply = http.request(route.method, f"{path}?{query}", json=body)
        assert reply.status_code == 422, query
        assert "stray" in reply.text or query == "=stray"
    assert stored() == before
    assert not http.request(route.method, f"{path}?", json=body).is_error


@pytest.mark.parametrize("route", [r for r in declared.ROUTES if not r.reads_body], ids=title)
def test_a_stray_body_is_refused_and_an_empty_one_is_not(http, stored, route):
    before = stored()
    for content in (b'["a"]', iter([b'["a"]']), bytes(300_000)):
        reply = http.request(route.method, path_of(route), content=content)
        assert reply.status_code == 422
        assert "takes no body" in reply.text
    assert stored() == before
    reply = http.request(route.method, path_of(route), content=iter([]))
    assert reply.request.headers["transfer-encoding"] == "chunked"
    assert not reply.is_error


def test_deleting_rows_by_the_tables_route_points_to_theirs(http, stored):
    path = "/v1/tables/unread"
    assert_problem(http.delete(f"{path}?id=a"), 422, "invalid_attribute", f"{path}/delete")
    assert_problem(http.request("DELETE", path, json=["a"]), 422, "invalid_input", f"{path}/delete")
    assert http.get(path).json()["rows"] == 2
    assert http.delete(path, headers={"content-length": "0"}).status_code == 204


def test_a_parameter_given_twice_is_refused(http, stored):
    reply = http.get("/v1/tables/unread/data?limit=1&limit=2")
    assert_problem(reply, 422, "invalid_attribute", "limit", "twice")


@pytest.mark.parametrize("route", POLLED, ids=title)
def test_a_monitor_may_add_a_query(http, route):
    assert http.get(route.path, params={"_": 1}).status_code == httpx.codes.OK


def test_the_specification_lists_only_what_a_route_reads(http):
    paths = http.get("/openapi.json").json()["paths"]
    for route in declared.ROUTES:
        if operation := paths.get(route.path, {}).get(route.method.lower()):
            assert ("requestBody" in operation) == route.reads_body
            listed = {p["name"] for p in operation.get("parameters", ()) if p["in"] == "query"}
            assert route.parameters is None or listed <= set(route.parameters)
