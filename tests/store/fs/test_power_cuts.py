"""After a power cut, an acknowledged write is there, and any other is whole or absent."""

import ast
import errno
import fcntl
import json
import os
from contextlib import nullcontext
from pathlib import Path

import pytest

from support.checks import refused
from support.compacting import compact
from support.power_cuts import Disk
from support.stores import staged_files
from tensorwire_service import Embedded
from tensorwire_service.store.fs import files, folder
from tensorwire_service.store.versions import publishing
from tensorwire_service.store.wal import log_file

DATA = "home/data"
ROWS = {"id": [1, 2, 3], "price": [1.5, 2.5, 3.5]}


def plan(k):
    step = {"id": "a", "op": "topk", "inputs": {"x": "x"}, "attrs": {"k": k}}
    return {"steps": [step], "outputs": {"best": "a.values"}}


def put(tw):
    tw.tables.put("t", ROWS, key="id")


def put_with_no_key(tw):
    tw.tables.put("t", {"price": [9.5]}, key="")


def upsert(tw):
    tw.tables.upsert("t", {"id": [2, 4], "price": [7.0, 8.0]})


def delete_rows(tw):
    tw.tables.delete_rows("t", [1])


def put_in_format_2(tw):
    folder = tw._service.folder.tables / "t" / tw.tables.put("t", ROWS, key="id").version
    manifest = json.loads((folder / "manifest.json").read_text())
    (folder / "manifest.json").write_text(json.dumps(manifest | {"format": 2}))


def add_column(tw):
    tw.tables.add_columns("t", {"id": [1, 2, 3], "stock": [5, 6, 7]})


def add_column_with_no_type(tw):
    tw.tables.add_columns("t", {"id": [1], "stock": [None]})


def set_stock(tw):
    tw.tables.update("t", {"stock": 1}, where="id < 3")


def set_first_null(tw):
    tw.tables.update("t", {"stock": None, "price": {"expr": "price + 1"}}, where="id == 2")


def set_prices(tw):
    tw.tables.update("t", {"price": {"expr": "price + 1"}}, all_rows=True)


def delete_by_filter(tw):
    tw.tables.delete_rows("t", where="price < 2")


def drop_column(tw):
    tw.tables.drop_columns("t", ["stock"])


def delete(tw):
    tw.tables.delete("t")


def put_pipeline(tw):
    tw.pipelines.put("p", plan(1))


def replace_pipeline(tw):
    tw.pipelines.put("p", plan(2))


def delete_pipeline(tw):
    tw.pipelines.delete("p")


def state_of(tw):
    def lists():
        columns = tw.tables.download("t").items()
        return {name: [x if x == x else None for x in value.tolist()] for name, value in columns}

    tables = {table.name: (table.version, lists()) for table in tw.tables.list()}
    return tables, {name: tw.pipelines.get(name) for name in tw.pipelines.list()}


@pytest.fixture
def volume(tmp_path):
    (tmp_path / "volume").mkdir()
    return tmp_path / "volume"


@pytest.fixture
def tw(volume):
    with Embedded(volume / DATA, threads=1) as tw:
        yield tw


@pytest.fixture
def recover(tmp_path, monkeypatch, tune):
    def recover(disk, earlier, final, *, may_leak=False):
        tune(restore_seconds=0)
        for name in ("fsync", "fdatasync"):  # They would only take time.
            monkeypatch.setattr(os, name, lambda _: None, raising=False)
        for is_acknowledged in disk.cuts(tmp_path / "cut"):
            with Embedded(tmp_path / "cut" / DATA, threads=1) as tw:
                assert state_of(tw) in ([final] if is_acknowledged else [*earlier, final])
                assert_goes_on(tw, tmp_path / "cut" / DATA, is_acknowledged, may_leak)

    return recover


