"""`make bench-gpu`: the CUDA kernels and `search` beside PyTorch on the same card."""

import os
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
import torch

import processes
import report
from callers import ALL, OWN, TENANTS, calling
from measuring import US, Case, measure
from tensorwire import Client, Pipeline, Ragged, column
from tensorwire_service import Embedded
from tensorwire_service.engine.program import Call, single_op
from tensorwire_service.kernels.backend import DeviceContext
from tensorwire_service.ops.catalog import OPS
from tensorwire_service.resources.limits import Limits
from tensorwire_service.runtime.service import Service

LOGITS, TABLE, PICKED, SEQUENCES = (1024, 50304), (4_000_000, 64), 1_000_000, 65_536
SEARCHED = (10_000_000, 128), (2_000_000, 768)
VECTORS, K, ROUNDS = column("items", "embedding"), 10, 9
# The ratios to PyTorch's float32, by the number of queries.
SEARCH_TARGETS = {1: 2, 32: 4, 256: 4}
CALLERS, CALLERS_TARGET = 64, 5000
DEVICE = "cuda"
rng = np.random.default_rng(0)


def finished(call):
    """Kernels run in the background, so a call is timed until the device is idle."""
    return lambda: (call(), torch.cuda.synchronize())[0]


def on_host(result) -> np.ndarray:
    return np.asarray(result.cpu() if isinstance(result, torch.Tensor) else result)


