import errno
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from support.checks import refused
from support.servers import eventually
from support.stores import Doubling, new_context, open_column, open_store, put, staged_files
from tensorwire import column
from tensorwire._core.errors import invalid_input
from tensorwire_service import Embedded
from tensorwire_service.resources.memory import MemoryPool, Reservation
from tensorwire_service.resources.time_slice import SchedulingClass, TimeSlice, WouldBlock
from tensorwire_service.store.fs.folder import DataFolder
from tensorwire_service.store.indexes import building

NUMBERS = np.arange(5000)


@pytest.fixture
def store(tmp_path):
    with open_store(tmp_path) as store:
        put(store, "t", NUMBERS)
        yield store


def index_of(store, doubling, table="t"):
    return open_column(store, table).index(new_context(), doubling.kind)["twice"]


def if_ready(store, doubling, table="t"):
    return open_column(store, table).index_if_ready(new_context(), doubling.kind)


def postponed(store, doubling, ctx):
    with pytest.raises(WouldBlock) as raised:
        open_column(store, "t").index(ctx, doubling.kind)
    return raised.value.future


def test_callers_of_two_stores_share_one_build(store, tmp_path):
    doubling = Doubling(is_held=True)
    with open_store(tmp_path) as other, ThreadPoolExecutor(8) as pool:
        results = [pool.submit(index_of, each, doubling) for each in (store, other) * 4]
        doubling.has_started.wait()
        doubling.may_go_on.set()
        for result in results:
            assert np.array_equal(result.result(), 2 * NUMBERS)
            assert not result.result().flags.writeable
        assert other.index_bytes == store.index_bytes > NUMBERS.nbytes
    assert doubling.builds == 1
    assert not staged_files(tmp_path)


def test_lookup_saves_an_index_for_each_version(tmp_path):
    for keys, place in (([5, 6], 1), ([6, 5], 0)):
        with Embedded(tmp_path) as tw:
            version = tw.tables.put("t", keys).version
            assert tw.lookup(column("t"), 6) == place
        [path] = (tmp_path / "tables/t" / version).glob("*.index")
        built = path.stat().st_mtime_ns
        with Embedded(tmp_path) as tw:
            assert tw.lookup(column("t"), 6) == place
        assert path.stat().st_mtime_ns == built


def overwrite_keeping_the_time(path):
    before = path.stat()
    with path.open("r+b") as file:
        file.seek(800)
        file.write(b"\xff" * 8)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.mark.parametrize("is_mapped", [False, True])
@pytest.mark.parametrize(
    "damage",
    [
        overwrite_keeping_the_time,
        lambda path: path.unlink(),
        lambda path: os.truncate(path, 0),
        lambda path: os.truncate(path, 4096),
        lambda path: path.write_bytes(bytes(path.stat().st_size)),
        lambda path: next(path.parents[2].glob("u/*/*.index")).replace(path),
    ],
)
def test_a_damaged_index_is_built_again(store, tmp_path, damage, is_mapped):
    doubling = Doubling()
    put(store, "u", NUMBERS[::-1])
    index_of(store, doubling), index_of(store, doubling, "u")
    damage(next(tmp_path.glob("tables/t/*/*.index")))
    with open_store(tmp_path) as fresh:
        for each in (store, fresh) if is_mapped else (fresh, store):
            assert np.array_equal(index_of(each, doubling), 2 * NUMBERS)
    assert doubling.builds == 3


def test_a_waiting_request_holds_no_thread_and_may_leave(store):
    doubling = Doubling(is_held=True)
    leaves, stays = (
        new_context(TimeSlice(SchedulingClass.LIGHT), max_request_bytes=100) for _ in range(2)
    )
    futures = [postponed(store, doubling, ctx) for ctx in (leaves, stays)]
    futures[0].cancel()
    doubling.may_go_on.set()
    futures[1].result()
    assert open_column(store, "t").index(stays, doubling.kind)["twice"][7] == 14
    assert (doubling.builds, stays.budget.held) == (1, 0)


def test_a_failure_reaches_each_waiter_and_then_passes(store, tmp_path):
    doubling = Doubling(is_held=True, failure=invalid_input("no good"))
    futures = [
        postponed(store, doubling, new_context(TimeSlice(SchedulingClass.LIGHT))) for _ in range(3)
    ]
    doubling.may_go_on.set()
    for future in futures:
        with refused("invalid_input", "no good"):
            future.result()
    assert not staged_files(tmp_path) and not list(tmp_path.rglob("*.index"))
    doubling.failure = None
    assert index_of(store, doubling)[7] == 14


def test_a_failure_in_the_background_is_tried_again_only_after_a_pause(store, monkeypatch, tune):
    tune(index_retry_seconds=50)
    doubling = Doubling(failure=RuntimeError("no good"))
    for _ in range(5):
        assert if_ready(store, doubling) is None
        store.wait_for_indexes()
    assert doubling.builds == 1
    doubling.failure, later = None, building.monotonic() + 51
    monkeypatch.setattr(building, "monotonic", lambda: later)
    assert if_ready(store, doubling) is None
    store.wait_for_indexes()
    assert if_ready(store, doubling)["twice"][7] == 14


