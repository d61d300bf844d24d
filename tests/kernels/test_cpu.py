"""Compiling, caching and the pool."""

import gc
import shutil
import threading
from concurrent.futures import Future
from pathlib import Path

import numpy as np
import pytest

from support.checks import python
from support.servers import eventually
from tensorwire import Pipeline, Ragged
from tensorwire._core.dtypes import DTYPES
from tensorwire_service.kernels import drivers
from tensorwire_service.kernels.backend import DeviceContext
from tensorwire_service.kernels.cpu import jit
from tensorwire_service.kernels.cpu.indexing import gather
from tensorwire_service.kernels.cpu.pointwise import drivers as pointwise
from tensorwire_service.kernels.cpu.pointwise import interpreter
from tensorwire_service.kernels.cpu.simd import loops
from tensorwire_service.resources import deadline
from tensorwire_service.resources.context import ExecContext
from tensorwire_service.resources.limits import Limits
from tensorwire_service.resources.pool import Pool
from tensorwire_service.resources.time_slice import (
    Reschedule,
    SchedulingClass,
    TimeSlice,
    WouldBlock,
)


def test_the_reference_tests_pass_with_bounds_checks_on():
    tests = [
        "tests/ops",
        "tests/engine/test_fusion.py",
        "tests/engine/test_fused_scores.py",
        "tests/engine/test_late_interaction.py",
        "-m",
        "hypothesis",
        "-k",
        "tiny",
    ]
    status, output = python(
        "-m", "pytest", "-q", *tests, NUMBA_BOUNDSCHECK="1", NUMBA_OPT="1", EXAMPLES="20"
    )
    assert status == 0, output[-4000:]


OVERRUN = """
import numpy as np
from tensorwire_service.kernels.cpu.indexing.gather import take
from tensorwire_service.resources.context import Limits, Pool, ExecContext
take(ExecContext(Pool(1), Limits()), np.zeros((2, 3)), np.array([2]))
"""


def test_bounds_checks_reach_into_intrinsics():
    assert "IndexError" in python("-c", OVERRUN, NUMBA_BOUNDSCHECK="1")[1]


AT_A_PAGES_END = """
import ctypes, mmap
import numpy as np
from tensorwire_service import Embedded
tw, memory = Embedded(), np.frombuffer(mmap.mmap(-1, 2 * mmap.PAGESIZE), np.uint8)
beyond = ctypes.c_void_p(memory.ctypes.data + mmap.PAGESIZE)
assert ctypes.CDLL(None).mprotect(beyond, ctypes.c_size_t(mmap.PAGESIZE), 0) == 0
page = memory[: mmap.PAGESIZE].view(np.float16)
page[:] = np.arange(len(page)) % 7
for width in range(1, 140):
    x = page[-3 * width :].reshape(3, width)
    for axis in (0, 1):
        assert (tw.sum(x, axis=axis) == x.sum(axis)).all()
        assert (tw.argmax(x, axis=axis) == x.argmax(axis)).all()
    assert (tw.topk(x, k=1).values[:, 0] == x.max(1)).all()
"""


def test_a_last_vector_reads_nothing_from_the_next_page():
    assert python("-c", AT_A_PAGES_END) == (0, "")


ORDERING = """
import numpy as np
from tensorwire_service import Embedded
x = np.random.default_rng(0).normal(size=(3, 1000)).astype(np.float32)
assert (Embedded().argmax(x, axis=1) == x.argmax(1)).all()
assert (Embedded().astype(x.astype(np.float16), "float32") == x.astype(np.float16)).all()
"""


def test_kernels_are_right_on_a_cpu_without_vector_extensions():
    assert python("-c", ORDERING, NUMBA_CPU_NAME="generic", NUMBA_CPU_FEATURES="") == (0, "")


def test_the_cache_is_used_and_may_be_damaged(tmp_path):
    def run():
        status, output = python(
            "-c", ORDERING, NUMBA_CACHE_DIR=str(tmp_path), NUMBA_DEBUG_CACHE="1"
        )
        assert status == 0, output
        return output

    assert "data saved" in run()
    assert "data saved" not in run()
    for path in tmp_path.rglob("*.nbc"):
        path.write_bytes(b"damaged")
    run()


