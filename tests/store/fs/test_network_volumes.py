"""What NFS and SMB may do to a data folder, and what a failing disk does to any call."""

import errno
import fcntl
import io
import itertools
import os
import shutil
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from support.checks import refused
from support.compacting import compact
from tensorwire import TensorwireError, column
from tensorwire_service import Embedded
from tensorwire_service.store.format import pointer
from tensorwire_service.store.fs import files, folder
from tensorwire_service.store.versions import publishing

PLAN = {"steps": [{"id": "a", "op": "sum", "inputs": {"x": "@t.id"}}], "outputs": {"a": "a"}}


@pytest.fixture
def table(local, tmp_path, monkeypatch):
    monkeypatch.setattr(publishing, "sleep", lambda _: None)
    local.tables.put("t", {"id": [1]}, key="id")
    return tmp_path / "data/tables/t"


@pytest.fixture
def other(tmp_path):
    with Embedded(tmp_path / "data", threads=1) as other:
        yield other


def ids(tw):
    return tw.tables.download("t")["id"].tolist() if tw.tables.list() else None


@contextmanager
def stale(cached, reads=10**6):
    """So many reads of the pointer give what was cached. None is that there is no such file."""

    def read(path):
        if next(count) >= reads:
            return real(path)
        if cached is None:
            raise FileNotFoundError
        return cached

    real, count = pointer._read, itertools.count()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(pointer, "_read", read)
        yield


def replace(tw):
    tw.tables.put("t", {"id": [7]}, key="id")


def delete(tw):
    tw.tables.delete("t")


def delete_and_put(tw):
    delete(tw)
    replace(tw)


MOVES = [compact, replace, delete, delete_and_put]
WRITES = {
    "upsert": lambda tw, tag: tw.tables.upsert("t", {"id": [2]}, if_match=tag),
    "delete_rows": lambda tw, tag: tw.tables.delete_rows("t", [1], if_match=tag),
    "put": lambda tw, tag: tw.tables.put("t", {"id": [3]}, if_match=tag),
    "delete": lambda tw, tag: tw.tables.delete("t", if_match=tag),
}


@pytest.mark.parametrize("move", MOVES)
def test_a_node_with_a_stale_pointer_writes_nothing(local, other, table, move):
    cached, version = (table / "current").read_bytes(), other.tables.get("t").version
    move(local)
    expected = ids(local)
    with stale(cached):
        for write, tag in itertools.product(WRITES.values(), [None, version]):
            with refused("not_ready", "nothing was written; retry"):
                write(other, tag)
        compact(other)
        other._service.tables.sweep(grace=0)
    assert ids(local) == expected


def test_a_table_with_no_key_is_sealed_too(local, other, table):
    version = local.tables.put("t", {"id": [5]}, key="").version
    replace(local)
    with stale(version.encode()), refused("not_ready"):
        WRITES["put"](other, version)
    assert ids(local) == [7]


def test_a_pointer_may_be_older_than_the_last_sweep(local, other, table):
    version = other.tables.get("t").version
    replace(local)
    local._service.tables.sweep(grace=0)
    with stale(version.encode()):
        with refused("not_ready"):
            WRITES["upsert"](other, None)
        for name in ("put", "delete"):
            with refused("version_conflict"):
                WRITES[name](other, version)
    assert ids(local) == [7]


def test_a_node_that_knows_of_no_table_does_not_overwrite_it(other, table):
    with stale(None), refused("not_ready"):
        other.tables.put("t", {"id": [3]}, overwrite=False)
    assert ids(other) == [1]


def test_a_writer_that_meets_the_seal_looks_again(local, other, table):
    cached = (table / "current").read_bytes()
    compact(local)
    with stale(cached, reads=4):
        other.tables.upsert("t", {"id": [2]})
    assert ids(local) == [1, 2]


@pytest.mark.parametrize("has_moved", [False, True])
@pytest.mark.parametrize("move", [compact, replace, delete])
def test_a_writer_is_killed_beside_the_move(local, table, tmp_path, monkeypatch, move, has_moved):
    def rename(source, target):
        is_pointer = "current" in (source.name, target.name)
        if is_pointer and not has_moved:
            copy()
        real(source, target)
        if is_pointer and has_moved:
            copy()
        return target

    def copy():
        shutil.copytree(tmp_path / "data", tmp_path / "killed")
        [seal] = tmp_path.glob(f"killed/tables/t/{cached.decode().strip()}/seal")
        seal.touch()  # A seal that is older than the manifest would pass for a restored one.

    cached, real = (table / "current").read_bytes(), files.rename
    with monkeypatch.context() as patch:
        patch.setattr(files, "rename", rename)
        move(local)
    with Embedded(tmp_path / "killed", threads=1) as after:
        if has_moved:
            with stale(cached), refused("not_ready"):
                after.tables.upsert("t", {"id": [2]})
            assert ids(after) == ids(local)
            return
        for id in (2, 3):  # The first write sweeps away what was to follow.
            after.tables.upsert("t", {"id": [id]})
            after._service.tables.sweep(grace=0)
        assert ids(after) == [1, 2, 3]


