import errno
import io
import os
import shutil

import numpy as np
import pytest

from support.checks import refused
from support.stores import new_context, open_column, open_store, put, staged_files
from tensorwire import column
from tensorwire_service.store.conditions import ALWAYS
from tensorwire_service.store.fs import files, folder


@pytest.fixture
def store(tmp_path):
    with open_store(tmp_path / "data") as store:
        yield store


@pytest.fixture
def table(tmp_path):
    return tmp_path / "data/tables/t"


def versions(table):
    return {path.name for path in table.glob("*/")}


def sweep_all(store):
    put(store, "other", [0])
    store.sweep(grace=0)


def test_an_old_version_is_deleted_after_its_grace(store, table):
    first, second = (put(store, "t", [number]) for number in (1, 2))
    put(store, "other", [0])
    assert versions(table) == {first, second}
    store._garbage.grace = 0
    for _ in range(2):  # Writes to any table take turns to sweep them all.
        put(store, "other", [0])
    assert versions(table) == {second}
    store.delete("t", ALWAYS)
    assert not table.exists()


def test_replacements_keep_one_old_version(store, table):
    written = [put(store, "t", [number]) for number in range(15)]
    assert versions(table) == set(written[-2:])
    store.delete("t", ALWAYS)
    assert versions(table) == {written[-1]}


@pytest.mark.parametrize("replacements", [0, 1])
def test_a_table_outlives_the_absence_of_its_pointer(store, table, tmp_path, replacements):
    for number in range(replacements + 1):
        put(store, "t", [number])
    (table / "current").rename(tmp_path / "moved")
    sweep_all(store)
    (tmp_path / "moved").rename(table / "current")
    assert open_column(store, "t").value.tolist() == [replacements]


@pytest.mark.parametrize("pointer", [b"\xff", b"0" * 16, "the one before"])
def test_a_wrong_or_stale_pointer_deletes_nothing(store, table, pointer):
    written = [put(store, "t", [number]) for number in (1, 2)]
    (table / "current").write_bytes(pointer if isinstance(pointer, bytes) else written[0].encode())
    sweep_all(store)
    assert versions(table) == set(written)


@pytest.mark.parametrize("meanwhile", ["replaced", "replaced twice", "deleted", "lost"])
def test_a_backup_is_copied_into_a_live_folder(store, table, tmp_path, meanwhile):
    version = put(store, "t", [1])
    shutil.copytree(table, tmp_path / "backup")
    if meanwhile == "deleted":
        store.delete("t", ALWAYS)
    elif meanwhile == "lost":
        shutil.rmtree(table)
    for _ in range(meanwhile.count("replaced") + meanwhile.count("twice")):
        put(store, "t", [2])
    sweep_all(store) if meanwhile == "lost" else put(store, "other", [0])
    for path in [*(tmp_path / "backup" / version).iterdir(), tmp_path / "backup/current"]:
        target = table / path.relative_to(tmp_path / "backup")
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, target)
        sweep_all(store)
    (table / "current").rename(tmp_path / "moved")
    sweep_all(store)
    (tmp_path / "moved").rename(table / "current")
    assert open_column(store, "t").value.tolist() == [1]


def test_what_the_first_release_retired_is_deleted(store, table):
    first = put(store, "t", [1])
    second = put(store, "t", [2])
    (table / first / "retired").write_bytes(b"")
    (table / second / "retired").touch()
    (table / "current").unlink()
    store.sweep(grace=0)
    assert not table.exists()


@pytest.mark.parametrize("is_killed", [False, True])
@pytest.mark.parametrize("moves", [0, 1, 2, 3])
def test_a_writer_that_stops_at_any_step_leaves_a_whole_table(
    store, table, tmp_path, monkeypatch, tune, moves, is_killed
):
    old, move, steps = put(store, "t", [1]), files.move_durably, iter(range(4))

    def stop():
        shutil.copytree(tmp_path / "data", tmp_path / "at the kill")
        raise OSError(errno.EROFS, "Read-only file system")

    def move_some(source, target):
        if moves == 0:
            stop()
        move(source, target)
        if next(steps) + 1 == moves:
            stop()

    with monkeypatch.context() as patch, refused("storage_full"):
        patch.setattr(files, "move_durably", move_some)
        put(store, "t", [2])
    tune(restore_seconds=0)
    root = tmp_path / ("at the kill" if is_killed else "data")
    with open_store(root) as after:
        (root / "tables/t/current").rename(tmp_path / "moved")
        sweep_all(after)
        (tmp_path / "moved").rename(root / "tables/t/current")
        sweep_all(after)
        assert open_column(after, "t").value.tolist() == [2 if moves == 3 else 1]
        assert versions(root / "tables/t") == {after.open("t").id}
        assert (after.open("t").id == old) == (moves < 3)
    assert not staged_files(root)


def test_retired_versions_go_first_when_space_is_short(store, tmp_path, monkeypatch):
    numbers = np.zeros(10_000)

    class SmallDisk(io.FileIO):
        def write(self, data):
            used = sum(path.stat().st_size for path in tmp_path.rglob("*.npy"))
            if used + len(data) > 2.5 * numbers.nbytes:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            return super().write(data)

    class OnSmallDisk(folder._RetryingFile, SmallDisk):
        pass

    monkeypatch.setattr(folder, "_RetryingFile", OnSmallDisk)
    for _ in range(5):
        put(store, "t", numbers)
    store.delete("t", ALWAYS)
    for name in "ab":
        put(store, name, numbers)
    with refused("storage_full", "no room"):
        put(store, "c", numbers)
    assert [table["name"] for table in store.described()] == ["a", "b"]


def test_a_reader_starts_again_if_its_version_is_deleted_midway(store):
    store._garbage.grace, replacements = 0, [{"a": [2], "b": [2]}]
    put(store, "t", {"a": [1], "b": [1]})

    def reader(snapshot):
        first = snapshot.column(column("t", "a")).value
        if replacements:
            put(store, "t", replacements.pop())
        return [*first, *snapshot.column(column("t", "b")).value]

    assert store.read(new_context(), reader) == [2, 2]


def test_a_write_looks_at_no_more_tables_as_they_grow_in_number(store, table, monkeypatch):
    put(store, "t", [1])
    for number in range(100):
        shutil.copytree(table, table.with_name(f"t{number}"))
    scanned, scan = [], os.scandir
    monkeypatch.setattr(os, "scandir", lambda path: scanned.append(path) or scan(path))
    for _ in range(2):
        scanned.clear()
        put(store, "t", [2])
        assert len(scanned) < 30
