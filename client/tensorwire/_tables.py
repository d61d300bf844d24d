"""`tables`, of a client or an embedded service. `_async_tables.py` is derived from this file."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from os import PathLike
from typing import Any, TypeVar

from numpy.typing import DTypeLike

from ._core.arguments import Progress, plain
from ._core.info import TableInfo
from ._core.upload import TableData
from ._core.upload.choosing import Choices
from ._core.upload.keys import Keys
from ._core.values import Value
from ._export_file import ExportFile
from ._row_queries import Params, Where, filter_json, values_json
from ._table_calls import Delete, Download, Edit, Get, ListTables, TableCall, Upload, deletion

T = TypeVar("T")


class Tables:
    """Named sets of tensors that the server keeps. Use one in an op with `column`.

    A `where` gives one boolean for each row. It is an expression on the table's columns, such as
    `column("items", "price") > 3`, or text such as `"price > least"`, whose other names are given
    in `params`. With `if_match`, a write is made only if the table still has that version.
    """

    def __init__(self, send: Callable[[TableCall[Any]], Any]) -> None:
        self._deliver = send

    def _send(self, call: TableCall[T]) -> T:
        result: T = self._deliver(call)
        return result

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
        """Store a table, or replace it as a whole. It keeps every column, or is refused.

        Args:
            name: Up to 64 letters, digits, - and _.
            data: Arrays by column name, one array, a pandas, polars or pyarrow table, the path of
                a file or a folder, or a list of such parts. Files are streamed.
            columns: Keep only these columns.
            drop: Leave these columns out.
            dtypes: A dtype for some columns, such as `{"price": "float32", "tags": "string"}`.
                Floats round, and any other change of value is refused. Among floats a null is NaN.
            key: A column of unique integers or text, by which rows can then be changed. By
                default, a table that has a key keeps it; "" removes it.
            ragged: Columns whose lists may differ in length later, though they do not now.
            if_match: Replace the table only if it still has this version.
            overwrite: If false, refuse to replace a table.
            progress: Called with the bytes sent so far.
        """
        choices = Choices(columns, drop, dtypes, key, ragged)
        return self._send(Upload(name, "put", data, choices, if_match, progress, overwrite))

    def upsert(
        self,
        name: str,
        data: TableData,
        *,
        columns: Sequence[str] | None = None,
        drop: Sequence[str] | None = None,
        dtypes: Mapping[str, DTypeLike] | None = None,
        if_match: str | None = None,
        progress: Progress | None = None,
    ) -> TableInfo:
        """Change the rows with these keys, and add those whose keys are new: all of it or none.

        `data` has the key and any other columns. A new row needs them all, but for those from
        `add_columns`. `dtypes` types columns that have no values yet. The rest is as for `put`.
        """
        choices = Choices(columns, drop, dtypes, is_put=False)
        return self._send(Upload(name, "upsert", data, choices, if_match, progress))

    def delete_rows(
        self,
        name: str,
        keys: Keys | None = None,
        *,
        where: Where | None = None,
        params: Params | None = None,
        if_match: str | None = None,
    ) -> TableInfo:
        """Remove the rows that have these keys, or those that match `where`; `deleted` counts them.

        Unknown keys are ignored.
        """
        return self._send(deletion(name, keys, filter_json(where, params), if_match))

    def update(
        self,
        name: str,
        values: Mapping[str, Any],
        *,
        where: Where | None = None,
        params: Params | None = None,
        all_rows: bool = False,
        if_match: str | None = None,
    ) -> TableInfo:
        """Set columns in the rows that match `where`, or with `all_rows=True` in every row.

        Each value is a constant, None, an expression, or `{"expr": "price * 2"}`. A string is
        always a constant, and a list is the list or vector that each row gets. All are computed
        from the old row, and cast as in an upsert.
        """
        document = {"values": values_json(values), "all_rows": plain(all_rows)}
        return self._send(Edit(name, "update", document | filter_json(where, params), if_match))

    def add_columns(
        self,
        name: str,
        data: TableData,
        *,
        columns: Sequence[str] | None = None,
        drop: Sequence[str] | None = None,
        dtypes: Mapping[str, DTypeLike] | None = None,
        ragged: Sequence[str] | None = None,
        if_match: str | None = None,
        progress: Progress | None = None,
    ) -> TableInfo:
        """Add the columns that `data` has besides the key. Rows that it does not name get nulls.

        The arguments are as for `put`.
        """
        choices = Choices(columns, drop, dtypes, None, ragged)
        return self._send(Upload(name, "add_columns", data, choices, if_match, progress))

    def drop_columns(
        self, name: str, names: Sequence[str], *, if_match: str | None = None
    ) -> TableInfo:
        """Remove these columns. The key cannot be one of them."""
        document = {"columns": list(Choices(drop=names).drop)}
        return self._send(Edit(name, "drop_columns", document, if_match))

    def get(self, name: str) -> TableInfo:
        """Describe a table."""
        return self._send(Get(name))

    def download(
        self,
        name: str,
        columns: Sequence[str] | None = None,
        *,
        where: Where | None = None,
        params: Params | None = None,
        limit: int | None = None,
        offset: int = 0,
    ) -> dict[str, Value]:
        """Fetch a table's columns, or those named, as they are in one version.

        Of the rows that match `where`, this skips `offset`, and gives at most `limit`.
        """
        call = Download(name, columns, filter_json(where, params), limit, offset)
        values: dict[str, Value] = self._send(call)
        return values

    def export(
        self,
        name: str,
        path: str | PathLike[str],
        columns: Sequence[str] | None = None,
        *,
        where: Where | None = None,
        params: Params | None = None,
        progress: Progress | None = None,
    ) -> None:
        """Stream one version of a table into a file, which `put` restores with its key and types.

        Args:
            name: A table of any size.
            path: Its suffix chooses the format: .parquet, .arrow, .feather, or .arrows for an
                Arrow stream. A file that is there is replaced only once the new one is whole.
            columns: Only these columns.
            where: Only the rows that match.
            params: The parameters of `where`.
            progress: Called with the bytes written so far.
        """
        with ExportFile(path, progress) as file:
            self._send(Download(name, columns, filter_json(where, params), file=file))
            file.finish()

    def delete(self, name: str, *, if_match: str | None = None) -> None:
        """Remove a table."""
        self._send(Delete(name, if_match))

    def list(self) -> list[TableInfo]:
        """Describe every table."""
        return self._send(ListTables())
