"""Plans in the GPU worker, against the CPU."""

import socket

import numpy as np
import pytest

from support.checks import assert_same, python, refused
from support.gpus import DEVICE, ON_HARDWARE, with_gpu
from support.servers import eventually
from support.strategies import filled
from tensorwire import Pipeline, Ragged, column
from tensorwire._core.dtypes import BFLOAT16, DTYPES
from tensorwire_service.engine.remote.gpu import channel
from tensorwire_service.formats import json
from tensorwire_service.kernels.drivers import Mask, on_host
from tensorwire_service.ops.catalog import OPS
from tensorwire_service.resources.limits import Limits

rng = np.random.default_rng(0)


@pytest.fixture(scope="module")
def gpu_service(tmp_path_factory):
    """A test here counts what its worker holds, and the shared one may hold other tables."""
    with with_gpu(tmp_path_factory.mktemp("gpu")) as embedded:
        yield embedded


@pytest.mark.parametrize("op", OPS.values(), ids=list(OPS))
def test_each_op_takes_inputs_that_were_made_on_the_device(gpu, local, op):
    inputs = {name: json.to_value(given) for name, given in op.example.inputs.items()}
    # A mask times 1 would be integers, but times itself it is the same mask.
    ones = {name: name if value.dtype == bool else 1 for name, value in inputs.items()}
    steps = [{"id": f"{n}_1", "op": "multiply", "inputs": {"x": n, "y": ones[n]}} for n in inputs]
    made = {name: f"{name}_1" for name in inputs}
    made = {"xs": list(made.values())} if "xs" in op.inputs else made
    steps.append({"id": "last", "op": op.name, "inputs": made, "attrs": op.example.attributes})
    names = op.outputs(op.attributes.checked(op.example.attributes)) or ["out0", "out1"]
    plan = {"steps": steps, "outputs": {name: f"last.{name}" for name in names}}
    before = gpu._service.gpu.requests
    assert_same(gpu.run(plan, **inputs), local.run(plan, **inputs), "value")
    assert gpu._service.gpu.requests == before + 1


