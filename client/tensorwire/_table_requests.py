"""Each call of `Client.tables` as an HTTP request and a reader for its reply."""

import json
from collections.abc import Iterable, Sequence
from urllib.parse import quote

from ._core.arguments import Progress
from ._core.errors import about, label
from ._core.formats import messages
from ._core.info import TableInfo, checked_limit, checked_name
from ._core.times import dtype_name
from ._core.upload import TableData, table_upload
from ._core.upload.choosing import ROWS_AS_GIVEN, Choices, chosen_columns
from ._core.upload.keys import Keys, keys_as_table
from ._core.values import Value
from ._requests import Query, Request, read_json, read_nothing, upload_body


def _table(reply: memoryview) -> TableInfo:
    return TableInfo._from_json(read_json(reply))


def _table_path(name: str) -> str:
    return f"/v1/tables/{checked_name(name, 'table')}"


def _names(parameter: str, names: Iterable[str] | None) -> Query:
    return [] if names is None else [(parameter, json.dumps(list(names)))]


def _if_match(version: str | None) -> dict[str, str]:
    return {} if version is None else {"if-match": f'"{quote(version.strip(chr(34)))}"'}


def put_table(
    name: str,
    data: TableData,
    choices: Choices,
    if_match: str | None,
    overwrite: bool,
    progress: Progress | None,
) -> Request[TableInfo]:
    conditions = _if_match(if_match) | ({} if overwrite else {"if-none-match": "*"})
    return _table_write("PUT", name, data, choices, conditions, progress)


def upsert(
    name: str, data: TableData, choices: Choices, if_match: str | None
) -> Request[TableInfo]:
    return _table_write("PATCH", name, data, choices, _if_match(if_match))


def delete_rows(name: str, keys: Keys, if_match: str | None) -> Request[TableInfo]:
    request = _table_write("POST", name, keys_as_table(keys), ROWS_AS_GIVEN, _if_match(if_match))
    request.path += "/delete"
    return request


def _table_write(
    method: str,
    name: str,
    data: TableData,
    choices: Choices,
    conditions: dict[str, str],
    progress: Progress | None = None,
) -> Request[TableInfo]:
    path = _table_path(name)
    with about(f"table {label(name)}"):
        upload = table_upload(data, choices)
    headers = conditions | ({"content-type": upload.content_type} if upload.content_type else {})
    body = upload_body(upload, progress)
    # Repeating any of these writes could undo what somebody else has written since.
    return Request(method, path, _table, _query(choices), headers, body, repeatable=False)


def _query(choices: Choices) -> Query:
    query = _names("columns", choices.columns) + _names("drop", choices.drop or None)
    if choices.dtypes:
        query.append(("dtypes", json.dumps({n: dtype_name(t) for n, t in choices.dtypes.items()})))
    query += _names("ragged", choices.ragged)
    return query + ([] if choices.key is None else [("key", choices.key)])


def get_table(name: str) -> Request[TableInfo]:
    return Request("GET", _table_path(name), _table)


def download_table(
    name: str, columns: Sequence[str] | None, limit: int | None
) -> Request[dict[str, Value]]:
    query = _names("columns", chosen_columns(columns))
    query += [] if limit is None else [("limit", str(checked_limit(limit)))]
    headers = {"accept": messages.ACCEPT}
    return Request("GET", f"{_table_path(name)}/data", messages.read, query, headers)


def list_tables() -> Request[list[TableInfo]]:
    return Request(
        "GET", "/v1/tables", lambda r: list(map(TableInfo._from_json, read_json(r)["tables"]))
    )


def delete_table(name: str, if_match: str | None) -> Request[None]:
    headers = _if_match(if_match)
    return Request("DELETE", _table_path(name), read_nothing, headers=headers, repeatable=False)
