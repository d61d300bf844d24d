"""Three Ray nodes on one machine, each with a shard. Only test_ray.py runs this, in isolation."""

import os
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import redirect_stdout, suppress
from pathlib import Path
from statistics import median

import httpx
import numpy as np
import psutil
import pytest
import ray
import yaml
from programs import DEPLOY, wait_until
from ray import serve
from ray.cluster_utils import Cluster
from ray.serve.scripts import cli

from tensorwire import Client, Pipeline, Ragged, column
from tensorwire_service import Embedded

SHARDS, ROWS, WIDTH = 3, 600_000, 128
VECTORS, WANTED, PRICE = (column("items", name) for name in ("vectors", "wanted", "price"))
QUERIES = np.random.default_rng(1).standard_normal((5, WIDTH), np.float32)


def catalogue(ids, seed):
    rng = np.random.default_rng(seed)
    return {
        "id": ids,
        "vectors": rng.standard_normal((len(ids), WIDTH), np.float32),
        "wanted": rng.random(len(ids)) < 0.5,
        "price": rng.random(len(ids), np.float32),
    }


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("shared")


@pytest.fixture(scope="module")
def alone(folder):
    """One machine's answers, from a folder of its own."""
    with Embedded(folder / "alone") as embedded:
        embedded.tables.put("items", catalogue(np.arange(ROWS), 0), key="id")
        yield embedded


@pytest.fixture(scope="module")
def cluster():
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "run this through test_ray.py"
    hook = "tensorwire_service.ray_serve.proxy_middleware"
    os.environ["RAY_SERVE_HTTP_PROXY_CALLBACK_IMPORT_PATH"] = hook
    node = {"node_ip_address": "127.0.0.1", "object_store_memory": 200 << 20}
    nodes = Cluster(True, head_node_args=node | {"num_cpus": 2, "include_dashboard": False})
    for _ in range(SHARDS - 1):
        nodes.add_node(**node, num_cpus=3)
    ray.init(address=nodes.address, _node_ip_address="127.0.0.1")
    yield nodes
    ray.shutdown()
    nodes.shutdown()


@pytest.fixture(scope="module")
def tw(cluster, folder, alone):
    config = yaml.safe_load((DEPLOY / "ray/serve.yaml").read_text())
    config["proxy_location"] = "HeadOnly"  # The nodes share their ports.
    [app] = config["applications"]
    app["runtime_env"]["env_vars"] |= {
        "TENSORWIRE_SHARDS": str(SHARDS),
        "TENSORWIRE_DATA_DIR": str(folder / "data"),
        "TENSORWIRE_THREADS": "1",
    }
    app["deployments"][0]["max_replicas_per_node"] = 1
    app["deployments"][0]["autoscaling_config"] |= {"min_replicas": 3, "max_replicas": 3}
    (folder / "serve.yaml").write_text(yaml.safe_dump(config))
    with Embedded(folder / "data") as loader:
        loader.tables.put("items", alone.tables.download("items"), key="id")
    cli(["run", "--non-blocking", str(folder / "serve.yaml")], standalone_mode=False)
    wait_until(lambda: status().status != "DEPLOYING", "the deployment", 400)
    assert status().status == "RUNNING", status()
    with Client("http://127.0.0.1:8000") as client:
        yield client


def status():
    return serve.status().applications["tensorwire"]


def processes(title):
    return [p for p in psutil.process_iter(["cmdline"]) if title in str(p.info["cmdline"])]


def mapped_bytes(process, folder):
    """How much of the files in a folder is resident in a process."""
    return sum(each.rss for each in process.memory_maps() if each.path.startswith(str(folder)))


def scans(tw):
    p = Pipeline()
    p.output(best=p.search(QUERIES[0], VECTORS, k=10).indices)
    with redirect_stdout(None):
        return tw.explain(p)["steps"][0]["shards"]