def test_a_stale_sweep_spares_a_version_that_a_killed_writer_marked(local, other, table):
    cached = (table / "current").read_bytes()
    replace(local)
    (table / local.tables.get("t").version / "retired").write_text("replaced\n")
    with stale(cached):
        other._service.tables.sweep(grace=0)
    assert ids(local) == [7]


@pytest.mark.parametrize("move", MOVES)
def test_a_restored_backup_takes_writes(local, table, tmp_path, move):
    shutil.copytree(table, tmp_path / "backup")
    move(local)
    time.sleep(0.02)  # A file's times advance only with the kernel's ticks.
    shutil.copytree(tmp_path / "backup", table, dirs_exist_ok=True)
    local.tables.upsert("t", {"id": [2]})
    assert ids(local) == [1, 2]


@pytest.mark.parametrize("move", [compact, replace])
def test_a_folder_that_was_copied_as_it_was_retired_takes_writes(local, table, tmp_path, move):
    version = (table / "current").read_text().strip()
    move(local)
    shutil.copytree(table / version, tmp_path / "new/tables/t" / version)
    (tmp_path / "new/tables/t" / version / "seal").touch()
    (tmp_path / "new/tables/t/current").write_text(version)
    with Embedded(tmp_path / "new") as restored:
        restored.tables.upsert("t", {"id": [2]})
        restored._service.tables.sweep(grace=0)
        assert ids(restored) == [1, 2]


def test_a_locked_file_is_neither_read_nor_written(local, table, monkeypatch):
    """On SMB, it would refuse that to any other descriptor."""

    def flock(descriptor, mode):
        locked.add(Path(f"/proc/self/fd/{descriptor}").resolve().name)
        real(descriptor, mode)

    locked, real = set(), fcntl.flock
    monkeypatch.setattr(fcntl, "flock", flock)
    local.tables.upsert("t", {"id": [2]})
    for move in (compact, replace, delete):
        move(local)
    named = {name for name in locked if "(deleted)" not in name}  # filelock tries out a few.
    assert named == {"lock", "writers.lock", "head.lock"}
    assert not any(path.stat().st_size for path in table.glob("*/*.lock"))


def test_a_table_is_deleted_from_a_disk_with_no_room_for_any_file(local, table, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    def open_existing(path, flags, *rest, **options):
        if flags & os.O_CREAT and not Path(path).exists():
            full()
        return real(path, flags, *rest, **options)

    real = os.open
    monkeypatch.setattr(os, "open", open_existing)
    monkeypatch.setattr(folder._RetryingFile, "__init__", full)
    delete(local)
    local._service.tables.sweep(grace=0)
    assert not table.exists()


@contextmanager
def failing(code, at, root, owners):
    """One call that names a file of the data folder fails. Gives a list that then has the file."""

    def watch(real):
        def call(path, *arguments, **options):
            if str(root) in str(path) and next(count) == at:
                failed.append(path)
                raise OSError(code, os.strerror(code))
            return real(path, *arguments, **options)

        return call

    count, failed = itertools.count(), []
    with pytest.MonkeyPatch.context() as patch:
        for owner, name in owners:
            patch.setattr(owner, name, watch(getattr(owner, name)))
        yield failed


OPENS = [(os, "open"), (io, "open"), (os, "stat"), (os, "scandir")]
READS = {
    "download": ids,
    "op": lambda tw: tw.sum(column("t", "id")).tolist(),
    "list": lambda tw: [each.rows for each in tw.tables.list()],
    "pipeline": lambda tw: (tw.pipelines.list(), tw.pipelines.get("p"), tw.run("p")["a"].tolist()),
}
CALLS = READS | {
    "upsert": lambda tw: tw.tables.upsert("t", {"id": [1]}, if_match="*").rows,
    "put": replace,
    "delete": delete,
    "put a pipeline": lambda tw: tw.pipelines.put("p", PLAN),
    "delete a pipeline": lambda tw: tw.pipelines.delete("p"),
}


@pytest.mark.parametrize("name", [*READS, "upsert"])
def test_one_stale_handle_is_no_failure(local, table, tmp_path, name):
    local.tables.upsert("t", {"id": [2]})
    local.pipelines.put("p", PLAN)
    expected = CALLS[name](local)
    for at in itertools.count():
        root = tmp_path / "data"
        with Embedded(root, threads=1) as tw, failing(errno.ESTALE, at, root, OPENS) as failed:
            assert CALLS[name](tw) == expected, failed
        if not failed:
            break
    assert at > 2


@pytest.mark.parametrize("name", CALLS)
def test_no_failure_of_the_disk_is_a_bare_error(local, table, tmp_path, monkeypatch, name):
    local.tables.upsert("t", {"id": [2]})
    local.pipelines.put("p", PLAN)
    monkeypatch.setattr(files, "_sync", lambda *_: None)  # They would only take time.
    for at in itertools.count():
        root = shutil.copytree(tmp_path / "data", tmp_path / str(at))
        with Embedded(root, threads=1) as tw:
            steps = [*OPENS, (os, "replace"), (os, "mkdir"), (os, "unlink")]
            with failing(errno.EIO, at, root, steps) as failed, suppress(TensorwireError):
                CALLS[name](tw)
            assert ids(tw) in (
                [1, 2],
                [7] if name == "put" else None if name == "delete" else [1, 2],
            )
        if not failed:
            break
    assert at > 2
