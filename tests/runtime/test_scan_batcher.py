"""Shared scans, with a scan that only notes whom it served and waits to be let go."""

import gc
import os
import threading
import weakref
from concurrent.futures import Future
from queue import SimpleQueue
from types import SimpleNamespace

import pytest

from support.checks import refused
from support.servers import eventually
from tensorwire_service.resources.context import ExecContext
from tensorwire_service.resources.deadline import Deadline
from tensorwire_service.resources.limits import Limits
from tensorwire_service.resources.pool import Pool
from tensorwire_service.resources.time_slice import SchedulingClass, TimeSlice
from tensorwire_service.runtime import scan_batcher
from tensorwire_service.runtime.scan_batcher import Batcher


class Task:
    def __init__(self, name="", query_count=1):
        self.name, self.query_count = name, query_count


def scan_of(run, capacity=8, queue="column", version=0, is_narrow=False):
    column = SimpleNamespace(version=version)
    return SimpleNamespace(
        run=run, capacity=capacity, queue=queue, column=column, remote=None, is_narrow=is_narrow
    )


def served(deadline=None):
    return ExecContext(
        None, Limits(), time_slice=TimeSlice(SchedulingClass.LIGHT), deadline=deadline
    )


class Table:
    def __init__(self, capacity=64):
        self.counted = []
        self.batcher = Batcher(Pool(2), self.counted.append)
        self._capacity = capacity
        self._passes, self._permits = SimpleQueue(), threading.Semaphore(0)

    def join(self, name, queries=1, deadline=None, **column):
        scan = scan_of(self._run, self._capacity, **column)
        return self.batcher.submit(scan, Task(name, queries), served(deadline))

    def _run(self, ctx, batch):
        self._passes.put([(task.name, each.start, each.stop) for task, each in batch.items()])
        assert self._permits.acquire(timeout=60)
        ctx.deadline.check()
        if any(task.name == "bad" for task in batch):
            raise ZeroDivisionError

    def begun(self):
        return self._passes.get(timeout=60)

    def end_pass(self):
        self._permits.release()

    def next_pass(self):
        self.end_pass()
        return self.begun()


def test_a_lone_caller_starts_at_once_and_later_ones_share_the_next_pass():
    table = Table()
    first = table.join("a")
    assert table.begun() == [("a", 0, 1)]
    later = [table.join("b", 2), table.join("c", 3)]
    assert table.next_pass() == [("b", 0, 2), ("c", 0, 3)]
    assert first.result(60) is None
    table.end_pass()
    assert [each.result(60) for each in later] == [None, None]
    assert table.counted == [1, 5]


@pytest.fixture
def clock(monkeypatch):
    """The batcher's time stands still, so a pass takes as long as a test says."""
    clock = SimpleNamespace(now=0.0)
    monkeypatch.setattr(scan_batcher, "monotonic", lambda: clock.now)
    return clock


def _pausing(clock, seconds):
    """The pass of "a" has ended after so long, and "b" came during it."""
    table = Table()
    first = table.join("a")
    table.begun()
    table.join("b")
    clock.now += seconds
    table.end_pass()
    first.result(60)
    eventually(lambda: table.batcher._queues["column"].expected == 2)
    return table


def test_after_a_pass_with_company_the_next_waits_for_as_many_callers(clock):
    table = _pausing(clock, 1000)
    table.join("a again")
    assert table.begun() == [("b", 0, 1), ("a again", 0, 1)]
    table.end_pass()


def test_a_pause_ends_if_they_do_not_come_and_a_lone_caller_causes_none(clock):
    table = _pausing(clock, 0.02)
    assert table.begun() == [("b", 0, 1)]
    clock.now += 1000
    table.end_pass()
    eventually(lambda: not table.batcher._queues)


def test_other_columns_neither_share_nor_wait():
    table = Table()
    table.join("a")
    table.join("b", queue="other")
    assert sorted([table.begun(), table.begun()]) == [[("a", 0, 1)], [("b", 0, 1)]]
    table.end_pass(), table.end_pass()


def test_a_pass_of_narrow_searches_needs_no_heavy_thread():
    pool, freed = Pool(1), threading.Event()
    pool.submit(freed.wait)
    try:
        scan = scan_of(lambda *_: None, is_narrow=True)
        assert Batcher(pool).submit(scan, Task(), served()).result(20) is None
    finally:
        freed.set()


def test_versions_of_one_column_take_turns_and_share_no_pass():
    table, (old, new) = Table(), (1, 2)
    table.join("a", version=old)
    assert table.begun() == [("a", 0, 1)]
    for name, version in (("b", new), ("c", old), ("d", new)):
        table.join(name, version=version)
    assert table.next_pass() == [("b", 0, 1), ("d", 0, 1)]
    assert table.next_pass() == [("c", 0, 1)]
    table.end_pass()


