"""`search` on stored tables: against faiss and NumPy, with filters, served, and at its worst."""

import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import faiss
import httpx
import numpy as np

import peers
import processes
import report
import search_tables as tables
from measuring import THREADS, US, Case, measure
from search_tables import K, queries_for, rng
from tensorwire import Client, Pipeline

BATCHES = (1, 2, 5, 32, 256)
CALLERS = 32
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


def _grid(corner: str, cells: dict[tuple[str, str], str]) -> str:
    names, columns = (list(dict.fromkeys(each)) for each in zip(*cells, strict=True))
    rows = ([name, *(cells.get((name, each), "") for each in columns)] for name in names)
    return report.table([corner, *columns], rows)


def _cell(ratio: float, target: float, seconds: float) -> str:
    text = f"{ratio:.2f}x" if ratio >= target else f"**{ratio:.2f}x**"
    return f"{text}, {1000 * seconds:.3g} ms"


def search_flat() -> str:
    """Over the faster of faiss's flat index and NumPy."""
    makers = {"real": tables.real} | {
        f"random {width}": partial(tables.random, rows, width)
        for rows, width in ((500_000, 128), (250_000, 384), (125_000, 768))
    }
    cells = {}
    with tables.service() as (tw, store):
        for kind, make in makers.items():
            table = make()
            rivals = {US: partial(tw.search, table=store(table), k=K), **_exact_peers(table)}
            for count in BATCHES:
                queries = queries_for(table, count)
                calls = {name: partial(call, queries) for name, call in rivals.items()}
                case = Case(kind, calls, essence=_scores, tolerance=1e-4)
                result = measure(case, ROUNDS if count < 256 else 3)
                cell = _cell(result.ratio, 4 if count <= 32 else 3, result.seconds[US])
                name = f"{kind.split()[0]} {table.shape}"
                cells[name, _title(count)] = f"{cell} ({result.fastest_peer.split()[0]})"
    return _grid("table", cells)


def _other_indexes(table: np.ndarray) -> Iterator[tuple[str, Callable]]:
    width, sample = table.shape[1], table[rng.choice(len(table), 10_000, replace=False)]
    # Panorama prunes by the leading entries, so the table is turned to its principal axes.
    axes = np.ascontiguousarray(np.linalg.eigh(sample.T @ sample)[1][:, ::-1])
    panorama = faiss.IndexFlatIPPanorama(width, 8, 512)
    panorama.add(table @ axes)
    yield "faiss `IndexFlatIPPanorama`, after a PCA", lambda q: panorama.search(q @ axes, K)
    recipe = f"PQ{width // 2}x4fs,RFlat"
    fast_scan = faiss.index_factory(width, recipe, faiss.METRIC_INNER_PRODUCT)
    fast_scan.train(sample)
    fast_scan.add(table)
    fast_scan.k_factor = 10
    yield f"faiss `{recipe}`, approximate", lambda q: fast_scan.search(q, K)


def search_indexes() -> str:
    """Indexes that skip work, on the real table: their recall, and their time over ours."""
    table, cells = tables.real(), {}
    queries = queries_for(table, max(BATCHES))
    with tables.service() as (tw, store):
        rivals = {US: partial(tw.search, table=store(table), k=K), **dict(_other_indexes(table))}
        exact = np.argsort(-queries.astype(float) @ table.T.astype(float), kind="stable")[:, :K]
        for name, call in rivals.items():
            found = zip(call(queries)[1], exact, strict=True)
            recall = statistics.mean(len({*got} & {*want}) / K for got, want in found)
            cells[name, "recall"] = f"{recall:.3f}"
        for count in BATCHES:
            calls = {name: partial(call, queries[:count]) for name, call in rivals.items()}
            case = Case("", calls, essence=lambda _: 0)
            seconds = measure(case, 3 if count < 256 else 1).seconds
            for name in rivals:
                cells[name, _title(count)] = f"{seconds[name] / seconds[US]:.2f}x"
    return _grid("index", cells)