def test_a_change_to_any_kernel_file_renames_the_cache(tmp_path, monkeypatch):
    kernels = Path(jit.__file__).parents[1]
    copy = shutil.copytree(kernels, tmp_path / "copy", ignore=shutil.ignore_patterns("__pycache__"))
    monkeypatch.setattr(jit, "__file__", str(copy / Path(jit.__file__).relative_to(kernels)))
    files, names = list(copy.rglob("*.py")), {jit._fingerprint.__wrapped__()}
    for path in files:
        path.write_text(path.read_text() + "# changed\n")
        names.add(jit._fingerprint.__wrapped__())
    assert len(names) == len(files) + 1 > 50


def test_the_event_loop_neither_compiles_nor_runs_long(monkeypatch):
    def take(rows):
        ctx = ExecContext(Pool(1), Limits(), time_slice=TimeSlice(SchedulingClass.INLINE))
        return gather.take(ctx, np.zeros((2, 3)), np.zeros(rows, np.int64))

    gather._take.compile((np.dtype(np.int64),) * 2)
    assert take(2).shape == (2, 3)
    with pytest.raises(Reschedule):
        take(100_000)
    monkeypatch.setattr(gather._take, "_compiled", {})
    monkeypatch.setattr(jit._compiler, "submit", lambda *_: Future())
    with pytest.raises(WouldBlock):
        take(2)


@pytest.mark.parametrize("name", ["float16", "bfloat16"])
def test_halves_leave_the_event_loop_for_numpy_to_convert_but_not_to_be_copied(name):
    x = np.ones(50_000, DTYPES[name])
    assert (
        pointwise.copied(
            ExecContext(Pool(1), Limits(), time_slice=TimeSlice(SchedulingClass.INLINE)), x
        )
        == x
    ).all()
    with pytest.raises(Reschedule):
        pointwise.copied(
            ExecContext(Pool(1), Limits(), time_slice=TimeSlice(SchedulingClass.INLINE)),
            x,
            DTYPES["int32"],
        )


def test_the_warm_up_gives_way_to_requests_and_one_that_leaves_harms_no_other(monkeypatch):
    built, may_finish, has_begun = [], threading.Semaphore(0), threading.Semaphore(0)

    def build(_kernel, dtypes):
        has_begun.release()
        assert may_finish.acquire(timeout=60)
        built.append(dtypes[0].name)
        return lambda _: "ran"

    def copy(_x: jit.Items) -> None: ...

    def postponed(dtype):
        ctx = ExecContext(Pool(1), Limits(), time_slice=TimeSlice(SchedulingClass.INLINE))
        with pytest.raises(WouldBlock) as raised:
            kernel(ctx, np.zeros(1, dtype))
        assert not raised.value.is_computing
        return ctx, raised.value.future

    monkeypatch.setattr(jit, "KERNELS", [])
    monkeypatch.setattr(jit, "_RIGHT_OF_WAY_SECONDS", 60)
    monkeypatch.setattr(jit, "_requests", jit._Requests())
    monkeypatch.setattr(jit.Kernel, "_build", build)
    kernel, stop = jit.Kernel(copy, ["float32", "float64"]), threading.Event()
    warming = threading.Thread(target=jit.warm_up, args=[stop])
    warming.start()
    assert has_begun.acquire(timeout=60)
    (_, first), (_, leaving), (ctx, staying) = map(postponed, ["int8", "int16", "int16"])
    eventually(jit._requests.have_right_of_way)
    assert leaving.cancel()
    may_finish.release(4)
    first.result(60), staying.result(60)
    assert kernel(ctx, np.zeros(1, "int16")) == "ran"
    stop.set()
    warming.join()
    assert built[1:] == ["int8", "int16"]


def test_compiling_on_the_callers_thread_does_not_count_toward_the_time_out(monkeypatch):
    now = [0]

    def build(*_):
        now[0] += 5
        return lambda *_: None

    monkeypatch.setattr(deadline, "monotonic", lambda: now[0])
    monkeypatch.setattr(gather._take, "_compiled", {})
    monkeypatch.setattr(jit.Kernel, "_build", build)
    ctx = ExecContext(Pool(1), Limits(compute_timeout=1))
    gather.take(ctx, np.zeros(2), np.zeros(1, np.int64))
    ctx.deadline.check()
    assert now == [5]


