"""Tables by name: version folders, and a pointer to the current one that is swapped atomically."""

import re
import secrets
import shutil
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from tensorwire._core.arguments import Progress
from tensorwire._core.errors import NotFoundError, ServerError, about, error, suggestion
from tensorwire._core.info import checked_name
from tensorwire._core.values import Column

from ..formats.contents import Contents
from ..ops._stored import StoredColumn
from ..resources.lane import Weight
from ..resources.work import Work
from .folder import Folder, folders_in, move_durably, storage_errors, sync_folder, write_durably
from .version import Version, damage_to
from .writing import write_version

POINTER = "current"
RETIRED = "retired"
# A replica on a network volume may go on reading a version for a while after it is replaced.
GRACE_SECONDS = 300


class Condition(NamedTuple):
    """The versions that a writer is willing to replace. `*` is any."""

    one_of: Sequence[str] | None = None
    none_of: Sequence[str] = ()


class TableStore:
    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        self._root = folder.root / "tables"
        self._versions: dict[str, Version] = {}

    def _pointer(self, name: str) -> str | None:
        path = self._root / checked_name(name, "table") / POINTER
        with damage_to(name, "its pointer"):
            try:
                version = path.read_text("ascii").strip()
            except (FileNotFoundError, NotADirectoryError):
                return None
            if not re.fullmatch(r"[0-9a-f]{16}", version):
                raise ValueError("it names no version")
            return version

    def open(self, name: str) -> Version:
        """The current version. The pointer is read every time, so no worker lags behind."""
        current = self._pointer(name)
        if current is None:
            raise error("not_found", f"there is no table {name}{suggestion(name, self.names())}")
        version = self._versions.get(name)
        if version is None or version.id != current:
            version = self._versions[name] = Version(name, self._root / name / current)
        return version

    def names(self) -> list[str]:
        return [path.name for path in folders_in(self._root) if (path / POINTER).exists()]

    def described(self) -> list[dict[str, Any]]:
        tables = []
        for name in self.names():
            try:
                tables.append(self.open(name).described())
            except ServerError as damage:
                tables.append({"name": name, "columns": {}, "error": damage.detail})
            except (NotFoundError, ValueError):  # Just deleted, or a folder that is not ours.
                continue
        return tables

    def check(self, name: str, condition: Condition) -> str | None:
        """The current version, if the condition allows replacing it."""
        try:
            current = self._pointer(name)
        except ServerError:
            current = "unknown"  # A damaged table can still be replaced or deleted.
        matches = set() if current is None else {current, "*"}
        wanted = condition.one_of is None or not matches.isdisjoint(condition.one_of)
        if not wanted or not matches.isdisjoint(condition.none_of):
            state = f"has version {current}" if current else "does not exist"
            raise error("version_conflict", f"table {name} {state}, so it was left as it is")
        return current

    def put(
        self,
        name: str,
        contents: Contents,
        columns: Sequence[str] | None,
        condition: Condition,
        work: Work,
        progress: Progress | None = None,
    ) -> dict[str, Any]:
        self.check(name, condition)
        version = secrets.token_hex(8)
        with about(f"table {name}"), storage_errors(), self._folder.staging() as staging:
            self.sweep()
            write_version(staging / version, contents, columns, work, progress)
            write_durably(staging / POINTER, f"{version}\n".encode())
            described = Version(name, staging / version).described()
            with self._folder.lock():
                work.deadline.check()
                try:
                    self._retire(name, self.check(name, condition))
                    move_durably(staging / version, self._root / name / version)
                    move_durably(staging / POINTER, self._root / name / POINTER)
                finally:
                    self._sweep(self._root / name)
        return described

    def delete(self, name: str, condition: Condition) -> None:
        if self.check(name, condition) is None:
            raise error("not_found", f"there is no table {name}")
        with storage_errors(), self._folder.lock():
            self._retire(name, self.check(name, condition))
            (self._root / name / POINTER).unlink(missing_ok=True)
            sync_folder(self._root / name)
        self._versions.pop(name, None)

    def _retire(self, name: str, version: str | None) -> None:
        if version is not None:
            with suppress(OSError):  # On a full disk, freeing space matters more than the grace.
                (self._root / name / version / RETIRED).touch()

    def forget_retired(self) -> None:
        for name, version in list(self._versions.items()):
            if (version.folder / RETIRED).exists() or not version.folder.exists():
                self._versions.pop(name, None)  # A mapped file keeps its space on the disk.

    def sweep(self) -> None:
        """Delete versions that were retired long enough ago, or were never published."""
        self.forget_retired()
        for table in folders_in(self._root):
            if len(folders_in(table)) != 1 or not (table / POINTER).exists():
                with self._folder.lock():
                    self._sweep(table)

    def _sweep(self, table: Path) -> None:
        try:
            current = self._pointer(table.name)
        except (ServerError, ValueError):
            return
        if current and not (table / current).is_dir():
            return  # The pointer may be what is damaged, and the data still good.
        for version in folders_in(table):
            marker = version / RETIRED
            in_grace = marker.exists() and time.time() - marker.stat().st_mtime < GRACE_SECONDS
            if (
                re.fullmatch(r"[0-9a-f]{16}", version.name)
                and version.name != current
                and not in_grace
            ):
                shutil.rmtree(version, ignore_errors=True)
        with suppress(OSError):
            table.rmdir()


class Snapshot:
    """One request's view, in which each table has one version from start to end."""

    def __init__(self, tables: TableStore, work: Work) -> None:
        work.lane.require(Weight.LIGHT)
        self._tables = tables
        self._versions: dict[str, Version] = {}

    def column(self, column: Column) -> StoredColumn:
        if column.table not in self._versions:
            self._versions[column.table] = self._tables.open(column.table)
        return self._versions[column.table].column(column.name)