def assert_goes_on(tw, root, is_acknowledged, may_leak):
    found, pointer, aside = state_of(tw), root / "tables/t/current", root.parent / "aside"
    current = {pointer.read_text().strip()} if pointer.exists() else set()
    if is_acknowledged and not may_leak:
        assert all(publishing.is_sealed(v) != (v.name in current) for v in root.glob("tables/t/*/"))
    tw._service.sweep()
    tw._service.tables.sweep(grace=0)
    if current:  # Not even the loss of the pointer may make a sweep take the data.
        pointer.rename(aside)
        tw._service.tables.sweep(grace=0)
        aside.rename(pointer)
    assert (state_of(tw), staged_files(root)) == (found, [])
    assert may_leak or {version.name for version in root.glob("tables/t/*/")} == current
    if current and tw.tables.get("t").key:
        tw.tables.upsert("t", {"id": [99], "price": [0.5]})
        assert tw.tables.download("t")["id"].tolist() == [*found[0]["t"][1]["id"], 99]


@pytest.mark.parametrize(
    "writes",
    [
        [put],
        [put_with_no_key, put],
        [put, put_with_no_key],
        [put, upsert],
        [put, upsert, delete_rows],
        [put, upsert, compact],
        [put, add_column],
        [put, add_column, set_first_null],
        [put, add_column_with_no_type, set_stock],
        [put, add_column, drop_column],
        [put, add_column, set_prices, compact],
        [put_in_format_2, delete_by_filter],
        [put_with_no_key, set_prices],
        [put, delete],
        [put_pipeline],
        [put_pipeline, replace_pipeline],
        [put_pipeline, delete_pipeline],
    ],
    ids=lambda writes: "-".join(each.__name__ for each in writes),
)
def test_a_cut_at_any_moment_of_a_write(tw, volume, recover, writes):
    for write in writes[:-1]:
        write(tw)
    before = state_of(tw)
    with Disk(volume) as disk:
        writes[-1](tw)
    recover(disk, [before], state_of(tw))


def test_one_change_follows_another(tw, volume, recover):
    put(tw)
    states = [state_of(tw)]
    with Disk(volume) as disk:
        for write in (upsert, delete_rows):
            write(tw)
            states.append(state_of(tw))
    recover(disk, states, states[-1])


def test_a_compaction_carries_over_what_is_written_meanwhile(tw, volume, recover, monkeypatch):
    def prepare(*arguments):
        real(*arguments)
        with Embedded(volume / DATA, threads=1) as other:
            delete_rows(other)

    put(tw)
    before, real = state_of(tw), publishing.prepare
    monkeypatch.setattr(publishing, "prepare", prepare)
    with Disk(volume) as disk:
        compact(tw)
    assert len(list(volume.glob(f"{DATA}/tables/t/*/"))) == 2
    recover(disk, [before], state_of(tw))


def test_a_table_with_a_damaged_pointer_stays_deleted(tw, volume, tmp_path):
    put(tw)
    (volume / DATA / "tables/t/current").write_text("?")
    (volume / DATA / "tables/t/notes").touch()  # So no sweep follows, with syncs of its own.
    with Disk(volume) as disk:
        delete(tw)
    for is_acknowledged in disk.cuts(tmp_path / "cut"):
        assert not (is_acknowledged and (tmp_path / "cut" / DATA / "tables/t/current").exists())


def test_an_upload_makes_the_data_folder_durably(tw, volume, recover):
    with Disk(volume) as disk:
        tw._service.folder.spool().close()
        put_pipeline(tw)
    recover(disk, [({}, {})], state_of(tw))


def sweep(tw):
    tw._service.tables.sweep(grace=0)


@pytest.mark.parametrize("following", [upsert, sweep])
def test_nothing_relies_on_a_pointer_whose_mover_was_killed(tw, volume, recover, following):
    put_with_no_key(tw)
    states, pointer = [state_of(tw)], volume / DATA / "tables/t/current"
    old = pointer.read_text()
    with Disk(volume, lambda _: pointer.read_text() == old) as disk:
        put(tw)
        states.append(state_of(tw))
        disk.on_sync = lambda _: True
        following(tw)
    recover(disk, states, state_of(tw), may_leak=True)


