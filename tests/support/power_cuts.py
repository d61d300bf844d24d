"""A model of what a power cut may leave of a folder.

A write lasts once its file is synced. Until then either half of it may be lost. A new or removed
name lasts once its folder is synced, and a rename once both its folders are. Until then it is kept
or lost as a whole. What is kept need not be what came first.
"""

import os
import random
import shutil
import threading
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import pytest

from tensorwire_service.store.fs.folder import _RetryingFile

_RANDOM_CUTS = 4


@dataclass(eq=False)
class _Change:
    inode: int
    # The inodes that must still be synced for it to last.
    unsynced: set
    # A name is a folder's inode and a string.
    old_name: tuple | None = None
    new_name: tuple | None = None
    offset: int = 0
    data: bytes = b""


class Disk(ExitStack):
    """Records what is done under `root`, all of which is durable at the start.

    `on_sync` is called with the descriptor before each sync. If it gives False, the sync is left
    out. If it raises, the file's unsynced writes never reach the disk, as on Linux.
    """

    def __init__(self, root, on_sync=lambda _: True):
        super().__init__()
        self.on_sync = on_sync
        self._root, self._root_inode = root, root.stat().st_ino
        self._changes, self._names, self._is_folder = [], {}, {}
        # Each is a number of changes, and those of them that were not durable then.
        self._moments = []
        self._lock = threading.RLock()

    def __enter__(self):
        self._note_names()
        for path in filter(Path.is_file, self._root.rglob("*")):
            self._changes.append(_Change(path.stat().st_ino, set(), data=path.read_bytes()))
        for change in self._changes:
            change.unsynced.clear()
        patch = self.enter_context(pytest.MonkeyPatch.context())
        write, rename, link = _RetryingFile.write, os.replace, os.link
        patch.setattr(os, "fsync", self._sync)
        patch.setattr(os, "fdatasync", self._sync, raising=False)
        patch.setattr(os, "replace", lambda *paths: self._rename(rename, *paths))
        patch.setattr(os, "link", lambda *paths: self._rename(link, *paths))
        patch.setattr(_RetryingFile, "write", lambda file, data: self._write(write, file, data))
        return self

    def __exit__(self, *raised):
        self._note_moment()
        return super().__exit__(*raised)

    def _note_names(self):
        names, folders = {}, [(self._root, self._root_inode)]
        for folder, parent in folders:
            for entry in list(os.scandir(folder)):
                names[parent, entry.name] = inode = entry.inode()
                if inode not in self._is_folder:
                    self._is_folder[inode] = entry.is_dir()
                    # While it is open, no other file can get its inode.
                    self.callback(os.close, os.open(entry, os.O_RDONLY))
                if entry.is_dir():
                    folders.append((entry.path, inode))
        old = {inode: name for name, inode in self._names.items() - names.items()}
        new = {inode: name for name, inode in names.items() - self._names.items()}
        for inode in sorted({*old, *new}, key=lambda each: (old.get(each) or new[each])[1]):
            if inode in new or old[inode] not in names:  # Otherwise a rename took its name.
                parents = {name[0] for name in (old.get(inode), new.get(inode)) if name}
                self._changes.append(_Change(inode, parents, old.get(inode), new.get(inode)))
        self._names = names

    def _note_moment(self):
        self._note_names()
        self._moments.append((len(self._changes), [c for c in self._changes if c.unsynced]))

    def _rename(self, rename, source, target):
        with self._lock:
            self._note_names()
            rename(source, target)
            self._note_names()

    def _write(self, write, file, data):
        with self._lock:
            self._note_names()
            inode, offset = os.fstat(file.fileno()).st_ino, file.tell()
            data = bytes(data)[: write(file, data)]
            for start, stop in (0, len(data) // 2), (len(data) // 2, len(data)):
                piece = _Change(inode, {inode}, offset=offset + start, data=data[start:stop])
                self._changes.append(piece)
            return len(data)

    def _sync(self, descriptor):
        with self._lock:
            self._note_moment()
            inode = os.fstat(descriptor).st_ino
            waiting = [change for change in self._changes if inode in change.unsynced]
            try:
                if not self.on_sync(descriptor):
                    return
            except OSError:
                for change in waiting:
                    change.unsynced |= {None} if change.data else set()
                raise
            for change in waiting:
                change.unsynced.discard(inode)

    def cuts(self, target):
        """Fill `target` with each thing that a cut may leave. Gives True if it came at the end."""
        seen, rng = set(), random.Random(0)
        for moment in reversed(self._moments):
            count, unsynced = moment
            losses = [[], [change for change in unsynced if change.data]]
            losses += [unsynced[start:] for start in range(len(unsynced))]
            losses += [[change] for change in unsynced]
            losses += [[c for c in unsynced if c is not kept] for kept in unsynced]
            losses += [[c for c in unsynced if rng.random() < 0.5] for _ in range(_RANDOM_CUTS)]
            for lost in map(set, losses):
                files = self._files([c for c in self._changes[:count] if c not in lost])
                key = frozenset(each for each in files.items() if _matters(each[0]))
                if key not in seen:
                    seen.add(key)
                    _fill(target, files)
                    yield moment is self._moments[-1]

    def _files(self, changes):
        """By path, the bytes of each file and None for each folder."""
        names, contents = {}, {}
        for change in changes:
            if names.get(change.old_name) == change.inode:
                del names[change.old_name]
            if change.new_name:
                names[change.new_name] = change.inode
            if change.data:
                before = contents.get(change.inode, b"").ljust(change.offset, b"\0")
                after = before[change.offset + len(change.data) :]
                contents[change.inode] = before[: change.offset] + change.data + after
        files, folders = {}, [("", self._root_inode)]
        for path, folder in folders:
            for (parent, name), inode in names.items():
                if parent == folder and self._is_folder[inode]:
                    folders.append((f"{path}{name}/", inode))
                    files[path + name] = None
                elif parent == folder:
                    files[path + name] = contents.get(inode, b"")
        return files


def _matters(path):
    return not ("staging" in path or path.endswith(("lock", ".index")))


def _fill(target, files):
    shutil.rmtree(target, ignore_errors=True)
    target.mkdir()
    for path, data in sorted(files.items()):
        (target / path).mkdir() if data is None else (target / path).write_bytes(data)
