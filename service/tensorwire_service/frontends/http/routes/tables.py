"""Routes that store, change, describe, download and remove tables."""

from collections.abc import Callable
from contextlib import closing
from functools import partial
from typing import Any

from tensorwire._core.errors import error
from tensorwire._core.info import checked_count, checked_name
from tensorwire._core.upload.choosing import (
    ROWS_AS_GIVEN,
    Choices,
    chosen_columns,
    dtypes_in,
    names_in,
)

from ....formats import JSON, STREAMED
from ....formats.contents import Contents
from ....ops.framework.attributes import from_text
from ....resources.context import ExecContext
from ....runtime import tables as verbs
from ....runtime.runtime import Runtime
from ....runtime.tables import Description, Write
from ....store.fs.mapping import mapped
from ....store.versions.selection import Selection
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
from ..receiving import check_size, receive, spool
from ..routing import Handler, Router, json_reply
from ..table_arguments import has_filter, in_query, with_body

# An upsert's body goes to the disk if it is larger than this, or than such a share of its memory.
_LARGEST_IN_MEMORY, _SHARE_IN_MEMORY = 32 << 20, 8
_PARAMETERS = {
    "columns": "Only these columns: a,b or a JSON list.",
    "drop": "Columns to leave out: a,b or a JSON list.",
    "dtypes": "price:float32,tags:string or a JSON object.",
    "key": "The column of unique ids. Empty, it removes the key.",
    "ragged": "Columns that stay ragged: a,b or a JSON list.",
    "where": 'Only the rows that match, as in: maker == "acme" and price < most',
    "params": 'The parameters of the expressions, as a JSON object: {"most": 20}',
    "all_rows": "true, in place of where, to change every row.",
    "limit": "At most this many rows.",
    "offset": "Skip this many rows first.",
}


def add_routes(router: Router) -> None:
    def add(route: declared.Route, handler: Handler, *described: Any, **content: Any) -> None:
        query = [schema.text_in("query", n, _PARAMETERS[n]) for n in route.parameters or ()]
        parameters = [schema.name_in_path("items"), *query, *HEADERS] * ("{" in route.path)
        router.add(route, handler, schema.operation("tables", *described, *parameters, **content))

    add(declared.LIST_TABLES, _list, "list_tables", "Describe every table.")
    rows = schema.tensors({"id": [700, 30], "embedding": [[1.0, 0.0], [0.5, 0.5]]})
    summary = "Store the body's tensors as a table, or replace it as a whole."
    add(declared.PUT_TABLE, _put, "put_table", summary, body=rows)
    summary = "Change the rows with the body's keys, and add those whose keys are new."
    add(declared.UPSERT_ROWS, _upsert, "upsert", summary, body=rows)
    keys = schema.tensors({"id": [700]}, {"anyOf": [schema.ref("Values"), schema.ref("Filter")]})
    summary = "Remove the rows with the body's keys, or those that match where."
    add(declared.DELETE_ROWS, _delete_rows, "delete_rows", summary, body=keys)
    example = {"values": {"embedding": {"expr": "embedding * 2"}}, "where": "id == 30"}
    update = schema.json_body(schema.ref("Update"), example)
    summary = "Set columns to constants or expressions, in the rows that match."
    add(declared.UPDATE_ROWS, _update, "update", summary, body=update)
    columns = schema.tensors({"id": [30], "rating": [4]})
    summary = "Add the columns that the body has besides the key. Other rows get nulls."
    add(declared.ADD_COLUMNS, _add_columns, "add_columns", summary, body=columns)
    names = schema.json_body(schema.NAMES_LIST, ["rating"])
    add(declared.DROP_COLUMNS, _drop_columns, "drop_columns", "Remove columns.", body=names)
    add(declared.GET_TABLE, _describe, "get_table", "Describe a table.")
    add(declared.DELETE_TABLE, _delete, "delete_table", "Remove a table.")
    summary = "Download a table's rows. As Parquet or Arrow, they are streamed as an export."
    add(declared.DOWNLOAD_TABLE, _download, "download", summary, result=schema.RESULTS)
    summary, where = "Download, with the filter in the body.", {"where": "id > 7"}
    content = {"body": schema.json_body(schema.ref("Filter"), where), "result": schema.RESULTS}
    add(declared.DOWNLOAD_BY_BODY, _download, "download_by_body", summary, **content)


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
    counts = {n: checked_count(n, from_text(given[n])) for n in ("limit", "offset") if n in given}
    columns = list(chosen_columns(names_in("columns", given.get("columns"))) or ()) or None
    read = partial(with_body, in_query(exchange))
    decode = await _received(runtime, exchange, read, exchange.scope["method"] == "POST")
    verb = verbs.Download(
        exchange.name, columns, decode, counts.get("limit"), counts.get("offset", 0)
    )

    def encode(rows: Selection, ctx: ExecContext) -> Reply:
        def reply() -> Reply:
            if formats[0] not in STREAMED:
                return encoded(rows.whole(ctx), formats, ctx, is_stored=True)
            pieces = verbs.exported(rows, formats[0], ctx)
            stream = runtime.scheduler.stream(exchange.request, pieces, ctx)
            return Reply(200, formats[0].media_type, stream=stream)

        return if_modified(exchange, f"table {exchange.name}", rows.version, reply)

    reply = await runtime.tables.download(exchange.request, verb, encode)
    # Every format has the version as its ETag, so a cache could give one for another.
    reply.headers.append((b"cache-control", b"no-store"))
    return reply