def test_a_driver_with_no_gpu_kernel_downloads_its_operands():
    class OnDevice:
        download = True

        def __array__(self, dtype=None, copy=None):
            return np.array([1.5, 2.5], np.float32)

    ctx, out = DeviceContext(Pool(1), Limits()), np.empty(2)
    drivers.apply_into(ctx, np.add, (OnDevice(), np.array(1)), out)
    assert out.tolist() == [2.5, 3.5]
    drivers.copy_into(ctx, out, source=OnDevice())
    assert out.tolist() == [1.5, 2.5]


def test_warm_up_covers_float32_and_int64(local, monkeypatch):
    for kernel in jit.KERNELS:
        monkeypatch.setattr(kernel, "_compiled", {})
    for group in loops.GROUPS.values():
        monkeypatch.setattr(group, "_addresses", {})
    monkeypatch.setattr(interpreter, "_cache", {})
    jit.warm_up(threading.Event())
    monkeypatch.setattr(jit.Kernel, "compile", lambda *given: pytest.fail(f"compiled {given}"))
    for dtype in (np.float32, np.int64):
        for shape in ((2, 5), (2, 5, 3), (2, 1_200_000), (1, 300_000, 2)):
            x = np.random.default_rng(0).integers(-(2**62), 2**62, shape).astype(dtype)
            lengths = np.ones(len(x), int)
            for name in ("sort", "argsort", "argmax", "min", "sum", "mean", "softmax", "cumsum"):
                getattr(local, name)(x, axis=1)
            local.take_along_axis(x, local.topk(x, k=2, axis=1).indices, axis=1)
            for name in ("pack", "sequence_mask", "sequence_reverse", "sequence_last"):
                getattr(local, name)(x, lengths)
                getattr(local, name)(x.swapaxes(0, 1), lengths, axis=0)
            for name in DTYPES:
                local.astype(x % 2, name)
            local.unpack(local.ngrams(x, 2))
        x = np.arange(1, 4, dtype=dtype)
        for name in ("add", "true_divide", "remainder", "power", "less", "logical_and"):
            getattr(local, name)(x, x), getattr(local, name)(x, 1.5)
        local.where(x, local.exp(x), local.logical_not(x))
        table, ids = np.ones((9000, 2), dtype), Ragged.from_rows([[1] * 200_000, [2]])
        p = Pipeline()
        users = p.mean(p.multiply(p.gather(p.input("t"), p.input("ids")), 2), axis=1)
        scores = p.matmul(p.astype(users, dtype), p.input("t"), transpose_y=True)
        p.output(best=p.topk(scores, p.input("ids"), k=2).indices)
        assert local.run(p, t=table, ids=ids)["best"].shape == (2, 2)
        assert local.lookup([5], [5]).tolist() == [0]


def test_the_pool_shares_work_within_its_bound_and_never_deadlocks():
    pool, threads, both_running = Pool(2), set(), threading.Barrier(2, timeout=60)
    pool.share(lambda _: both_running.wait(), 2)

    def request():
        pool.share(lambda _: pool.share(lambda _: threads.add(threading.get_ident()), 9), 9)

    for future in [pool.submit(request) for _ in range(20)]:
        future.result(60)
    assert len(threads) <= 2
    assert pool.idle == 2
    with pytest.raises(ZeroDivisionError):
        pool.share(lambda index: 1 / (index - 5), 9)


def test_a_kernels_first_call_makes_no_numba_type(monkeypatch):
    """Threads that made the same type at once could be left with no matching definition."""

    @jit.kernel(warm=[])
    def count(items: jit.Items) -> int:
        return len(items)

    writable = np.empty(3, [("never seen", np.uint8)])
    compiled = count.compile((writable.dtype,))
    gc.collect()
    monkeypatch.delattr("numba.core.types.abstract._autoincr")
    assert compiled(writable) == 3
