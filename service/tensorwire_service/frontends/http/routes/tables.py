"""Routes that store, change, describe, download and remove tables."""

import asyncio
from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

from tensorwire._core.errors import about, error
from tensorwire._core.info import checked_limit, checked_name
from tensorwire._core.upload.choosing import Choices, chosen_columns, dtypes_in, names_in

from ....formats import JSON
from ....formats.contents import Contents
from ....ops.framework.attributes import from_text
from ....resources.context import ExecContext
from ....runtime.runtime import Runtime
from ....store.conditions import Condition
from ....store.fs.errors import storage_errors
from ....store.fs.mapping import mapped
from ....store.tables import TableStore
from ....store.upserting import upsert
from .. import declared, schema
from ..body import Body
from ..exchange import Exchange, Reply
from ..negotiation import acceptable, encoded
from ..preconditions import (
    HEADERS,
    NO_VERSION,
    condition_of,
    if_modified,
    refuse_partial_put,
    with_version,
)
from ..receiving import check_table_size, receive, spool
from ..routing import Handler, Router, json_reply

_Change: TypeAlias = Callable[[TableStore, str, Contents, Condition, ExecContext], dict[str, Any]]


def add_routes(router: Router) -> None:
    def add(route: declared.Route, handler: Handler, *described: Any, **content: Any) -> None:
        router.add(route, handler, schema.operation("tables", *described, **content))

    name = schema.name_in_path("items")
    columns = schema.text_in("query", "columns", "Only these columns: a,b or a JSON list.")
    drop = schema.text_in("query", "drop", "Columns to leave out: a,b or a JSON list.")
    dtypes = schema.text_in("query", "dtypes", "price:float32,tags:string or a JSON object.")
    body = schema.tensors({"id": [700, 30], "embedding": [[1.0, 0.0], [0.5, 0.5]]})
    add(declared.LIST_TABLES, _list, "list_tables", "Describe every table.")
    summary = "Store the body's tensors as a table, or replace it as a whole."
    key = schema.text_in("query", "key", "The column of unique ids. Empty, it removes the key.")
    ragged = schema.text_in("query", "ragged", "Columns that stay ragged: a,b or a JSON list.")
    add(
        declared.PUT_TABLE,
        _put,
        "put_table",
        summary,
        name,
        columns,
        drop,
        dtypes,
        key,
        ragged,
        *HEADERS,
        body=body,
    )
    summary = "Change the rows with the body's keys, and add those whose keys are new."
    add(declared.UPSERT_ROWS, _upsert, "upsert", summary, name, columns, drop, *HEADERS, body=body)
    summary, keys = "Remove the rows with the body's keys.", schema.tensors({"id": [700]})
    delete_rows = partial(_change, TableStore.delete_rows)
    add(declared.DELETE_ROWS, delete_rows, "delete_rows", summary, name, *HEADERS, body=keys)
    add(declared.GET_TABLE, _describe, "get_table", "Describe a table.", name, *HEADERS)
    add(declared.DELETE_TABLE, _delete, "delete_table", "Remove a table.", name, *HEADERS)
    limit = schema.text_in("query", "limit", "Only this many of the first rows.")
    described = ("download", "Download a table's columns.", name, columns, limit, *HEADERS)
    add(declared.DOWNLOAD_TABLE, _download, *described, result=schema.RESULTS)


def _choices(exchange: Exchange, is_put: bool) -> Choices:
    given = dict(exchange.query)
    columns, drop, ragged = (names_in(n, given.get(n)) for n in ("columns", "drop", "ragged"))
    dtypes = dtypes_in(given.get("dtypes"))
    return Choices(columns, drop, dtypes, given.get("key"), ragged, is_put=is_put)


async def _list(runtime: Runtime, exchange: Exchange) -> Reply:
    def reply() -> Reply:
        return json_reply({"tables": runtime.service.tables.described()})

    return await asyncio.to_thread(if_modified, exchange, "the list", NO_VERSION, reply)


async def _describe(runtime: Runtime, exchange: Exchange) -> Reply:
    def job() -> Reply:
        version = runtime.service.tables.open(exchange.name)
        subject = f"table {exchange.name}"
        return if_modified(exchange, subject, version.id, lambda: json_reply(version.described()))

    return await asyncio.to_thread(job)


async def _delete(runtime: Runtime, exchange: Exchange) -> Reply:
    await asyncio.to_thread(runtime.service.tables.delete, exchange.name, condition_of(exchange))
    return Reply(204)


async def _download(runtime: Runtime, exchange: Exchange) -> Reply:
    given, formats = dict(exchange.query), acceptable(exchange.header(b"accept"), None)
    columns = list(chosen_columns(names_in("columns", given.get("columns"))) or ())
    limit = checked_limit(from_text(given["limit"])) if "limit" in given else None

    def job(ctx: ExecContext) -> Reply:
        version, values = runtime.service.tables.download(exchange.name, columns, ctx, limit)
        encode = partial(encoded, values, formats, ctx, is_stored=True)
        return if_modified(exchange, f"table {exchange.name}", version, encode)

    reply = await runtime.read(exchange.request, job)
    # Every format has the version as its ETag, so a cache could give one for another.
    reply.headers.append((b"cache-control", b"no-store"))
    return reply


async def _put(runtime: Runtime, exchange: Exchange) -> Reply:
    service, name, limit = runtime.service, exchange.name, runtime.settings.max_table_bytes
    choices = _choices(exchange, is_put=True)
    body, condition = Body(exchange), condition_of(exchange)
    refuse_partial_put(exchange)
    if body.is_compressed:
        raise error("unsupported_format", "a table is sent without Content-Encoding")
    check_table_size(exchange.content_length or 0, limit)
    await asyncio.to_thread(service.tables.check, name, condition)
    with storage_errors():
        file = await asyncio.to_thread(service.folder.spool)

    def job(ctx: ExecContext) -> dict[str, Any]:
        # Dropping a large file takes a while, so that too happens off the event loop.
        try:
            with file, about(f"table {name}"):
                body.data = mapped(file, writable=body.is_multipart)
                contents = body.table(ctx)
            return service.tables.put(name, contents, choices, condition, ctx)
        finally:
            body.close()

    with file:
        await spool(exchange, file, limit)
        described = await runtime.write(exchange.request, f"table {name}", job)
    return with_version(json_reply(described), described["version"])


async def _upsert(runtime: Runtime, exchange: Exchange) -> Reply:
    change = partial(upsert, choices=_choices(exchange, is_put=False))
    return await _change(change, runtime, exchange)


async def _change(change: _Change, runtime: Runtime, exchange: Exchange) -> Reply:
    name, body = checked_name(exchange.name, "table"), Body(exchange)
    condition = condition_of(exchange)
    body.data = await receive(runtime, exchange, is_json=body.format is JSON)

    def job(ctx: ExecContext) -> Reply:
        with about(f"table {name}"):
            body.inflate(ctx, runtime.settings.max_body_bytes)
            contents = body.table(ctx)
        described = change(runtime.service.tables, name, contents, condition, ctx)
        return with_version(json_reply(described), described["version"])

    return await runtime.write(exchange.request, f"table {name}", job)