@pytest.mark.parametrize("dtype", ["float32", "int64", "bfloat16", "uint8"])
def test_fibers_longer_than_a_block_and_a_piece(gpu, local, dtype):
    lengths = [70_000, 0, 3, 2049, 1] if ON_HARDWARE else [58, 0, 3, 9, 1]
    x = Ragged.from_lengths(filled(rng, (sum(lengths), 2), DTYPES[dtype]), lengths)
    scores = Ragged(x.values[:, 0], x.offsets)
    seen = Ragged.from_rows([local.topk(scores, k=2).indices[0], [], [-1], [0, 0], [0]])
    for call in (
        lambda tw: tw.argsort(x, axis=1, descending=True),
        lambda tw: tw.topk(x, k=3, axis=1, largest=False),
        lambda tw: tw.topk(scores, seen, k=2),
        lambda tw: tw.topk(scores, seen, k=lengths[0] // 2),
        lambda tw: tw.argmin(x, axis=1, fill=-1),
    ):
        assert_same(call(gpu), call(local))


def test_weak_results_and_references_work_in_the_worker(gpu):
    steps = [
        {"id": "rest", "op": "subtract", "inputs": {"x": 1, "y": "alpha"}},
        {"id": "scaled", "op": "multiply", "inputs": {"x": "x", "y": "rest"}},
        {"id": "k", "op": "add", "inputs": {"x": "n", "y": 1}},
        {"id": "best", "op": "topk", "inputs": {"x": "scaled"}, "attrs": {"k": {"ref": "k"}}},
    ]
    plan = {"steps": steps, "outputs": {"best": "best.values", "k": "k"}}
    x, worker = np.float32([2, 8, 4]), gpu._service.gpu
    # The second k is a tensor, so the plan cannot be inferred and stays on the CPU.
    for n, requests in ((1, 1), (np.int64(1), 0)):
        before = worker.requests
        expected = {"best": np.float32([4, 2]), "k": np.array(2)}
        assert_same(gpu.run(plan, x=x, alpha=0.5, n=n), expected)
        assert worker.requests == before + requests


@pytest.mark.parametrize("mode", ["raise", "clip", "wrap"])
def test_indices_made_on_the_device_are_checked_there(gpu, local, mode):
    p = Pipeline()
    p.output(out=p.gather(p.input("x"), p.subtract(p.input("i"), 3), mode=mode))
    x, good, bad = np.arange(3.0), np.int32([0, 5, 2]), np.int32([0, 6, -9])
    assert_same(gpu.run(p, x=x, i=good), local.run(p, x=x, i=good))
    if mode == "raise":
        with refused("index_out_of_range", "step gather_2", "index 3 at entry 1", "3 entries"):
            gpu.run(p, x=x, i=bad)
    else:
        assert_same(gpu.run(p, x=x, i=bad), local.run(p, x=x, i=bad))


def on_the_device(tw, x, dtype):
    p = Pipeline()
    p.output(out=p.astype(p.gather(p.input("x"), [0]), dtype))
    return tw.run(p, x=x[np.newaxis])["out"][0]


@pytest.mark.parametrize("half", [np.dtype(np.float16), BFLOAT16], ids=str)
def test_halves_convert_as_numpy_does(gpu, half):
    bits = np.arange(1 << 16) if ON_HARDWARE else rng.integers(0, 1 << 16, 100)
    edges = [0, 1, 2, 0x7F, 0x80, 0x3FF, 0x400, 0x7BFF, 0x7C00, 0x7F7F, 0x7F80, 0x8000]
    bits = np.append(bits, edges).astype(np.uint16)
    with np.errstate(all="ignore"):
        low, high = ((bits + step).view(half).astype(float) for step in (0, 1))
        assert_same(on_the_device(gpu, bits.view(half), "float32"), np.float32(low), "value")
        for wide in (np.float32, np.float64):
            ties = np.append((low + high) / 2, [65520, 3.4e38, 1e-44]).astype(wide)
            x = np.concatenate([ties, np.nextafter(ties, 0), np.nextafter(ties, 2 * ties)])
            got, want = on_the_device(gpu, x, half.name), x.astype(half)
            assert_same(got, want, "value")
            assert (np.signbit(got) == np.signbit(want))[~np.isnan(x)].all()


def test_a_cast_on_the_device_refuses_what_does_not_fit(gpu):
    assert on_the_device(gpu, np.float32([1.9, -2.5]), "int8").tolist() == [1, -2]
    assert on_the_device(gpu, np.float32([-0.0, 1e-45, np.nan]), "bool").tolist() == [0, 1, 1]
    with refused("invalid_input", "uint8 cannot hold 256.0"):
        on_the_device(gpu, np.float32([1, 256]), "uint8")


def test_a_device_that_runs_out_of_memory_is_restarted(tmp_path):
    with with_gpu(tmp_path, memory_limit=2**62) as tw:
        worker = tw._service.gpu
        eventually(lambda: worker.is_up, 600)
        with refused("limit_exceeded", "does not fit in memory"):
            tw.unpack([[1]], length=2**50)
        assert worker.fallbacks == {"out_of_memory": 1}
        eventually(lambda: worker.restarts and worker.is_up, 600)
        assert (tw.argmax([1, 2]), worker.requests) == (1, 1)


def test_a_table_is_uploaded_once_a_version_and_only_the_answer_returns(gpu, local):
    p = Pipeline()
    seen = p.input("history")
    user = p.sum(p.gather(column("items"), seen), axis=1)
    best = p.topk(p.matmul(user, column("items"), transpose_y=True), seen, k=1)
    p.output(best=p.gather(column("items"), best.indices))
    moved, history = gpu._service.gpu.transferred, Ragged.from_rows([[1, 2]])

    def run():
        moved.clear()
        best = gpu.run(p, history=history)["best"]
        assert_same(best, local.run(p, history=history)["best"])
        assert moved["out"] == best.nbytes + 8  # And the flag of the indices' check.
        return moved["in"]

    for _ in range(2):
        table = filled(rng, (66 * 3, 4), "float32", tame=True)
        for tw in (gpu, local):
            tw.tables.put("items", table)
        assert run() - run() == table.nbytes
        assert gpu._service.gpu.memory == table.nbytes


@pytest.mark.parametrize("length", [3, 40_000 if ON_HARDWARE else 30])
def test_no_dense_op_uploads_offsets(gpu, local, length):
    x = filled(rng, (16, length), "float32", tame=True)
    moved = gpu._service.gpu.transferred
    for call in (
        lambda tw: tw.topk(x, k=2),
        lambda tw: tw.sort(x),
        lambda tw: tw.argmax(x, axis=1),
        lambda tw: tw.sum(x, axis=1),
        lambda tw: tw.max(x, axis=0),
        lambda tw: tw.ngrams(x, 2),
        lambda tw: tw.sequence_reverse(x),
    ):
        moved.clear()
        assert_same(call(gpu), call(local), "value")
        assert 0 <= moved["in"] - x.nbytes < 8 * len(x)  # A cast has instructions.


def test_shared_memory_is_reused_and_what_is_kept_does_not_change(monkeypatch):
    monkeypatch.delattr("os.memfd_create", raising=False)  # conda's builds of Python lack it.
    monkeypatch.setattr(channel, "BUFFER_BYTES", 4096)
    ours, theirs = (channel.Channel(each.detach()) for each in socket.socketpair())

    def passed(x, **options):
        ours.send({}, ours.write({"x": x}))
        return theirs.receive(**options)[1]["x"]

    sent = [np.arange(size) + size for size in (600, 3, 0, 512, 513, 9)]
    assert_same([passed(x, to_keep=True) for x in sent], sent)
    assert passed(sent[1]).ctypes.data == passed(sent[3]).ctypes.data
    ours.close(), theirs.close()


def test_the_worker_measures_its_rates_and_small_work_then_stays_here(gpu, monkeypatch):
    worker = gpu._service.gpu
    monkeypatch.setattr(worker, "rates", None)
    before = worker.memory, worker.requests
    worker.measure(gpu._service.pool)
    cpu, device, *others = worker.rates
    assert min(cpu.step, cpu.scan, device.step, device.scan) > 0 <= min(*cpu, *device, *others)
    assert gpu.argmax([1, 3, 2]) == 1
    assert worker.memory <= before[0] and worker.requests == before[1]


def test_a_product_of_integers_stays_on_the_cpu_and_says_so(gpu):
    p, before = Pipeline(), gpu._service.gpu.requests
    p.output(best=p.argmax(p.matmul([[1, 2]], [[1, 0], [0, 1]]), axis=1))
    assert gpu.run(p)["best"].tolist() == [1]
    assert {step["device"] for step in gpu.explain(p)["steps"]} == {"cpu"}
    assert gpu._service.gpu.requests == before


@pytest.mark.skipif(not ON_HARDWARE, reason="the simulator has no pool")
def test_the_limit_bounds_what_cupy_has_cached():
    code = """if True:
        import cupy
        from tensorwire_service.kernels.cuda.memory import MEMORY

        MEMORY.set_limit(64 << 20)
        for mib in range(10, 60, 3):
            MEMORY.allocate(mib << 20, 1)
            assert cupy.get_default_memory_pool().total_bytes() <= 64 << 20
    """
    status, output = python("-c", code)
    assert status == 0, output


def test_the_worker_explains_each_step_with_its_device(gpu, local):
    p = Pipeline()
    x, chosen = p.input("x") * 2, p.input("chosen")
    p.output(totals=p.sum(x[[[0, 1]]], axis=1), kept=x[chosen] @ x.T, grown=p.cumsum(x))
    inputs = {"x": np.float32([[1, 2], [3, 4]]), "chosen": [False, True]}
    assert_same(gpu.run(p, **inputs), local.run(p, **inputs), "value")
    on_gpu, on_cpu = (tw.explain(p, **inputs)["steps"] for tw in (gpu, local))
    for key in ("id", "outputs", "fused_with"):
        assert [step[key] for step in on_gpu] == [step[key] for step in on_cpu]
    devices = {step["op"]: step["device"] for step in on_gpu}
    assert (devices["sum"], devices["matmul"], devices["cumsum"]) == (DEVICE, DEVICE, "cpu")
    assert on_gpu[0]["bytes"] >= inputs["x"].nbytes


def test_a_mask_and_the_chains_without_a_kernel_are_right_in_the_worker(gpu, local):
    p, table = Pipeline(), filled(rng, (6, 2), DTYPES["float32"], tame=True)
    scores = p.input("table")[:2] @ p.input("table").T * 2 + p.input("table")[:, 0]
    best = p.topk(scores, [[0], [1]], p.input("table")[:, 1] * 1 > 0, k=3)
    p.output(values=best.values, indices=best.indices)
    p.output(late=p.max(p.input("documents")[[1, 0]] @ p.input("table").T, axis=1))
    p.output(squares=p.sum(p.input("table") * p.input("table"), axis=1))
    p.output(has_positive=p.any(p.input("table") > 0, axis=0))
    inputs = {"table": table, "documents": Ragged.from_lengths(table, [2, 4])}
    assert_same(gpu.run(p, **inputs), local.run(p, **inputs), "value")


@pytest.mark.parametrize(
    "where", [[[True], [False], [True]], np.True_, [[True, False], [True], []]]
)
@pytest.mark.parametrize("exclude", [None, [[0], [], []]])
def test_a_mask_that_the_device_has_spread_reaches_the_hosts_kernel(gpu, local, where, exclude):
    x = Ragged.from_lengths(np.float32([1, 5, 4]), [2, 1, 0])
    assert_same(gpu.topk(x, exclude, where, k=2), local.topk(x, exclude, where, k=2))


def test_device_tensors_are_downloaded_at_any_depth():
    class OnDevice:
        download = None

        def __array__(self, dtype=None, copy=None):
            return np.arange(2)

    nested = on_host({"masks": [(Mask(OnDevice(), None),)]})
    [(mask,)] = nested["masks"]
    assert type(mask) is Mask and type(mask.flags) is np.ndarray


def test_chains_too_large_for_their_steps_fuse_on_the_workers_host(gpu, local, monkeypatch):
    monkeypatch.setattr(gpu._service, "limits", Limits(max_request_bytes=30_000_000))
    p, table = Pipeline(), rng.normal(size=(50_000, 8)).astype(np.float32)
    scores = p.input("q") @ p.input("table").T * 2 + p.input("bias")
    p.output(best=p.topk(scores, where=p.input("wanted"), k=2).indices)
    p.output(late=p.max(p.input("documents") @ p.input("q").T, axis=1))
    inputs = {"q": table[:200], "table": table, "bias": table[:, 0], "wanted": table[:, 1] > 0}
    inputs["documents"] = Ragged.from_lengths(table, [20] * 2500)
    assert_same(gpu.run(p, **inputs), local.run(p, **inputs), "value")
