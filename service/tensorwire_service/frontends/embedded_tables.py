"""`Embedded.tables`."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

from numpy.typing import DTypeLike

from tensorwire._core.arguments import Progress
from tensorwire._core.info import TableInfo, checked_limit
from tensorwire._core.upload import TableData
from tensorwire._core.upload.choosing import ROWS_AS_GIVEN, Choices
from tensorwire._core.upload.keys import Keys, keys_as_table
from tensorwire._core.upload.parts import table_parts
from tensorwire._core.values import Value, with_decoded_text

from ..formats.contents import Contents
from ..resources.context import ExecContext
from ..runtime.service import Service
from ..runtime.tables import DeleteRows, Download, Put, Upsert, Write
from ..store.conditions import Condition
from .files import read_parts


def _condition(if_match: str | None, overwrite: bool = True) -> Condition:
    return Condition(None if if_match is None else [if_match.strip('"')], () if overwrite else "*")


def _decoder(data: TableData, choices: Choices) -> Callable[[ExecContext], Contents]:
    return lambda ctx: read_parts(table_parts(data, choices), ctx)


class Tables:
    """As `Client.tables`."""

    def __init__(self, service: Service) -> None:
        self._service = service

    def _write(self, verb: Write) -> TableInfo:
        return TableInfo._from_json(verb.run(self._service.tables, self._service.new_context()))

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
        choices = Choices(columns, drop, dtypes, key, ragged)
        condition = _condition(if_match, overwrite)
        return self._write(Put(name, _decoder(data, choices), condition, choices, progress))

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
        choices = Choices(columns, drop, is_put=False)
        return self._write(Upsert(name, _decoder(data, choices), _condition(if_match), choices))

    def delete_rows(self, name: str, keys: Keys, *, if_match: str | None = None) -> TableInfo:
        """Remove the rows with these keys. Unknown ones are ignored; `deleted` counts the rest."""
        decode = _decoder(keys_as_table(keys), ROWS_AS_GIVEN)
        return self._write(DeleteRows(name, decode, _condition(if_match)))

    def get(self, name: str) -> TableInfo:
        """Describe a table."""
        return TableInfo._from_json(self._service.tables.open(name).described())

    def download(
        self, name: str, columns: Sequence[str] | None = None, *, limit: int | None = None
    ) -> dict[str, Value]:
        """A table's columns, or those named, as read-only views that no later write changes."""
        verb = Download(name, columns, None if limit is None else checked_limit(limit))
        table = verb.run(self._service.tables, self._service.new_context())
        return {name: with_decoded_text(value) for name, value in table.values.items()}

    def delete(self, name: str, *, if_match: str | None = None) -> None:
        """Remove a table; with `if_match`, only if it still has that version."""
        self._service.tables.delete(name, _condition(if_match))

    def list(self) -> list[TableInfo]:
        """Describe every table."""
        return [TableInfo._from_json(each) for each in self._service.tables.described()]