def kernel_cases() -> Iterator[Case]:
    """Operands and results stay on the device, for both sides."""
    from tensorwire_service.kernels import cuda
    from tensorwire_service.kernels.cuda.tensor import fetched

    service = Service(Path(tempfile.gettempdir()), 1, Limits())

    def case(name, target, op, inputs, peer, theirs, **attributes) -> Case:
        program = single_op(OPS[op], attributes)

        def ours():
            ctx = DeviceContext(service.pool, service.limits)
            ctx.backend = cuda
            return next(iter(service.execute(Call(program, inputs), ctx).values()))

        calls = {US: finished(ours), peer: finished(theirs)}
        # A plain copy gives another result; the tests check these ops.
        essence = on_host if peer == "PyTorch" else lambda _: 0
        return Case(name, calls, target=target, essence=essence)

    def copy_of(nbytes: int):
        """Reads and writes this much in all."""
        return torch.empty(nbytes // 2, dtype=torch.uint8, device=DEVICE).clone

    logits = rng.standard_normal(LOGITS, np.float32)
    x, same = {"x": fetched(logits)}, torch.from_numpy(logits).to(DEVICE)
    yield case(f"topk k=10, {LOGITS}", 1, "topk", x, "PyTorch", lambda: same.topk(10)[0], k=10)
    yield case(f"argmax, {LOGITS}", 1, "argmax", x, "PyTorch", lambda: same.argmax(1), axis=1)

    table = rng.standard_normal(TABLE, np.float32)
    inputs = {"x": fetched(table), "indices": fetched(rng.integers(0, len(table), PICKED))}
    copy = copy_of(2 * PICKED * table[0].nbytes)
    yield case(f"gather {PICKED:,} rows of {TABLE}", 0.7, "gather", inputs, "a copy", copy)

    lengths = rng.integers(0, 129, SEQUENCES)
    ragged = Ragged.from_lengths(np.ones((lengths.sum(), 16), np.float32), lengths)
    inputs = {"x": Ragged._trusted(fetched(ragged.values), ragged.offsets)}
    copy = copy_of(ragged.values.nbytes + SEQUENCES * int(lengths.max()) * (16 * 4 + 1))
    yield case(f"unpack {SEQUENCES:,} sequences", 0.7, "unpack", inputs, "a copy", copy)


@contextmanager
def serving(items: dict[str, np.ndarray]) -> Iterator[tuple[processes.Running, Client]]:
    """A server whose searches of `items` run on the GPU."""
    with tempfile.TemporaryDirectory() as folder:
        query, p = items["embedding"][0], Pipeline()
        with Embedded(folder) as loader:  # Its search leaves the quantized index in the folder.
            loader.tables.put("items", items)
            loader.search(query, VECTORS, k=1)
            loader._service.tables.wait_for_indexes()
        with (
            processes.tensorwire("--device=cuda", f"--data-dir={folder}") as server,
            Client(server.url, processes.KEY, timeout=600) as tw,
        ):
            p.output(best=p.search(query, VECTORS, k=1).values)
            with redirect_stdout(None):
                deadline = time.monotonic() + 120
                while tw.explain(p)["steps"][0]["device"] == "cpu":  # The worker checks the index.
                    assert time.monotonic() < deadline, "the search never reached the GPU"
                    time.sleep(0.5)
            yield server, tw


def search_rows(tw: Client, items: dict[str, np.ndarray]) -> Iterator[list[str]]:
    """Ours is a request to a server. For all, queries start on the host and results end there."""
    table, price = (torch.from_numpy(items[name]).to(DEVICE) for name in ("embedding", "price"))
    halves, shape = table.half(), items["embedding"].shape

    def ours(queries: np.ndarray, is_filtered: bool) -> np.ndarray:
        where = column("items", "price") < 0.5 if is_filtered else None
        return tw.search(queries, VECTORS, where=where, k=K).values.values.reshape(-1, K)

    def theirs(matrix: torch.Tensor, queries: np.ndarray, is_filtered: bool) -> np.ndarray:
        scores = torch.mm(torch.from_numpy(queries).to(DEVICE, matrix.dtype), matrix.T)
        if is_filtered:
            scores.masked_fill_(price >= 0.5, -torch.inf)
        return on_host(scores.topk(K).values)

    for (count, target), is_filtered in product(SEARCH_TARGETS.items(), (False, True)):
        given = rng.standard_normal((count, shape[1]), np.float32), is_filtered
        calls = {US: partial(ours, *given), "float32": partial(theirs, table, *given)}
        np.testing.assert_allclose(calls[US](), calls["float32"](), 1e-4)
        calls["float16"] = partial(theirs, halves, *given)
        us, single, half = measure(Case("search", calls, tolerance=1e-2), ROUNDS).seconds.values()
        times = [f"{1000 * each:.3g}" for each in (us, single, half)]
        ratios = [report.cell(single / us, target), f"{target}x", f"{half / us:.1f}x"]
        yield [str(shape), str(count), "`price < 0.5`" * is_filtered, *times, *ratios]


def caller_rows(server: processes.Running, shape: tuple[int, int]) -> Iterator[list[str]]:
    with calling(server, rng.standard_normal((256, shape[1]), np.float32), CALLERS, K) as load:
        for path, title in ((ALL, ""), (OWN, "its own tenant's 1%")):
            rate, company = np.median([load(path) for _ in range(3)], axis=0)
            yield [str(shape), title, f"{rate:,.0f}", f"{company:.1f}"]


def searches() -> Iterator[str]:
    alone, together = [], []
    for rows, width in SEARCHED:
        items = {
            "embedding": rng.standard_normal((rows, width), np.float32),
            "price": rng.random(rows, np.float32),
            "tenant": rng.integers(0, TENANTS, rows),
        }
        with serving(items) as (server, tw):
            alone += search_rows(tw, items)
            together += caller_rows(server, (rows, width))
        torch.cuda.empty_cache()
    times = [f"{name}, ms" for name in (US, "PyTorch float32", "PyTorch float16")]
    ratios = ["over float32", "target", "over float16"]
    yield report.table(["table", "queries", "filter", *times, *ratios], alone)
    rates = [f"searches a second (target {CALLERS_TARGET:,})", "queries a scan"]
    yield report.table(["table", f"filter of each of {CALLERS} callers", *rates], together)


if __name__ == "__main__":
    if not torch.cuda.is_available() or os.environ.get("NUMBA_ENABLE_CUDASIM") == "1":
        raise SystemExit("This needs a GPU, and a build of PyTorch for CUDA.")
    print(torch.cuda.get_device_name(), *searches(), sep="\n\n", end="\n\n")
    print(report.ratios([measure(case, ROUNDS) for case in kernel_cases()]))
