"""Routes that store, change, describe, download and remove tables."""

from collections.abc import Callable
from contextlib import closing
from functools import partial
from typing import Any

from tensorwire._core.errors import error
from tensorwire._core.info import checked_limit
from tensorwire._core.upload.choosing import Choices, dtypes_in, names_in

from ....formats import JSON
from ....formats.contents import Contents
from ....ops.framework.attributes import from_text
from ....resources.context import ExecContext
from ....runtime.runtime import Runtime
from ....runtime.tables import Columns, DeleteRows, Description, Download, Put, Upsert, Write
from ....store.fs.mapping import mapped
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
    add(declared.DELETE_ROWS, _delete_rows, "delete_rows", summary, name, *HEADERS, body=keys)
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
    def encode(tables: list[Description]) -> Reply:
        return if_modified(exchange, "the list", NO_VERSION, lambda: json_reply({"tables": tables}))

    return await runtime.tables.describe_all(encode)


async def _describe(runtime: Runtime, exchange: Exchange) -> Reply:
    def encode(table: Description) -> Reply:
        subject = f"table {exchange.name}"
        return if_modified(exchange, subject, table["version"], lambda: json_reply(table))

    return await runtime.tables.describe(exchange.name, encode)


async def _delete(runtime: Runtime, exchange: Exchange) -> Reply:
    await runtime.tables.delete(exchange.name, condition_of(exchange))
    return Reply(204)


async def _download(runtime: Runtime, exchange: Exchange) -> Reply:
    given, formats = dict(exchange.query), acceptable(exchange.header(b"accept"), None)
    limit = checked_limit(from_text(given["limit"])) if "limit" in given else None
    verb = Download(exchange.name, names_in("columns", given.get("columns")), limit)

    def encode(table: Columns, ctx: ExecContext) -> Reply:
        reply = partial(encoded, table.values, formats, ctx, is_stored=True)
        return if_modified(exchange, f"table {exchange.name}", table.version, reply)

    reply = await runtime.tables.download(exchange.request, verb, encode)
    # Every format has the version as its ETag, so a cache could give one for another.
    reply.headers.append((b"cache-control", b"no-store"))
    return reply


async def _put(runtime: Runtime, exchange: Exchange) -> Reply:
    choices, limit = _choices(exchange, is_put=True), runtime.settings.max_table_bytes
    body, condition = Body(exchange), condition_of(exchange)
    refuse_partial_put(exchange)
    if body.is_compressed:
        raise error("unsupported_format", "a table is sent without Content-Encoding")
    check_table_size(exchange.content_length or 0, limit)

    def decode(ctx: ExecContext) -> Contents:
        # Dropping a large file takes a while, so only the contents keep it, off the event loop.
        with file, closing(body):
            body.data = mapped(file, writable=body.is_multipart)
            return body.table(ctx)

    with await runtime.tables.spool_for(exchange.name, condition) as file:
        await spool(exchange, file, limit)
        verb = Put(exchange.name, decode, condition, choices)
        return await runtime.tables.write(exchange.request, verb, _written)


async def _upsert(runtime: Runtime, exchange: Exchange) -> Reply:
    choices = _choices(exchange, is_put=False)
    return await _mutate(runtime, exchange, partial(Upsert, choices=choices))


async def _delete_rows(runtime: Runtime, exchange: Exchange) -> Reply:
    return await _mutate(runtime, exchange, DeleteRows)


async def _mutate(runtime: Runtime, exchange: Exchange, kind: Callable[..., Write]) -> Reply:
    def decode(ctx: ExecContext) -> Contents:
        body.inflate(ctx, runtime.settings.max_body_bytes)
        return body.table(ctx)

    verb, body = kind(exchange.name, decode, condition_of(exchange)), Body(exchange)
    body.data = await receive(runtime, exchange, is_json=body.format is JSON)
    return await runtime.tables.write(exchange.request, verb, _written)


def _written(table: Description) -> Reply:
    return with_version(json_reply(table), table["version"])