def test_a_caller_with_many_queries_cannot_keep_others_waiting():
    table = Table()
    large = table.join("large", 140)
    assert table.begun() == [("large", 0, 64)]
    small = table.join("small")
    assert table.next_pass() == [("small", 0, 1), ("large", 64, 72)]
    assert table.next_pass() == [("large", 72, 136)]
    assert small.done()
    assert table.next_pass() == [("large", 136, 140)]
    table.end_pass()
    assert large.result(60) is None


def test_more_callers_than_fit_take_turns():
    table = Table(capacity=2)
    table.join("first")
    table.begun()
    for part in "abc":
        table.join(part, 2)
    served = [[part for part, _, _ in table.next_pass()] for _ in range(3)]
    assert served == [["a", "b"], ["c", "a"], ["b", "c"]]
    table.end_pass()


def test_one_callers_error_time_out_or_departure_leaves_the_others_alone():
    table, leaving = Table(), Deadline()
    table.join("first")
    table.begun()
    bad, late, gone = table.join("bad"), table.join("late", 1, Deadline(-1)), table.join("gone")
    table.join("leaving", 1, leaving)
    good = table.join("good")
    assert gone.cancel()
    assert [share[0] for share in table.next_pass()] == ["bad", "leaving", "good"]
    leaving.is_abandoned = True
    assert [table.next_pass(), table.next_pass()] == [[("bad", 0, 1)], [("good", 0, 1)]]
    table.end_pass()
    assert good.result(60) is None
    assert isinstance(bad.exception(), ZeroDivisionError)
    with refused("compute_timeout"):
        late.result()


def test_a_pass_stops_when_its_last_caller_leaves():
    table, deadline = Table(), Deadline()
    alone = table.join("a", 1000, deadline)
    table.begun()
    deadline.is_abandoned = True
    table.end_pass()
    with refused("compute_timeout", "disconnected"):
        alone.result(60)
    assert table.counted == []


@pytest.fixture
def no_collector():
    gc.disable()
    yield
    gc.enable()


@pytest.mark.usefixtures("no_collector")
@pytest.mark.parametrize("seconds", [-1, 60], ids=["times out", "fails"])
@pytest.mark.parametrize(
    "scheduling_class", [SchedulingClass.LIGHT, None], ids=["served", "embedded"]
)
def test_a_failed_callers_arrays_are_freed_without_the_collector(seconds, scheduling_class):
    freed, ctx = weakref.ref(task := Task()), served(Deadline(seconds))
    ctx.time_slice.enter(scheduling_class)
    assert Batcher(Pool(1)).submit(scan_of(lambda *_: 1 / 0), task, ctx).exception(60)
    del task
    eventually(lambda: freed() is None, 5)


@pytest.mark.usefixtures("no_collector")
def test_a_caller_that_leaves_the_queue_is_freed_during_the_pass_ahead():
    table, freed = Table(), weakref.ref(task := Task())
    table.join("first")
    table.begun()
    assert table.batcher.submit(scan_of(None), task, served()).cancel()
    del task
    assert freed() is None
    table.end_pass()


def test_a_caller_that_may_block_scans_on_its_own_thread():
    threads = []
    scan = scan_of(lambda *_: threads.append(threading.current_thread()))
    assert Batcher(Pool(1)).submit(scan, Task(), ExecContext(None, Limits())).done()
    assert threads == [threading.current_thread()]


def test_after_ctrl_c_the_pool_serves_the_other_callers():
    batcher, others = Batcher(Pool(1)), []

    def interrupted(*_):
        others.append(batcher.submit(scan_of(lambda *_: None), Task(), served()))
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        batcher.submit(scan_of(interrupted), Task(), ExecContext(None, Limits()))
    assert [each.result(60) for each in others] == [None]


@pytest.mark.parametrize("compiles", [True, False])
def test_a_pass_waits_for_its_kernel_without_a_thread(compiles):
    pool, kernel = Pool(1), Future()
    scan = scan_of(lambda ctx, _: ctx.time_slice.wait_for("kernel", lambda: kernel))
    caller = Batcher(pool).submit(scan, Task(), served())
    assert pool.submit(caller.done).result(60) is False
    if compiles:
        kernel.set_result(None)
        assert caller.result(60) is None
    else:
        kernel.set_exception(OSError())
        assert isinstance(caller.exception(60), OSError)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_scans_on_threads_of_its_own():
    table = Table()
    table.join("parent's")
    table.begun()
    if not (child := os.fork()):
        try:
            table.batcher.submit(scan_of(lambda *_: None), Task(), served()).result(30)
            os._exit(0)
        finally:
            os._exit(1)
    table.end_pass()
    assert os.waitpid(child, 0)[1] == 0
