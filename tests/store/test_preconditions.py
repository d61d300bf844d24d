import pytest

from support.checks import refused
from support.stores import new_context
from tensorwire_service.store.conditions import Condition


def body_for(kind, number):
    steps = [{"id": "s", "op": "sum", "inputs": {"x": [number]}}]
    return {"x": [number]} if kind == "tables" else {"steps": steps, "outputs": {"out": "s"}}


# The header's lines, where $ is the current version, and whether they match it.
IF_MATCH = [
    (['"$"'], True),
    (["$"], True),
    (["*"], True),
    (['"a,b" ,, "$"'], True),
    (['"$"', '"other"'], True),
    (['"other"', '"$"'], True),
    (['"$"', ""], True),
    ([""], False),
    (['""'], False),
    (['"*"'], False),
    (['W/"$"'], False),
    (['"other,$"'], False),
]
IF_NONE_MATCH = [
    (["*"], True),
    (['W/"$"'], True),
    (['"$"', '"other"'], True),
    (['"other"'], False),
    ([""], False),
]


@pytest.mark.parametrize("kind", ["tables", "pipelines"])
@pytest.mark.parametrize(
    ("header", "lines", "matches"),
    [("if-match", *case) for case in IF_MATCH] + [("if-none-match", *c) for c in IF_NONE_MATCH],
)
def test_every_method_honours_a_condition(http, kind, header, lines, matches):
    path, is_met = f"/v1/{kind}/conditional", matches == (header == "if-match")
    etag = http.put(path, json=body_for(kind, 1)).headers["etag"]

    def send(method, path, **content):
        headers = [(header, line.replace("$", etag.strip('"'))) for line in lines]
        return http.request(method, path, headers=headers, **content)

    for read in (path, f"{path}/data") if kind == "tables" else (path,):
        reply = send("GET", read)
        assert reply.status_code == (200 if is_met else 412 if header == "if-match" else 304)
        assert reply.headers.get("etag") == (None if reply.status_code == 412 else etag)
        assert bool(reply.content) == (reply.status_code != 304)
    assert send("PUT", path, json=body_for(kind, 2)).status_code == (200 if is_met else 412)
    before, etag = etag, http.get(path).headers["etag"]
    assert (etag != before) == is_met
    assert send("DELETE", path).status_code == (204 if is_met else 412)
    assert http.delete(path).status_code == (404 if is_met else 204)


@pytest.mark.parametrize("kind", ["tables", "pipelines"])
def test_conditions_on_what_is_absent_and_a_partial_put(http, kind):
    path, body = f"/v1/{kind}/absent", body_for(kind, 1)
    assert http.put(path, json=body, headers={"if-match": "*"}).status_code == 412
    partial = http.put(path, json=body, headers={"content-range": "bytes 0-9/100"})
    assert (partial.status_code, "Content-Range" in partial.text) == (400, True)
    assert http.get(path, headers={"if-match": "*"}).status_code == 404
    assert http.put(path, json=body, headers={"if-none-match": "*"}).status_code == 200
    assert http.delete(path).status_code == 204
    for tag, status in (("*", 200), ('"none"', 412)):
        assert http.get(f"/v1/{kind}", headers={"if-match": tag}).status_code == status


def test_a_stored_plan_is_read_once_for_each_change(local, monkeypatch):
    service, reads = local._service, []
    text = service.pipelines.text
    monkeypatch.setattr(service.pipelines, "text", lambda name: reads.append(name) or text(name))
    for number in range(5):
        version = service.put_pipeline("p", body_for("pipelines", number)).version
        assert [local.run("p")["out"] for _ in range(3)] == [number] * 3
    assert len(reads) == 5
    assert list(service.pipeline("p", new_context(), Condition([version])).outputs) == ["out"]
    with refused("version_conflict", version, "not run"):
        service.pipeline("p", new_context(), Condition(["other"]))