def answers(tw):
    seen, p = Ragged.from_rows([[0, ROWS // 2], [], [-1], [5], [7, 7]]), Pipeline()
    fused = p.topk(QUERIES @ VECTORS.T, k=5)
    p.output(values=fused.values, indices=fused.indices)
    results = [
        *tw.search(QUERIES[0], VECTORS, k=10),
        *tw.search(QUERIES, VECTORS, WANTED, PRICE, seen, k=20, metric="cosine"),
        *tw.search(QUERIES, VECTORS, PRICE < 0.01, PRICE * 3, k=7, metric="sqeuclidean"),
        *tw.search(QUERIES, VECTORS, weight=PRICE - 0.5, group=(PRICE * 9).astype(int), k=7),
        *tw.search(QUERIES, VECTORS, metric="cosine", threshold=0.33),
        *tw.run(p).values(),
    ]
    return [(each.values if isinstance(each, Ragged) else each).tobytes() for each in results]


def test_each_node_scans_a_share_and_the_answers_are_one_servers(tw, alone, folder):
    assert answers(tw) == answers(alone)
    wait_until(lambda: len([*(folder / "data").rglob("*screen*.index")]) == SHARDS, "the indexes")
    assert answers(tw) == answers(alone)
    shards = scans(tw)
    assert [each["rows"][1] - each["rows"][0] for each in shards] == [ROWS // SHARDS] * SHARDS
    assert len({each["node"] for each in shards}) == SHARDS
    times = []
    for _ in range(50):
        started = time.perf_counter()
        tw.search(QUERIES[0], VECTORS, k=10)
        times.append(1000 * (time.perf_counter() - started))
    slowest = median(max(each["ms"] for each in scans(tw)) for _ in range(20))
    print(f"Ray: a sharded search takes {median(times):.0f} ms, its slowest scan {slowest:.1f} ms")


def test_each_shard_holds_only_its_share(tw, folder):
    share = ROWS * (5 * WIDTH + 16) / SHARDS
    held = [mapped_bytes(each, folder) for each in processes("ray::ShardActor")]
    whole = [each.memory_info().rss for each in processes("ray::ShardActor")]
    print(
        f"Ray: shards map {max(held) / 1e6:.0f} MB at most of a share of {share / 1e6:.0f} MB, "
        f"and have {max(whole) / 1e6:.0f} MB resident in all"
    )
    assert len(held) == SHARDS and max(held) < 1.15 * share
    replicas = processes("ray::ServeReplica:tensorwire:tensorwire")
    assert max(mapped_bytes(each, folder) for each in replicas) < 0.15 * share


def test_a_write_through_one_node_is_in_the_next_search_through_any(tw, alone):
    rng = np.random.default_rng(2)
    for seed in range(6):
        rows = catalogue(np.r_[rng.integers(0, ROWS, 5), ROWS + seed], seed)
        rows["vectors"][:5] = QUERIES * (2 + seed)
        gone = rng.integers(0, ROWS, 3)
        for each in (tw, alone):
            each.tables.upsert("items", rows)
            each.tables.delete_rows("items", gone)
        assert [answers(tw), answers(tw)] == [answers(alone)] * 2


def test_under_writes_every_answer_is_that_of_one_version(tw, alone):
    """Each write gives three rows, one in each shard, the same new score."""
    p, ids, written = Pipeline(), np.array([11, ROWS // 2, ROWS - 99]), [0]
    best = p.search(np.eye(WIDTH)[0], VECTORS, k=3)
    p.output(scores=best.values, ids=column("items", "id")[best.indices])

    def write(each, score):
        each.tables.upsert("items", {"id": ids, "vectors": np.eye(WIDTH)[[0, 0, 0]] * score})

    def keep_writing():
        for score in range(100, 160):
            write(tw, score)
            written.append(score)

    with ThreadPoolExecutor(1) as pool:
        writer = pool.submit(keep_writing)
        wait_until(lambda: written[-1], "the first write")
        while not writer.done():
            least, found = written[-1], tw.run(p)
            assert sorted(found["ids"]) == ids.tolist()
            assert found["scores"].min() == found["scores"].max() >= least
    writer.result()
    write(alone, written[-1])
    assert answers(tw) == answers(alone)


def test_a_node_that_hangs_is_left_out_until_it_wakes(tw, alone):
    def shards():
        return {each["shard"] for each in scans(tw)}

    want, [victim, *_] = answers(alone), processes("ray::ShardActor")
    victim.suspend()
    try:
        started = time.monotonic()
        assert answers(tw) == want
        print(f"Ray: four searches took {time.monotonic() - started:.1f} s as a shard hung")
        assert len(shards()) == SHARDS - 1
    finally:
        victim.resume()
    wait_until(lambda: len(shards()) == SHARDS, "the shard's return")


def test_a_scan_stops_when_its_caller_leaves(tw, alone):
    def seconds_of_cpu():
        before = sum(each.cpu_times().user for each in shards)
        time.sleep(1)
        return sum(each.cpu_times().user for each in shards) - before

    # A query this large has no bounds, so every row is scored.
    queries, shards = np.full((256, WIDTH), 1e30), processes("ray::ShardActor")
    url = "http://127.0.0.1:8000/v1/ops/search?table=@items.vectors&k=1000"
    with pytest.raises(httpx.ReadTimeout):
        httpx.post(url, json={"queries": queries.tolist()}, timeout=1)
    time.sleep(1.5)
    assert seconds_of_cpu() < 0.2
    assert answers(tw) == answers(alone)


def test_a_node_killed_under_load_costs_no_call(tw, alone, cluster):
    want, is_done, waits = answers(alone), threading.Event(), []
    [victim, *_] = cluster.worker_nodes

    def call_until_done():
        while not is_done.is_set():
            started = time.monotonic()
            assert answers(tw) == want
            waits.append(time.monotonic() - started)

    def has_recovered():
        return [each["shard"] for each in scans(tw)] == [*range(SHARDS)]

    assert victim.node_id[:8] in {each["node"] for each in scans(tw)}
    with ThreadPoolExecutor(4) as pool:
        callers = [pool.submit(call_until_done) for _ in range(4)]
        try:
            wait_until(lambda: len(waits) > 8, "the load")
            raylet = psutil.Process(victim.all_processes["raylet"][0].process.pid)
            for process in (raylet, *raylet.children(recursive=True)):
                with suppress(psutil.NoSuchProcess):
                    process.kill()
            started = time.monotonic()
            assert not has_recovered()
            wait_until(has_recovered, "the shard's return", 240)
            seconds = time.monotonic() - started
        finally:
            is_done.set()
    for caller in callers:
        caller.result()
    assert victim.node_id[:8] not in {each["node"] for each in scans(tw)}
    print(
        f"Ray: {4 * len(waits)} searches right across a node's death, the slowest four in "
        f"{max(waits):.1f} s; its shard was back after {seconds:.0f} s"
    )


def test_the_shards_end_with_the_application(tw):
    serve.delete("tensorwire")
    wait_until(lambda: not processes("ray::ShardActor"), "the shards to end", 150)


def test_ray_tried_to_reach_no_other_host():
    names, counts = Path("/proc/net/snmp").read_text().splitlines()[:2]
    assert dict(zip(names.split(), counts.split(), strict=True))["OutNoRoutes"] == "0"
