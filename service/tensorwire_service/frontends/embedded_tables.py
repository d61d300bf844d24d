"""`Embedded.tables`."""

from __future__ import annotations

from collections.abc import Sequence

from tensorwire._core.arguments import Progress
from tensorwire._core.errors import (
    about,
    label,
)
from tensorwire._core.info import TableInfo, checked_limit
from tensorwire._core.upload import TableData, warn_of_skipped
from tensorwire._core.upload.keys import Keys, keys_as_table
from tensorwire._core.upload.parts import table_parts
from tensorwire._core.values import Value, spelled_out

from ..formats.contents import Contents
from ..resources.work import Work
from ..runtime.service import Service
from ..store.conditions import Condition
from ..store.writing import Choices
from .files import read_parts


def _names(columns: Sequence[str] | None) -> Sequence[str] | None:
    return [columns] if isinstance(columns, str) else columns


def _condition(if_match: str | None, overwrite: bool = True) -> Condition:
    return Condition(None if if_match is None else [if_match.strip('"')], () if overwrite else "*")


def _read(name: str, data: TableData, columns: Sequence[str] | None, work: Work) -> Contents:
    with about(f"table {label(name)}"):
        return read_parts(table_parts(data, columns), work)


class Tables:
    """As `Client.tables`."""

    def __init__(self, service: Service) -> None:
        self._service = service

    def put(
        self,
        name: str,
        data: TableData,
        *,
        columns: Sequence[str] | None = None,
        key: str | None = None,
        ragged: Sequence[str] | None = None,
        if_match: str | None = None,
        overwrite: bool = True,
        progress: Progress | None = None,
    ) -> TableInfo:
        """Store a table, or replace it as a whole. `progress` is told the bytes written so far."""
        work = self._service.new_work()
        contents, choices = (
            _read(name, data, columns, work),
            Choices(_names(columns), key, _names(ragged)),
        )
        condition = _condition(if_match, overwrite)
        stored = self._service.tables.put(name, contents, choices, condition, work, progress)
        table = TableInfo._from_json(stored)
        warn_of_skipped(table, columns)
        return table

    def upsert(self, name: str, data: TableData, *, if_match: str | None = None) -> TableInfo:
        """Change the rows with these keys, and add those whose keys are new: all of it or none."""
        work, tables = self._service.new_work(), self._service.tables
        contents = _read(name, data, None, work)
        return TableInfo._from_json(tables.upsert(name, contents, _condition(if_match), work))

    def delete_rows(self, name: str, keys: Keys, *, if_match: str | None = None) -> TableInfo:
        """Remove the rows with these keys. Unknown ones are ignored."""
        work, tables = self._service.new_work(), self._service.tables
        contents = _read(name, keys_as_table(keys), None, work)
        return TableInfo._from_json(tables.delete_rows(name, contents, _condition(if_match), work))

    def get(self, name: str) -> TableInfo:
        """Describe a table."""
        return TableInfo._from_json(self._service.tables.open(name).described())

    def download(
        self, name: str, columns: Sequence[str] | None = None, *, limit: int | None = None
    ) -> dict[str, Value]:
        """A table's columns, or those named, as read-only views that no later write changes."""
        work, rows = self._service.new_work(), None if limit is None else checked_limit(limit)
        table = self._service.tables.download(name, _names(columns), work, rows)
        return {name: spelled_out(value) for name, value in table.values.items()}

    def delete(self, name: str, *, if_match: str | None = None) -> None:
        """Remove a table; with `if_match`, only if it still has that version."""
        self._service.tables.delete(name, _condition(if_match))

    def list(self) -> list[TableInfo]:
        """Describe every table."""
        return [TableInfo._from_json(each) for each in self._service.tables.described()]
