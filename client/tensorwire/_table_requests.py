"""Each call of `Client.tables` as an HTTP request and a reader for its reply."""

import json
from collections.abc import Iterable
from typing import Any
from urllib.parse import quote

from ._core.errors import about, label
from ._core.formats import messages
from ._core.info import TableInfo, checked_name
from ._core.times import dtype_name
from ._core.upload import table_upload
from ._core.upload.choosing import Choices
from ._requests import Query, Request, json_body, read_json, read_nothing, upload_body
from ._table_calls import Delete, Download, Edit, Get, TableCall, Upload

# Each write has a method, and what follows the table in its path.
_WRITES = {
    "put": ("PUT", ""),
    "upsert": ("PATCH", ""),
    "delete_rows": ("POST", "/delete"),
    "update": ("POST", "/update"),
    "add_columns": ("POST", "/columns"),
    "drop_columns": ("POST", "/columns/delete"),
}
_JSON = {"content-type": "application/json"}


def request_for(call: TableCall[Any]) -> Request[Any]:
    """No write is repeatable, since that could undo what somebody else has written meanwhile."""
    match call:
        case Upload() | Edit():
            return _write(call)
        case Download():
            return _download(call)
        case Get(name):
            return Request("GET", _path(name), _table)
        case Delete(name, if_match):
            headers = _if_match(if_match)
            return Request("DELETE", _path(name), read_nothing, [], headers, repeatable=False)
    return Request("GET", "/v1/tables", _tables)


def _table(reply: memoryview) -> TableInfo:
    return TableInfo._from_json(read_json(reply))


def _tables(reply: memoryview) -> list[TableInfo]:
    return list(map(TableInfo._from_json, read_json(reply)["tables"]))


def _path(name: str) -> str:
    return f"/v1/tables/{checked_name(name, 'table')}"


def _names(parameter: str, names: Iterable[str] | None) -> Query:
    return [] if names is None else [(parameter, json.dumps(list(names)))]


def _if_match(version: str | None) -> dict[str, str]:
    return {} if version is None else {"if-match": f'"{quote(version.strip(chr(34)))}"'}


def _write(call: Upload | Edit) -> Request[TableInfo]:
    (method, ending), headers = _WRITES[call.verb], _if_match(call.if_match)
    request = Request(method, _path(call.name) + ending, _table, [], headers, repeatable=False)
    if isinstance(call, Edit):
        headers |= _JSON
        request.body = json_body(json.dumps(call.arguments))
        return request
    with about(f"table {label(call.name)}"):
        upload = table_upload(call.data, call.choices)
    headers |= {} if call.overwrite else {"if-none-match": "*"}
    headers |= {"content-type": upload.content_type} if upload.content_type else {}
    request.query, request.body = _query(call.choices), upload_body(upload, call.progress)
    return request


def _query(choices: Choices) -> Query:
    query = _names("columns", choices.columns) + _names("drop", choices.drop or None)
    if choices.dtypes:
        query.append(("dtypes", json.dumps({n: dtype_name(t) for n, t in choices.dtypes.items()})))
    query += _names("ragged", choices.ragged)
    return query + ([] if choices.key is None else [("key", choices.key)])


def _download(call: Download) -> Request[Any]:
    query = _names("columns", call.columns)
    query += [] if call.limit is None else [("limit", str(call.limit))]
    query += [("offset", str(call.offset))] if call.offset else []
    request: Request[Any] = Request("GET", f"{_path(call.name)}/data", messages.read, query)
    request.headers["accept"] = call.file.media_type if call.file else messages.ACCEPT
    if call.file:
        request.read, request.sink = read_nothing, call.file.write
    if call.filter:  # A filter may be too long for a query, and proxies log queries.
        request.method, request.body = "POST", json_body(json.dumps(call.filter))
        request.headers |= _JSON
    return request