def search_filters() -> str:
    """Over our own plain search of the real table."""
    table, cells = tables.real(), {}
    rows = len(table)
    with tables.service() as (tw, store):
        plain = partial(tw.search, table=store(table), k=K)
        for count in (1, 32, 256):
            variants = {
                "`where`, half the rows": {"where": rng.random(rows) < 0.5},
                "`where`, 1% of the rows": {"where": rng.random(rows) < 0.01},
                "`where`, half, for each query": {"where": rng.random((count, rows), "f4") < 0.5},
                "`bias`": {"bias": 0.1 * rng.random(rows, np.float32)},
                "cosine": {"metric": "cosine"},
                "sqeuclidean": {"metric": "sqeuclidean"},
                "1% excluded": {"exclude": rng.integers(0, rows, (count, rows // 100))},
            }
            search = partial(plain, queries_for(table, count))
            calls = {US: search} | {
                name: partial(search, **more) for name, more in variants.items()
            }
            seconds = measure(Case("", calls, essence=lambda _: 0), ROUNDS + 2).seconds
            for name in variants:
                cells[name, _title(count)] = _cell(seconds[US] / seconds[name], 0.8, seconds[name])
    return _grid("search with", cells)


def _metric(server: processes.Running, name: str) -> float:
    page = httpx.get(f"{server.url}/metrics", headers=processes.AUTHORIZATION).text
    return sum(map(float, re.findall(rf"^tensorwire_{name}(?:{{.*}})? (\S+)", page, re.MULTILINE)))


def _wrk_script(folder: Path, queries: np.ndarray) -> Path:
    for number, query in enumerate(queries):
        np.save(folder / f"{number}.npy", query)
    (script := folder / "search.lua").write_text(
        f'wrk.headers["Authorization"] = "Bearer {processes.KEY}"\n'
        "local bodies, turn = {}, 0\n"
        f"for i = 0, {len(queries) - 1} do\n"
        f'  local file = io.open("{folder}/" .. i .. ".npy", "rb")\n'
        '  bodies[i] = file:read("*a")\n'
        "  file:close()\n"
        "end\n"
        "function request()\n"
        f"  turn = (turn + 1) % {len(queries)}\n"
        '  return wrk.format("POST", nil, nil, bodies[turn])\n'
        "end\n"
    )
    return script


def search_served() -> str:
    """32 callers with a query each, over a peer that takes one query at a time with no HTTP."""
    table = tables.real()
    queries, rivals = queries_for(table, 256), _exact_peers(table)
    with (
        processes.tensorwire("--threads", str(THREADS)) as server,
        tempfile.TemporaryDirectory() as folder,
    ):
        Client(server.url, processes.KEY).tables.put("items", {"embedding": table})
        url = f"{server.url}/v1/ops/search?table=@items.embedding&k={K}"
        command = [
            "wrk",
            "-t1",
            f"-c{CALLERS}",
            "-d3s",
            "-s",
            _wrk_script(Path(folder), queries),
            url,
        ]

        def served() -> float:
            output = subprocess.check_output(command, text=True)
            assert "Non-2xx" not in output and "errors" not in output, output
            return float(re.search(r"Requests/sec:\s*(\S+)", output)[1])

        def one_at_a_time(call: Callable) -> float:
            started = time.perf_counter()
            for query in queries[:20]:
                call(query[None])
            rate = 20 / (time.perf_counter() - started)
            time.sleep(0.15)
            return rate

        for _ in range(20):
            served()
            if _metric(server, "index_bytes"):
                break
        before = [_metric(server, f"scan_queries_{each}") for each in ("sum", "count")]
        rounds = [(served(), max(map(one_at_a_time, rivals.values()))) for _ in range(ROUNDS)]
        after = [_metric(server, f"scan_queries_{each}") for each in ("sum", "count")]
    us, them = map(statistics.median, zip(*rounds, strict=True))
    company = (after[0] - before[0]) / (after[1] - before[1])
    row = [f"{us:,.0f}", f"{company:.1f}", f"{them:,.0f}", f"{us / them:.1f}x", "10x"]
    head = ["searches a second", "queries a scan", "fastest peer, a second", "ratio", "target"]
    return report.table(head, [row])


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
        wanted = target if count == 1 else min(target, 0.67)
        yield (name, _title(count)), _cell(result.ratio, wanted, result.seconds[US])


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
        cells |= _over_products(tw, name, table, table, queries_for(table, 32), 1)
        for name, table, queries in tables.defeating():
            cells |= _over_products(tw, name, store(table), table, queries, 0.67)
    return _grid("table", cells)


if __name__ == "__main__":
    _with_avx2_only()