def has_moved_its_head(volume):
    [log] = volume.glob(f"{DATA}/tables/t/*/changes")
    head = log.read_bytes()[: log_file.START]
    return head[: len(head) // 2] != head[len(head) // 2 :]


def test_what_is_read_of_a_killed_writer_lasts(tw, volume, recover):
    def kill(_):
        if has_moved_its_head(volume):
            raise KeyboardInterrupt
        return True

    put(tw)
    before = state_of(tw)
    with Disk(volume, kill) as disk:
        with pytest.raises(KeyboardInterrupt):
            upsert(tw)
        disk.on_sync = lambda _: True
        seen = state_of(tw)
    assert seen != before
    recover(disk, [before], seen)


def test_a_head_that_is_left_behind_hides_no_write(tw, volume):
    """The next writer holds the head's lock, so readers go by the copy that a cut left behind."""

    def read(_):
        with Embedded(volume / DATA) as other, pytest.MonkeyPatch.context() as patch:
            patch.setattr(os, "fdatasync", lambda _: None)
            seen.append(state_of(other))
        return True

    put(tw)
    [log] = volume.glob(f"{DATA}/tables/t/*/changes")
    first_copy = log.read_bytes()[: log_file.START // 2]
    upsert(tw)
    seen, acknowledged = [], state_of(tw)
    with log.open("r+b") as file:
        file.write(first_copy)
    with Disk(volume, read):
        delete_rows(tw)
    assert len(seen) >= 2 and all(each == acknowledged for each in seen)


def test_nobody_reads_a_write_whose_head_cannot_be_synced(tw, volume):
    def fail(_):
        if has_moved_its_head(volume) and not seen:
            with Embedded(volume / DATA) as other:
                seen.append(state_of(other))
            raise OSError(errno.EIO, os.strerror(errno.EIO))
        return True

    put(tw)
    before, seen = state_of(tw), []
    with Disk(volume, fail) as disk, refused("internal", "Input/output error"):
        upsert(tw)
    assert [*seen, state_of(tw)] == [before, before]
    for is_refused in disk.cuts(cut := volume.with_name("cut")):
        with Embedded(cut / DATA) as after:
            assert state_of(after) == before or not is_refused


def test_a_retry_that_changes_nothing_trusts_no_failed_sync(tw, volume, recover, monkeypatch):
    def refuse(*_):
        raise OSError(errno.EIO, os.strerror(errno.EIO))

    def fail(_):
        if has_moved_its_head(volume):
            patch.setattr(folder._RetryingFile, "write", refuse)  # The old head cannot go back.
            refuse()
        return True

    put(tw)
    before = state_of(tw)
    with Disk(volume, fail) as disk:
        with monkeypatch.context() as patch, refused("internal"):
            delete_rows(tw)
        disk.on_sync = lambda _: True
        delete_rows(tw)
    assert state_of(tw) != before
    recover(disk, [before], state_of(tw))


@pytest.mark.parametrize("failure", [None, errno.ENOTSUP, errno.EIO])
def test_macos_is_asked_to_empty_the_drives_cache(tw, monkeypatch, failure):
    def control(_, command):
        calls.add(command)
        if failure:
            raise OSError(failure, os.strerror(failure))

    calls = set()
    monkeypatch.setattr(fcntl, "F_FULLFSYNC", 51, raising=False)
    monkeypatch.setattr(fcntl, "fcntl", control)
    for name in ("fsync", "fdatasync"):
        monkeypatch.setattr(os, name, lambda _: calls.add("fsync"), raising=False)
    with refused("internal") if failure == errno.EIO else nullcontext():
        put(tw)
        upsert(tw)
    assert calls == ({51, "fsync"} if failure == errno.ENOTSUP else {51})


def test_only_one_module_syncs_renames_or_locks():
    def is_its_job(node):
        match node:
            case ast.alias(name=name) | ast.ImportFrom(module=name):
                return name in {"fcntl", "filelock", "fsync", "fdatasync", "rename", "replace"}
            case ast.Attribute(value=ast.Name(id="os" | "shutil"), attr="replace" | "move"):
                return True
            case ast.Attribute(value=value, attr="fsync" | "fdatasync" | "rename" | "lockf"):
                return ast.unparse(value) != "files"
            case ast.Call(func=ast.Attribute(attr="replace"), args=[_]):  # A string's takes two.
                return True

    paths = Path(files.__file__).parents[1].rglob("*.py")
    found = {f.name for f in paths if any(map(is_its_job, ast.walk(ast.parse(f.read_text()))))}
    assert found == {"files.py"}
