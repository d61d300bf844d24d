"""A kill, an I/O error and a full disk at every step of a change, and damage to the log."""

import errno
import itertools
import os
import shutil
from contextlib import contextmanager, suppress
from copy import deepcopy

import pytest

from support import compacting
from support.catalogue import Catalogue, rows_of
from support.stores import staged_files
from tensorwire import TensorwireError
from tensorwire_service import Embedded
from tensorwire_service.store.fs import folder
from tensorwire_service.store.wal import log_file
from tensorwire_service.store.wal.log_file import START

STEPS = [(os, name) for name in ("fsync", "fdatasync", "rename", "replace", "mkdir")]
STEPS.append((folder._RetryingFile, "write"))


class Steps:
    """Counts the steps of what is done to it. `trouble` is called before each, and amid a write."""

    def __init__(self, root, trouble):
        self.steps, self._root, self._trouble = 0, root, trouble

    @contextmanager
    def watched(self):
        with pytest.MonkeyPatch.context() as patch:
            for name in ("fsync", "fdatasync"):  # They would only take time.
                patch.setattr(os, name, lambda _: None)
            for owner, name in STEPS:
                patch.setattr(owner, name, self._watch(name, getattr(owner, name)))
            yield

    def _watch(self, name, real):
        def step(*arguments, **options):
            trouble, self._trouble = self._trouble, None  # Its own steps do not count.
            if trouble is None:
                return real(*arguments, **options)
            try:
                self.steps += 1
                trouble(self.steps)
                if name == "write" and len(data := bytes(arguments[1])) > 1:
                    half = real(arguments[0], data[: len(data) // 2 - 1])
                    self.steps += 1
                    trouble(self.steps)
                    return half + real(arguments[0], data[half:])
                return real(*arguments, **options)
            finally:
                self._trouble = trouble

        return step

    def crash_into(self, target):
        return shutil.copytree(self._root, target)


@pytest.fixture
def table(local, tune):
    tune(min_compaction_waste=1 << 30, compaction_retry_seconds=0)
    table = Catalogue(0, as_text=False)
    table.put(local, 20)
    table.upsert(local, table.some_ids(5, 30))
    return table


def upsert(tw, table):
    table.upsert(tw, table.some_ids(6, 40))


def compact(tw, table):
    compacting.compact(tw)


def assert_recovers(root, table, allowed):
    with Embedded(root, threads=1) as tw:
        table = deepcopy(table)
        table.rows = rows_of(tw)
        assert table.rows in allowed
        table.upsert(tw, table.some_ids(3, 40))
        tw._service.sweep()
        assert (rows_of(tw), staged_files(root)) == (table.rows, [])


@pytest.mark.parametrize("change", [upsert, compact])
def test_a_kill_at_any_step_leaves_the_table_whole(local, table, tmp_path, change):
    def crash(step):
        images.append(disk.crash_into(tmp_path / str(step)))

    before, images, disk = deepcopy(table.rows), [], Steps(tmp_path / "data", crash)
    with disk.watched():
        change(local, table)
    assert disk.steps >= 6
    for image in images:
        assert_recovers(image, table, [before, table.rows])
    acknowledged = disk.crash_into(tmp_path / "after")
    assert_recovers(acknowledged, table, [table.rows])


@pytest.mark.parametrize("code", [errno.EIO, errno.ENOSPC], ids=errno.errorcode.get)
@pytest.mark.parametrize("change", [upsert, compact])
def test_a_failure_at_any_step_loses_nothing(local, table, tmp_path, change, code):
    def fail(step):
        if step == failing or (step > failing and code == errno.ENOSPC):
            raise OSError(code, os.strerror(code))

    for failing in itertools.count(1):
        disk, intended = Steps(tmp_path / "data", fail), deepcopy(table)
        with disk.watched(), suppress(TensorwireError):
            change(local, intended)
            table.rows = intended.rows
        with Embedded(tmp_path / "data") as other:
            found = rows_of(other)
        if found != table.rows:  # The head had moved, and the disk would not take it back.
            ids = table.some_ids(6, 40)
            assert found == table.rows | {row["id"]: row for row in map(table.row, ids)}
            assert (code, failing > 3) == (errno.ENOSPC, True)
            table.rows = found
        assert rows_of(local) == found
        if disk.steps < failing:
            break
    assert failing > 6
    assert_recovers(tmp_path / "data", table, [table.rows])


@pytest.mark.parametrize("key", ["id", ""])
def test_a_failure_at_any_step_adds_a_whole_column_or_none(local, tmp_path, key):
    def fail(step):
        if step == failing:
            raise OSError(errno.EIO, os.strerror(errno.EIO))

    def columns():
        return {name: value.tolist() for name, value in local.tables.download("t").items()}

    local.tables.put("t", before := {"id": [1, 2]}, key=key)
    data = {"stock": [5, None]} | (before if key else {})
    for failing in itertools.count(1):
        disk, allowed = Steps(tmp_path / "data", fail), [before, before | data]
        with disk.watched():
            with suppress(TensorwireError):
                local.tables.add_columns("t", data)
                allowed.remove(before)
            if disk.steps < failing:
                break
            assert columns() in allowed
            if columns() != before:
                local.tables.drop_columns("t", ["stock"])
    assert (columns(), failing > 15) == (before | data, True)


def test_a_damaged_log_is_never_served(local, table, tmp_path):
    [log] = tmp_path.glob("data/tables/t/*/changes")
    whole = log.read_bytes()
    flips = (
        whole[:at] + bytes([whole[at] ^ 4]) + whole[at + 1 :] for at in range(START, len(whole), 13)
    )
    for damaged in [*flips, whole[:-1], whole[:START], bytes(START) + whole[START:], b""]:
        log.write_bytes(damaged)
        with Embedded(tmp_path / "data") as tw, pytest.raises(TensorwireError, match="damaged"):
            rows_of(tw)
    for harmless in (b"\xff" + whole[1:], whole + b"half of a batch"):
        log.write_bytes(harmless)
        assert_recovers(tmp_path / "data", table, [table.rows])
    log.unlink()
    with pytest.raises(TensorwireError, match="damaged"):
        table.delete(local, [*table.rows])
    assert table.put(local, 3).rows == len(rows_of(local)) == 3


def test_a_backup_can_be_restored_under_a_running_process(local, table, tmp_path):
    shutil.copytree(tmp_path / "data/tables", tmp_path / "backup")
    saved = deepcopy(table)
    for _ in range(2):
        table.upsert(local, table.some_ids(5, 40))
    assert rows_of(local) == table.rows
    [log] = tmp_path.glob("backup/t/*/changes")
    log.replace(tmp_path / "data/tables" / log.relative_to(tmp_path / "backup"))
    with Embedded(tmp_path / "data") as other:
        for _ in range(3):  # The log is then longer than the one that `local` has read.
            saved.upsert(other, saved.some_ids(7, 50))
    assert rows_of(local) == saved.rows


def test_the_files_of_a_column_that_was_never_added_are_no_part_of_the_next(
    local, table, monkeypatch
):
    def fail(*_):
        raise OSError(errno.EIO, os.strerror(errno.EIO))

    ids = [*table.rows]
    with monkeypatch.context() as patch, pytest.raises(TensorwireError, match="the disk failed"):
        patch.setattr(log_file, "append", fail)
        local.tables.add_columns("t", {"id": ids[:1], "note": [["a", None]]})
    assert rows_of(local) == table.rows
    local.tables.add_columns("t", {"id": ids, "note": ids})
    for _ in range(2):
        assert rows_of(local) == {id: row | {"note": id} for id, row in table.rows.items()}
        compacting.compact(local)