async def _put(runtime: Runtime, exchange: Exchange) -> Reply:
    choices = _choices(exchange, is_put=True)
    refuse_partial_put(exchange)
    return await _from_disk(runtime, exchange, verbs.Put, choices, "max_table_bytes")


async def _add_columns(runtime: Runtime, exchange: Exchange) -> Reply:
    choices = _choices(exchange, is_put=True)
    return await _from_disk(runtime, exchange, verbs.AddColumns, choices, "max_table_bytes")


async def _upsert(runtime: Runtime, exchange: Exchange) -> Reply:
    choices, body = _choices(exchange, is_put=False), Body(exchange)
    memory = min(runtime.settings.max_request_bytes, runtime.memory_pool.capacity)
    length, most = exchange.content_length, min(_LARGEST_IN_MEMORY, memory // _SHARE_IN_MEMORY)
    if body.is_compressed or body.format is JSON or (length is not None and length <= most):
        return await _from_memory(runtime, exchange, verbs.Upsert, Body.table, choices)
    return await _from_disk(runtime, exchange, verbs.Upsert, choices, "max_body_bytes")


async def _delete_rows(runtime: Runtime, exchange: Exchange) -> Reply:
    given = in_query(exchange)

    def decode(body: Body, ctx: ExecContext) -> Any:
        is_by_filter = given or not body.data or has_filter(body, ctx)
        return with_body(given, body, ctx) if is_by_filter else body.table(ctx)

    return await _from_memory(runtime, exchange, verbs.DeleteRows, decode)


async def _update(runtime: Runtime, exchange: Exchange) -> Reply:
    decode = partial(with_body, in_query(exchange))
    return await _from_memory(runtime, exchange, verbs.Update, decode)


async def _drop_columns(runtime: Runtime, exchange: Exchange) -> Reply:
    decode = partial(with_body, {}, listed="columns")
    return await _from_memory(runtime, exchange, verbs.DropColumns, decode)


async def _received(
    runtime: Runtime, exchange: Exchange, read: Callable[..., Any], has_body: bool = True
) -> Callable[[ExecContext], Any]:
    body = Body(exchange, typed=has_body)
    if has_body:
        body.data = await receive(runtime, exchange, is_json=body.format is JSON)

    def decode(ctx: ExecContext) -> Any:
        body.inflate(ctx, runtime.settings.max_body_bytes)
        return read(body, ctx)

    return decode


async def _from_memory(
    runtime: Runtime,
    exchange: Exchange,
    kind: type[Write],
    read: Callable[..., Any],
    choices: Choices = ROWS_AS_GIVEN,
) -> Reply:
    name = checked_name(exchange.name, "table")
    verb = kind(name, await _received(runtime, exchange, read), condition_of(exchange), choices)
    return await runtime.tables.write(exchange.request, verb, _written)


async def _from_disk(
    runtime: Runtime, exchange: Exchange, kind: type[Write], choices: Choices, setting: str
) -> Reply:
    """`setting` limits the body's size."""
    body, condition = Body(exchange), condition_of(exchange)
    if body.is_compressed:
        raise error("unsupported_format", "a table is sent without Content-Encoding")
    check_size(exchange.content_length or 0, limit := getattr(runtime.settings, setting), setting)

    def decode(ctx: ExecContext) -> Contents:
        # Dropping a large file takes a while, so only the contents keep it, off the event loop.
        with file, closing(body):
            body.data = mapped(file, writable=body.is_multipart)
            return body.table(ctx)

    with await runtime.tables.spool_for(exchange.name, condition) as file:
        await spool(exchange, file, limit, setting)
        verb = kind(exchange.name, decode, condition, choices)
        return await runtime.tables.write(exchange.request, verb, _written)


def _written(table: Description) -> Reply:
    return with_version(json_reply(table), table["version"])
