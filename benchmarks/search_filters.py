"""`search` with a filter: its time against the share of the rows that the filter keeps."""

import statistics
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from itertools import cycle

import faiss
import numpy as np
import pyarrow as pa

import report
import search_tables as tables
from measuring import US, Case, measure
from search_tables import K, queries_for, rng
from tensorwire import column, ops, pipeline
from writes import lance_table

# Each row has one of so many tenants, and a filter keeps the first few of those.
TENANTS = 10_000
SHARES = (0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1)
LARGE_SHAPES = ((1_000_000, 128), (700_000, 384))
FLAT = "faiss `IndexFlatIP`"
_RECALL_QUERIES, _EXACT_QUERIES = 32, 2

# This gives the positions that one query finds among so many tenants.
Rival = Callable[[np.ndarray, int], np.ndarray]


@pipeline
def _filtered(query, *, kept):
    vectors, tenant = column("items", "embedding"), column("items", "tenant")
    return ops.search(query, vectors, where=tenant < kept, k=K).indices


def _ours(tw) -> Rival:
    return lambda query, kept: tw.run(_filtered, query=query, kept=kept)["out"]


def _faiss(index, tenant: np.ndarray, parameters=faiss.SearchParameters) -> Rival:
    """It is handed each filter as a bitmap, which is made before it is timed."""
    bitmaps = {}

    def search(query: np.ndarray, kept: int) -> np.ndarray:
        if kept not in bitmaps:
            bitmaps[kept] = faiss.IDSelectorBitmap(np.packbits(tenant < kept, bitorder="little"))
        chosen = parameters(sel=bitmaps[kept] if kept < TENANTS else None)
        return index.search(query[None], K, params=chosen)[1][0]

    return search


def _flat(table: np.ndarray, tenant: np.ndarray) -> Rival:
    (index := faiss.IndexFlatIP(table.shape[1])).add(table)
    return _faiss(index, tenant)


def _graphs(table: np.ndarray, tenant: np.ndarray) -> Iterator[tuple[str, Rival]]:
    (index := faiss.IndexHNSWFlat(table.shape[1], 32, faiss.METRIC_INNER_PRODUCT)).add(table)
    for ef in (512, 2048):
        parameters = partial(faiss.SearchParametersHNSW, efSearch=ef)
        yield f"faiss HNSW32, ef {ef}", _faiss(index, tenant, parameters)


def _lance(folder: str, table: np.ndarray, tenant: np.ndarray) -> Rival:
    vectors = pa.FixedSizeListArray.from_arrays(table.ravel(), table.shape[1])
    items = lance_table(folder, pa.table({"vector": vectors, "tenant": tenant}))
    items.create_scalar_index("tenant")

    def search(query: np.ndarray, kept: int) -> np.ndarray:
        asked = items.search(query).distance_type("dot").limit(K).select(["_distance"])
        asked = asked.where(f"tenant < {kept}", prefilter=True) if kept < TENANTS else asked
        return asked.with_row_id(True).to_arrow()["_rowid"].to_numpy()

    return search


def _seconds(rivals: dict[str, Rival], queries: np.ndarray, kept: int) -> dict[str, float]:
    """Each call takes the next query, so that a graph does not find its path in the cache."""
    calls = {
        name: lambda rival=rival, turns=cycle(queries): rival(next(turns), kept)  # noqa: B008
        for name, rival in rivals.items()
    }
    return measure(Case("", calls, essence=lambda _: 0), 3).seconds


def _recall(rival: Rival, queries: np.ndarray, kept: int, best: np.ndarray) -> float:
    pairs = zip(queries, best, strict=False)
    return statistics.mean(len({*rival(query, kept)} & {*want}) / K for query, want in pairs)


def search_shares() -> str:
    """One query of the real table. Recall is against float64."""
    table = tables.real()
    tenant, queries = rng.integers(0, TENANTS, len(table)), queries_for(table, _RECALL_QUERIES)
    order = np.argsort(-queries.astype(float) @ table.T.astype(float))
    points: dict[str, list[tuple[float, float, float]]] = {}
    with tables.service() as (tw, store), tempfile.TemporaryDirectory() as folder:
        store(table, tenant=tenant)
        graphs = dict(_graphs(table, tenant))
        exact = {US: _ours(tw), FLAT: _flat(table, tenant)}
        rivals = exact | graphs | {"LanceDB, exact": _lance(folder, table, tenant)}
        for share in SHARES:
            kept = round(share * TENANTS)
            best = np.array([each[tenant[each] < kept][:K] for each in order])
            for name, seconds in _seconds(rivals, queries, kept).items():
                asked = queries if name in (US, *graphs) else queries[:_EXACT_QUERIES]
                recall = _recall(rivals[name], asked, kept, best)
                points.setdefault(name, []).append((share, seconds, recall))
    report.draw_shares(points, f"One query, k={K}, on {len(table):,} real embeddings")
    cells = {
        (f"{100 * share:g}%", name): f"{1000 * seconds:.3g}" + f" ({recall:.3f})" * (recall < 1)
        for name, line in points.items()
        for share, seconds, recall in line
    }
    picture = "![The time of a search against the share of rows that its filter keeps](search.svg)"
    return f"{picture}\n\n{report.grid('the filter keeps', cells)}"


def search_filters() -> str:
    """One query of a large table, over faiss's flat index and over our search with no filter."""
    cells = {}
    with tables.service() as (tw, store):
        for shape in LARGE_SHAPES:
            table, scattered = tables.random(*shape), rng.integers(0, TENANTS, shape[0])
            queries = queries_for(table, 8)
            plain = partial(tw.search, table=store(table, tenant=scattered), k=K)
            rivals = {
                US: _ours(tw),
                FLAT: _flat(table, scattered),
                "all": lambda q, _, f=plain: f(q),
            }
            for kept in (6, 120, 400, 1000):
                assert {*rivals[US](queries[0], kept)} == {*rivals[FLAT](queries[0], kept)}
                seconds, share = _seconds(rivals, queries, kept), f"{100 * kept / TENANTS:g}%"
                for name, title, target in ((FLAT, FLAT, 1.5), ("all", "no filter", 1)):
                    cell = report.cell(seconds[name] / seconds[US], target, seconds[US])
                    cells[f"{shape}, over {title}", share] = cell
    return report.grid("table", cells)
