"""`search` on stored tables: against faiss and NumPy, with options, served, and at its worst."""

import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import faiss
import numpy as np

import peers
import processes
import report
import search_tables as tables
from callers import ALL, OWN, TENANTS, calling, metric
from measuring import THREADS, US, Case, measure
from search_tables import K, queries_for, rng
from tensorwire import Client, Pipeline

# The ratios to keep, by the number of queries.
FLAT_TARGETS = {1: 3.6, 20: 3.5, 200: 2.7}
CALLERS = 32
LARGE_SHAPE = 700_000, 384
ROUNDS = 5
NUMPY = "NumPy (BLAS)"
_AVX2_ONLY = {
    "NUMBA_CPU_NAME": "haswell",
    "NUMBA_CPU_FEATURES": "+avx2,+fma,+f16c,+bmi2",
    "OPENBLAS_CORETYPE": "Haswell",
    "FAISS_OPT_LEVEL": "AVX2",
}


def _exact_peers(table: np.ndarray) -> dict[str, Callable]:
    flat = faiss.IndexFlatIP(table.shape[1])
    flat.add(table)
    return {
        "faiss": lambda queries: flat.search(queries, K),
        NUMPY: lambda queries: peers.numpy_topk(queries @ table.T, K),
    }


def _scores(result) -> np.ndarray:
    """Of a row for each query, ragged or not. The peers may order near ties differently."""
    return np.asarray(getattr(result[0], "values", result[0])).ravel()


def _title(count: int) -> str:
    return f"{count} {'query' if count == 1 else 'queries'}"


def search_flat() -> str:
    """Over the faster of faiss's flat index and NumPy."""
    makers = {"real": tables.real} | {
        f"random {width}": partial(tables.random, rows, width)
        for rows, width in ((500_000, 128), (125_000, 768))
    }
    cells = {}
    with tables.service() as (tw, store):
        for kind, make in makers.items():
            table = make()
            rivals = {US: partial(tw.search, table=store(table), k=K), **_exact_peers(table)}
            for count, target in FLAT_TARGETS.items():
                queries = queries_for(table, count)
                calls = {name: partial(call, queries) for name, call in rivals.items()}
                result = measure(Case(kind, calls, essence=_scores, tolerance=1e-4), ROUNDS, lead=2)
                cell = report.cell(result.ratio, target, result.seconds[US])
                name = f"{kind.split()[0]} {table.shape}"
                cells[name, _title(count)] = f"{cell} ({result.fastest_peer.split()[0]})"
    return report.grid("table", cells)


