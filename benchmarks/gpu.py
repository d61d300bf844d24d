"""`make bench-gpu`: the CUDA kernels and `search` beside PyTorch on the same card."""

import os
import tempfile
import time
from collections.abc import Iterator
from contextlib import redirect_stdout
from pathlib import Path

import numpy as np
import torch

import processes
import report
from measuring import US, Case, measure
from tensorwire import Client, Pipeline, Ragged, column
from tensorwire_service import Embedded
from tensorwire_service.engine.program import Call, single_op
from tensorwire_service.kernels.backend import DeviceContext
from tensorwire_service.ops.catalog import OPS
from tensorwire_service.resources.limits import Limits
from tensorwire_service.runtime.service import Service

LOGITS, TABLE, PICKED, SEQUENCES = (1024, 50304), (4_000_000, 64), 1_000_000, 65_536
ITEMS, QUERIES = (10_000_000, 128), (1, 32, 256)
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


def search_cases() -> Iterator[Case]:
    """Ours is a request to a server. For both, queries start on the host and results end there."""
    table = rng.standard_normal(ITEMS, np.float32)
    same = torch.from_numpy(table).to(DEVICE)
    with tempfile.TemporaryDirectory() as folder:
        with Embedded(folder) as loader:  # Its search leaves the int8 copy in the folder.
            loader.tables.put("t", table)
            loader.search(table[0], column("t"), k=1)
            loader._service.tables.wait_for_indexes()
        with processes.tensorwire("--device=cuda", f"--data-dir={folder}") as server:
            tw, p = Client(server.url, processes.KEY, timeout=600), Pipeline()
            p.output(best=p.search(table[0], column("t"), k=1).values)
            with redirect_stdout(None):
                deadline = time.monotonic() + 120
                while tw.explain(p)["steps"][0]["device"] == "cpu":  # The worker checks that copy.
                    assert time.monotonic() < deadline, "the search never reached the GPU"
                    time.sleep(0.5)
            for count in QUERIES:
                q = rng.standard_normal((count, ITEMS[1]), np.float32)
                calls = {
                    US: lambda q=q: tw.search(q, column("t"), k=10).values.values.reshape(-1, 10),
                    "PyTorch": lambda q=q: on_host(
                        torch.mm(torch.from_numpy(q).to(DEVICE), same.T).topk(10).values
                    ),
                }
                yield Case(f"search k=10, {count} queries, {ITEMS}", calls, 2, tolerance=1e-4)


if __name__ == "__main__":
    if not torch.cuda.is_available() or os.environ.get("NUMBA_ENABLE_CUDASIM") == "1":
        raise SystemExit("This needs a GPU, and a build of PyTorch for CUDA.")
    results = [measure(case, 9) for cases in (search_cases, kernel_cases) for case in cases()]
    print(torch.cuda.get_device_name(), report.ratios(results), sep="\n\n")
