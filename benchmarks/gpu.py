"""`make bench-gpu`: the CUDA kernels beside PyTorch's, and a server's GPU beside its CPU."""

import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch

import processes
import report
from measuring import US, Case, measure
from tensorwire import Client, Pipeline, Ragged, column
from tensorwire_service.engine.program import Call, single_op
from tensorwire_service.kernels.backend import DeviceWork
from tensorwire_service.ops._catalog import OPS
from tensorwire_service.resources.limits import Limits
from tensorwire_service.runtime.service import Service

LOGITS, TABLE, PICKED, SEQUENCES = (1024, 50304), (4_000_000, 64), 1_000_000, 65_536
ITEMS, QUERIES = (10_000_000, 128), 32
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
            work = DeviceWork(service.pool, service.limits)
            work.backend = cuda
            return next(iter(service.execute(Call(program, inputs), work).values()))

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


def end_to_end():
    p = Pipeline()
    p.output(best=p.topk(p.matmul(p.input("q"), column("t"), transpose_y=True), k=10).values)
    queries = rng.standard_normal((QUERIES, ITEMS[1]), np.float32)
    with (
        tempfile.TemporaryDirectory() as folder,
        processes.tensorwire("--device=cuda", f"--data-dir={folder}") as on_gpu,
        processes.tensorwire("--device=cpu", f"--data-dir={folder}") as on_cpu,
    ):
        gpu, cpu = (Client(each.url, processes.KEY, timeout=600) for each in (on_gpu, on_cpu))
        cpu.tables.put("t", rng.standard_normal(ITEMS, np.float32))
        calls = {
            US: lambda: gpu.run(p, q=queries)["best"],
            f"our CPU path, {cpu.info()['threads']} threads": lambda: cpu.run(p, q=queries)["best"],
        }
        name = f"matmul + topk k=10, {QUERIES} queries, {ITEMS}"
        return measure(Case(name, calls, target=20, tolerance=1e-4), 9)


if __name__ == "__main__":
    if not torch.cuda.is_available() or os.environ.get("NUMBA_ENABLE_CUDASIM") == "1":
        raise SystemExit("This needs a GPU, and a build of PyTorch for CUDA.")
    results = [end_to_end(), *(measure(case, 9) for case in kernel_cases())]
    print(torch.cuda.get_device_name(), report.ratios(results), sep="\n\n")