def test_a_small_index_waits_for_no_long_build(store):
    endless = Doubling(is_held=True)
    put(store, "large", np.zeros(1 << 20, np.int64))
    put(store, "queued", NUMBERS)
    ctx = new_context(TimeSlice(SchedulingClass.LIGHT))
    with pytest.raises(WouldBlock):
        open_column(store, "large").index(ctx, endless.kind)
    assert if_ready(store, endless) is None
    quick = Doubling(name="other-1")
    assert if_ready(store, quick, "queued") is None
    assert index_of(store, quick, "queued")[7] == 14


def test_a_build_stops_when_its_version_goes_unless_somebody_waits(store, tmp_path):
    unwanted, wanted = Doubling(is_held=True), Doubling(is_held=True, name="other-1")
    if_ready(store, unwanted)
    future = postponed(store, wanted, new_context(TimeSlice(SchedulingClass.LIGHT)))
    unwanted.has_started.wait(), wanted.has_started.wait()
    with open_store(tmp_path, grace=0) as other:
        put(other, "t", [1])
    eventually(lambda: len(staged_files(tmp_path)) == 1)
    wanted.may_go_on.set()
    assert future.result().arrays["twice"][7] == 14
    store.wait_for_indexes()
    assert not staged_files(tmp_path) and len(list(tmp_path.glob("tables/t/*/"))) == 1


def test_closing_stops_builds(store, tmp_path):
    doubling = Doubling(is_held=True)
    future = postponed(store, doubling, new_context(TimeSlice(SchedulingClass.LIGHT)))
    doubling.has_started.wait()
    store.close()
    with refused("not_ready", "indexing column data of table t"):
        future.result()
    assert if_ready(store, doubling) is None
    assert not staged_files(tmp_path)
    assert not [each for each in threading.enumerate() if each.name == "tensorwire-store"]


def test_a_saved_index_may_exceed_the_memory_of_requests(store, tmp_path):
    memory_pool = MemoryPool(1000)
    with open_store(tmp_path, memory_pool=memory_pool) as small:
        assert (index_of(small, Doubling())[7], memory_pool.taken) == (14, 0)


@pytest.fixture(params=[errno.ENOSPC, errno.EROFS])
def cannot_save(request, monkeypatch):
    def refuse(*_):
        raise OSError(request.param, os.strerror(request.param))

    monkeypatch.setattr(DataFolder, "allocate", refuse)


def test_indexes_that_cannot_be_saved_are_reserved_and_evicted(store, tmp_path, cannot_save):
    doubling, memory_pool = Doubling(), MemoryPool(5 * NUMBERS.nbytes)
    with open_store(tmp_path, memory_pool=memory_pool) as store:
        for name in "abcdd":
            if name not in [table["name"] for table in store.described()]:
                put(store, name, NUMBERS)
            assert index_of(store, doubling, name)[7] == 14
            store.wait_for_indexes()
            assert (
                NUMBERS.nbytes < memory_pool.taken == store.index_bytes <= memory_pool.capacity / 2
            )
        assert doubling.builds == 4
        assert if_ready(store, doubling) is None
        store.wait_for_indexes()
        assert doubling.builds == 4, "a build that nobody waits for displaces none in demand"

        in_use = index_of(store, doubling, "d")
        request = Reservation(memory_pool)
        assert not request.try_cover(memory_pool.capacity)
        assert NUMBERS.nbytes < memory_pool.taken < 2 * NUMBERS.nbytes
        del in_use
        request.cover(memory_pool.capacity)
        request.close()
        assert memory_pool.taken == 0

        put(store, "large", np.zeros(memory_pool.capacity // 8, np.int64))
        with refused("limit_exceeded", "cannot be saved", "max_memory_bytes"):
            index_of(store, doubling, "large")
        index_of(store, doubling)
        put(store, "t", [1])
        store.sweep()
        assert memory_pool.taken == 0
    assert not staged_files(tmp_path)


SHORT_PROGRAM = """
import os, sys
from pathlib import Path
from support.stores import *

store = TableStore(DataFolder(Path(sys.argv[1])))
put(store, "u", [4])
endless = Doubling(is_held=True)
open_column(store, "t").index_if_ready(new_context(), endless.kind)
endless.has_started.wait()
if not os.fork():
    found = open_column(store, "u").index(new_context(), Doubling().kind)["twice"][0]
    store.close()
    os._exit(found)
assert os.waitstatus_to_exitcode(os.wait()[1]) == 8
assert len(staged_files(Path(sys.argv[1]))) == 1
if sys.argv[2] == "killed":
    os._exit(0)
"""


@pytest.mark.parametrize("end", ["returns", "killed"])
def test_a_program_forks_and_ends_during_a_build(store, tmp_path, end):
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    command = [sys.executable, "-c", SHORT_PROGRAM, tmp_path, end]
    subprocess.run(command, env=environment, check=True, timeout=120)
    assert len(staged_files(tmp_path)) == (end == "killed")
    assert not list(tmp_path.glob("tables/t/*/*.index"))
    assert index_of(store, Doubling())[7] == 14
    assert not staged_files(tmp_path)
