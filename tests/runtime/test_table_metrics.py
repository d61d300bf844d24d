"""The metrics of each table and stored pipeline, whose labels are bounded."""

from prometheus_client.parser import text_string_to_metric_families

from tensorwire import pipeline
from tensorwire_service.runtime import metrics, table_metrics
from tensorwire_service.runtime.request_context import RequestContext


def samples(text, metric):
    every = (each for family in text_string_to_metric_families(text) for each in family.samples)
    named = (each for each in every if each.name == f"tensorwire_{metric}")
    return {"".join(each.labels.values()): each.value for each in named}


def test_a_server_counts_rows_bytes_and_calls(remote, http):
    remote.tables.put("measured", {"id": range(1000)}, key="id")
    remote.tables.delete_rows("measured", where="id < 10")
    remote.pipelines.put("counted", pipeline(lambda x: x + 1))
    for body in ({"x": [1]}, {"x": [2]}, {}):
        http.post("/v1/pipelines/counted", json=body)
    http.post("/v1/pipelines/absent")
    inputs = [{"name": "x", "shape": [1], "datatype": "INT64", "data": [1]}]
    http.post("/v2/models/counted/infer", json={"inputs": inputs}).raise_for_status()
    text = http.get("/metrics").text
    assert samples(text, "table_rows")["measured"] == 990
    assert samples(text, "table_disk_bytes")["measured"] >= 8000
    calls = samples(text, "pipeline_calls_total")
    assert (calls["counted"], samples(text, "pipeline_errors_total")["counted"]) == (4, 1)
    assert "absent" not in calls and samples(text, "pipeline_seconds_total")["counted"] > 0
    remote.tables.delete("measured")
    remote.pipelines.delete("counted")
    assert "measured" not in samples(http.get("/metrics").text, "table_rows")


def test_many_tables_are_measured_in_turn_and_one_may_be_damaged(local, tune, monkeypatch):
    monkeypatch.setattr(table_metrics, "MOST_LABELS", 2)
    for rows in range(1, 6):
        local.tables.put(f"t{rows}", {"x": [0.5] * 10_000 * rows})
    (local._service.folder.tables / "t1/current").write_text("junk")
    scraped = metrics.Metrics(None)
    scraped.tables = table_metrics.TableMetrics(local._service.tables)
    tune(scrape_seconds=0)
    texts = [scraped.render().decode() for _ in range(5)]
    assert [len(samples(text, "table_rows")) for text in texts] == [0, 1, 2, 3, 3]
    assert samples(texts[-1], "table_rows") == {"t5": 50_000, "t4": 40_000, "_other": 50_000}
    assert (samples(texts[-1], "tables"), samples(texts[-1], "damaged_tables")) == (
        {"": 5},
        {"": 1},
    )


def test_workers_add_up_their_pipelines_and_the_rest_share_a_label(tmp_path):
    workers, names = (
        [metrics.Metrics(tmp_path) for _ in range(2)],
        [f"{n:p>64}" for n in range(130)],
    )
    request = RequestContext(None, None, True)
    for worker, called in zip(workers, (names, names[5::-1]), strict=True):
        for request.pipeline in called:
            worker.count(request, 0.5)
    calls = samples(workers[0].render().decode(), "pipeline_calls_total")
    assert calls == dict.fromkeys(names[:100], 1) | dict.fromkeys(names[:6], 2) | {"_other": 30}
