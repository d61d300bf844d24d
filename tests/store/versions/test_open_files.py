import errno
import os
import shutil
import threading
from pathlib import Path

import numpy as np
import pytest

from support.checks import refused
from support.stores import new_context, open_column, open_store, put
from tensorwire import Ragged
from tensorwire_service.resources.time_slice import (
    Reschedule,
    SchedulingClass,
    TimeSlice,
    WouldBlock,
)
from tensorwire_service.store.format import reader
from tensorwire_service.store.fs import mapping
from tensorwire_service.store.versions import cache

# More than a page, so that it is mapped.
NUMBERS = np.arange(10_000)


@pytest.fixture
def store(tmp_path):
    with open_store(tmp_path) as store:
        yield store


def files_mapped(root):
    return Path("/proc/self/maps").read_text().count(f"{root}/")


def descriptors():
    return len(list(Path("/proc/self/fd").iterdir()))


def test_columns_take_no_descriptors_and_only_so_many_mappings(tmp_path, tune):
    tune(open_columns=5)
    with open_store(tmp_path) as store:
        put(store, "t", {f"c{number}": NUMBERS for number in range(40)})
        before = descriptors()
        held = open_column(store, "t", "c0")
        values = store.select("t", None, ctx := new_context()).whole(ctx)
        assert (files_mapped(tmp_path), descriptors() <= before) == (40, True)
        del values
        assert files_mapped(tmp_path) == 1
        for number in range(40):
            assert open_column(store, "t", f"c{number}").value[9] == 9
        assert files_mapped(tmp_path) == 6
        assert open_column(store, "t", "c0") is held
    assert held.value[9] == 9


def test_a_version_that_another_process_retired_is_unmapped(store, tmp_path):
    put(store, "t", NUMBERS)
    open_column(store, "t")
    store.forget_retired()
    assert files_mapped(tmp_path) == 1
    with open_store(tmp_path) as other:
        put(other, "t", NUMBERS)
    store.forget_retired()
    assert files_mapped(tmp_path) == 0


@pytest.mark.parametrize("file", ["current", "manifest.json", "0.npy"])
@pytest.mark.parametrize(
    ("number", "code", "words"),
    [(errno.EMFILE, "overloaded", "retry"), (errno.EACCES, "damaged_table", "cannot be read")],
)
def test_a_file_that_cannot_be_opened_is_not_called_damaged(
    store, monkeypatch, file, number, code, words
):
    def failing(opener):
        def attempt(path, *arguments, **options):
            if str(path).endswith(file):
                raise OSError(number, os.strerror(number))
            return opener(path, *arguments, **options)

        return attempt

    put(store, "t", NUMBERS)
    with monkeypatch.context() as patch, refused(code, words, os.strerror(number)):
        patch.setattr(os, "open", failing(os.open))
        patch.setattr(Path, "open", failing(Path.open))
        open_column(store, "t")
    assert open_column(store, "t").value[9] == 9


def test_mappings_stop_short_of_the_kernels_limit(store, tune):
    put(store, "t", NUMBERS)
    tune(max_mappings=0)
    with refused("overloaded", "mapped already"):
        open_column(store, "t")


def test_a_long_check_holds_up_neither_a_light_thread_nor_other_columns(tmp_path, monkeypatch):
    large = np.arange(cache.CHECKED_IN_PLACE)
    with open_store(tmp_path / "old") as old:
        put(old, "t", {"large": large, "small": [1]})
    shutil.copytree(tmp_path / "old", tmp_path / "restored", copy_function=shutil.copy)
    may_go_on, checked = threading.Event(), []

    def held_checksum(data, deadline):
        checked.append(len(data))
        assert len(data) < large.nbytes or may_go_on.wait(60)
        return mapping.checksum(data, deadline)

    monkeypatch.setattr(reader, "checksum", held_checksum)
    with open_store(tmp_path / "restored") as store:
        works, futures = [new_context(TimeSlice(SchedulingClass.LIGHT)) for _ in range(3)], []
        for ctx in works[:2]:
            with pytest.raises(WouldBlock) as raised:
                open_column(store, "t", "large", ctx)
            futures.append(raised.value.future)
        assert open_column(store, "t", "small", works[2]).value.tolist() == [1]
        may_go_on.set()
        history = futures[0].result()
        assert history is futures[1].result() is open_column(store, "t", "large").history
    assert sorted(checked) == [8, large.nbytes]

    with open_store(tmp_path / "restored") as store:
        with pytest.raises(Reschedule):
            store.select("t", None, new_context(TimeSlice(SchedulingClass.LIGHT)))
        for _ in range(2):
            store.select("t", None, new_context(TimeSlice(SchedulingClass.HEAVY)))
    assert checked.count(large.nbytes) == 2


@pytest.mark.parametrize("place", [0, 1, 3, 4, 5, 8])
def test_bad_offsets_are_found_in_any_piece(store, tmp_path, tune, place):
    tune(stretch=4)
    put(store, "t", Ragged(np.arange(8), np.arange(9)))
    [path] = tmp_path.rglob("*.offsets.npy")
    before, offsets = path.stat(), np.arange(9)
    offsets[place] += 2
    path.write_bytes(path.read_bytes()[: -offsets.nbytes] + offsets.tobytes())
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    with refused("damaged_table", "offsets"):
        open_column(store, "t")
