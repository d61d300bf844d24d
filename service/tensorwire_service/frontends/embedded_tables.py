"""`Embedded.tables`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from numpy.typing import DTypeLike

from tensorwire._core.arguments import Progress
from tensorwire._core.errors import (
    about,
    label,
)
from tensorwire._core.info import TableInfo, checked_limit
from tensorwire._core.upload import TableData
from tensorwire._core.upload.choosing import ROWS_AS_GIVEN, Choices, chosen_columns
from tensorwire._core.upload.keys import Keys, keys_as_table
from tensorwire._core.upload.parts import table_parts
from tensorwire._core.values import Value, with_decoded_text

from ..formats.contents import Contents
from ..resources.context import ExecContext
from ..runtime.service import Service
from ..store.conditions import Condition
from ..store.upserting import upsert
from .files import read_parts


def _condition(if_match: str | None, overwrite: bool = True) -> Condition:
    return Condition(None if if_match is None else [if_match.strip('"')], () if overwrite else "*")


def _read(name: str, data: TableData, choices: Choices, ctx: ExecContext) -> Contents:
    with about(f"table {label(name)}"):
        return read_parts(table_parts(data, choices), ctx)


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
        drop: Sequence[str] | None = None,
        dtypes: Mapping[str, DTypeLike] | None = None,
        key: str | None = None,
        ragged: Sequence[str] | None = None,
        if_match: str | None = None,
        overwrite: bool = True,
        progress: Progress | None = None,
    ) -> TableInfo:
        """Store a table, or replace it as a whole. `progress` is told the bytes written so far."""
        ctx = self._service.new_context()
        choices = Choices(columns, drop, dtypes, key, ragged)
        contents, condition = _read(name, data, choices, ctx), _condition(if_match, overwrite)
        stored = self._service.tables.put(name, contents, choices, condition, ctx, progress)
        return TableInfo._from_json(stored)

    def upsert(
        self,
        name: str,
        data: TableData,
        *,
        columns: Sequence[str] | None = None,
        drop: Sequence[str] | None = None,
        if_match: str | None = None,
    ) -> TableInfo:
        """Change the rows with these keys, and add those whose keys are new: all of it or none."""
        ctx, tables = self._service.new_context(), self._service.tables
        choices, condition = Choices(columns, drop, is_put=False), _condition(if_match)
        contents = _read(name, data, choices, ctx)
        return TableInfo._from_json(upsert(tables, name, contents, condition, ctx, choices))

    def delete_rows(self, name: str, keys: Keys, *, if_match: str | None = None) -> TableInfo:
        """Remove the rows with these keys. Unknown ones are ignored; `deleted` counts the rest."""
        ctx, tables = self._service.new_context(), self._service.tables
        contents = _read(name, keys_as_table(keys), ROWS_AS_GIVEN, ctx)
        return TableInfo._from_json(tables.delete_rows(name, contents, _condition(if_match), ctx))

    def get(self, name: str) -> TableInfo:
        """Describe a table."""
        return TableInfo._from_json(self._service.tables.open(name).described())

    def download(
        self, name: str, columns: Sequence[str] | None = None, *, limit: int | None = None
    ) -> dict[str, Value]:
        """A table's columns, or those named, as read-only views that no later write changes."""
        ctx, rows = self._service.new_context(), None if limit is None else checked_limit(limit)
        table = self._service.tables.download(name, list(chosen_columns(columns) or ()), ctx, rows)
        return {name: with_decoded_text(value) for name, value in table.values.items()}

    def delete(self, name: str, *, if_match: str | None = None) -> None:
        """Remove a table; with `if_match`, only if it still has that version."""
        self._service.tables.delete(name, _condition(if_match))

    def list(self) -> list[TableInfo]:
        """Describe every table."""
        return [TableInfo._from_json(each) for each in self._service.tables.described()]