def search_options() -> str:
    """Over our own plain search of the real table."""
    table, cells = tables.real(), {}
    rows, crowded = len(table), "`group`, where one has the best quarter"
    with tables.service() as (tw, store):
        plain = partial(tw.search, table=store(table), k=K)
        for count in (1, 32, 256):
            # The queries are alike, so that they agree on the best quarter.
            queries = queries_for(table, 1) + 0.3 * queries_for(table, count)
            scores, documents = table @ queries.mean(0), rng.integers(1, rows // 10, rows)
            hundredth = float(np.median(plain(queries, k=100).values.values[99::100]))
            variants = {
                "`where`, half the rows": {"where": rng.random(rows) < 0.5},
                "`where`, half, for each query": {"where": rng.random((count, rows), "f4") < 0.5},
                "`bias`": {"bias": 0.1 * rng.random(rows, np.float32)},
                "`weight`": {"weight": np.exp(-rng.random(rows, np.float32))},
                "`threshold`, for about 100 rows": {"threshold": hundredth, "k": None},
                "`group`, of about 10 rows": {"group": documents, "per_group": 2},
                crowded: {"group": documents * (scores < np.quantile(scores, 0.75))},
                "cosine": {"metric": "cosine"},
                "sqeuclidean": {"metric": "sqeuclidean"},
                "1% excluded": {"exclude": rng.integers(0, rows, (count, rows // 100))},
            }
            calls = {US: partial(plain, queries)}
            calls |= {name: partial(calls[US], **more) for name, more in variants.items()}
            seconds = measure(Case("", calls, essence=lambda _: 0), ROUNDS).seconds
            for name in variants:
                ratio, target = seconds[US] / seconds[name], 0.33 if name == crowded else 0.8
                cells[name, _title(count)] = report.cell(ratio, target, seconds[name])
    return report.grid("search with", cells)


@contextmanager
def _serving(table: np.ndarray, queries: np.ndarray) -> Iterator[Callable]:
    with (
        processes.tensorwire("--threads", str(THREADS)) as server,
        Client(server.url, processes.KEY) as tw,
    ):
        tw.tables.put("items", {"embedding": table, "tenant": rng.integers(0, TENANTS, len(table))})
        with calling(server, queries, CALLERS, K) as load:
            for _ in range(20):
                load(ALL)
                if metric(server, "index_bytes"):
                    break
            yield load


def _one_at_a_time(call: Callable, queries: np.ndarray) -> float:
    started = time.perf_counter()
    for query in queries:
        call(query[None])
    rate = len(queries) / (time.perf_counter() - started)
    time.sleep(0.15)
    return rate


def search_served() -> str:
    """32 callers with a query each, over a peer that takes one query at a time with no HTTP."""
    rows, target = [], 22 if "avx512_vnni" in Path("/proc/cpuinfo").read_text() else 15
    for kind, make in (("real", tables.real), ("random", partial(tables.random, *LARGE_SHAPE))):
        table = make()
        queries, rivals = queries_for(table, 256), _exact_peers(table).values()
        with _serving(table, queries) as load:
            rounds = [
                (
                    *load(ALL),
                    load(OWN)[0],
                    max(_one_at_a_time(each, queries[:8]) for each in rivals),
                )
                for _ in range(3)
            ]
        plain, company, filtered, peer = np.median(rounds, axis=0)
        rates = [f"{plain:,.0f}", f"{company:.1f}", report.cell(plain / peer, target)]
        rates += [f"{filtered:,.0f}", report.cell(filtered / plain, 3)]
        rows.append([f"{kind} {table.shape}", *rates])
    head = ["table", "searches a second", "queries a scan", f"over the peer (target {target}x)"]
    return report.table([*head, "with own 1% filters", "over no filter (target 3x)"], rows)


def _over_products(
    tw, name: str, source, table: np.ndarray, queries: np.ndarray, target: float, **others
):
    """Cells for search over `matmul` and `topk` of a table in the body, which use no bounds."""
    p = Pipeline()
    best = p.topk(p.matmul(p.input("queries"), p.input("table"), transpose_y=True), k=K)
    p.output(values=best.values)
    rivals = {US: partial(tw.search, table=source, k=K), **others}
    rivals["products"] = lambda queries: tw.run(p, queries=queries, table=table)
    for count in (1, 32):
        calls = {rival: partial(call, queries[:count]) for rival, call in rivals.items()}
        result = measure(Case(name, calls, essence=lambda _: 0), ROUNDS)
        wanted = target if count == 1 else min(target, 0.9)
        yield (name, _title(count)), report.cell(result.ratio, wanted, result.seconds[US])


def _with_avx2_only() -> None:
    """Also over faiss and NumPy, since the products' kernel is shaped for this machine's CPU."""
    table = tables.real()
    queries, others = queries_for(table, 32), _exact_peers(table)
    with tables.service() as (tw, store):
        for _, cell in _over_products(tw, "", store(table), table, queries, 2, **others):
            print(cell)


def search_worst() -> str:
    """Over the fused `matmul` and `topk` that read every float."""
    command = [sys.executable, __file__]
    output = subprocess.check_output(command, env=os.environ | _AVX2_ONLY, text=True)
    pairs = zip((1, 32), output.splitlines(), strict=True)
    cells = {("real, with AVX2 only", _title(count)): cell for count, cell in pairs}
    with tables.service() as (tw, store):
        table = tables.real()
        name = "real, with no int8 copy"
        cells |= _over_products(tw, name, table, table, queries_for(table, 32), 0.9)
        for name, table, queries in tables.defeating():
            cells |= _over_products(tw, name, store(table), table, queries, 0.9)
    return report.grid("table", cells)


if __name__ == "__main__":
    _with_avx2_only()
