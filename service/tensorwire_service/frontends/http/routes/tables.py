"""Routes that store, describe, download and remove tables."""

import asyncio
import re
from functools import partial
from typing import Any

from tensorwire._core.errors import about, error, invalid_attribute, label, shown

from ....ops._attributes import from_text
from ....resources.work import Work
from ....runtime.runtime import Runtime
from ....store.folder import storage_errors
from ....store.tables import Condition
from ....store.version import mapped
from .. import declared, schema
from ..body import Body
from ..exchange import Exchange, Reply
from ..negotiation import acceptable, encoded
from ..receiving import check_table_size, spool
from ..routing import Handler, Router, json_reply


def add_routes(router: Router) -> None:
    def add(route: declared.Route, handler: Handler, *described: Any, **content: Any) -> None:
        router.add(route, handler, schema.operation("tables", *described, **content))

    name = schema.name_in_path("items")
    columns = schema.text_in("query", "columns", "Only these columns: a,b or a JSON list.")
    if_match = schema.text_in("header", "If-Match", "Only if the table still has this ETag.")
    if_new = schema.text_in("header", "If-None-Match", "With *, only if there is no such table.")
    body = schema.tensors({"id": [700, 30], "embedding": [[1.0, 0.0], [0.5, 0.5]]})
    add(declared.LIST_TABLES, _list, "list_tables", "Describe every table.")
    summary = "Store the body's tensors as a table, or replace it as a whole."
    add(declared.PUT_TABLE, _put, "put_table", summary, name, columns, if_match, if_new, body=body)
    add(declared.GET_TABLE, _describe, "get_table", "Describe a table.", name)
    add(declared.DELETE_TABLE, _delete, "delete_table", "Remove a table.", name, if_match)
    summary = "Download a table's columns."
    add(
        declared.DOWNLOAD_TABLE,
        _download,
        "download",
        summary,
        name,
        columns,
        result=schema.RESULTS,
    )


def _columns(exchange: Exchange) -> list[str] | None:
    match exchange.query:
        case []:
            return None
        case [("columns", text)]:
            names = from_text(text) if text.startswith("[") else text.split(",")
            if not (names and isinstance(names, list) and all(isinstance(n, str) for n in names)):
                raise invalid_attribute(f"columns={shown(text)} is not a list of names")
            return names
        case query:
            stray = next((name for name, _ in query if name != "columns"), "columns twice")
            raise invalid_attribute(f"the only parameter here is columns, not {label(stray)}")


def _condition(exchange: Exchange) -> Condition:
    one_of, none_of = (exchange.header(name) for name in (b"if-match", b"if-none-match"))
    tags = partial(re.findall, r'[^\s",]+')
    return Condition(tags(one_of) if one_of else None, tags(none_of))


def _with_version(reply: Reply, version: str) -> Reply:
    reply.headers.append((b"etag", f'"{version}"'.encode()))
    return reply


async def _list(runtime: Runtime, _: Exchange) -> Reply:
    return json_reply({"tables": await asyncio.to_thread(runtime.service.tables.described)})


async def _describe(runtime: Runtime, exchange: Exchange) -> Reply:
    version = await asyncio.to_thread(runtime.service.tables.open, exchange.name)
    return _with_version(json_reply(version.described()), version.id)


async def _delete(runtime: Runtime, exchange: Exchange) -> Reply:
    await asyncio.to_thread(runtime.service.tables.delete, exchange.name, _condition(exchange))
    return Reply(204)


async def _download(runtime: Runtime, exchange: Exchange) -> Reply:
    columns, formats = _columns(exchange), acceptable(exchange.header(b"accept"), None)

    def job(work: Work) -> Reply:
        version = runtime.service.tables.open(exchange.name)
        return _with_version(encoded(version.values(columns), formats, work), version.id)

    return await runtime.read(exchange.ticket, job)


async def _put(runtime: Runtime, exchange: Exchange) -> Reply:
    service, name, limit = runtime.service, exchange.name, runtime.settings.max_table_bytes
    body, columns, condition = Body(exchange), _columns(exchange), _condition(exchange)
    if body.is_compressed:
        raise error("unsupported_format", "a table is sent without Content-Encoding")
    check_table_size(exchange.content_length or 0, limit)
    await asyncio.to_thread(service.tables.check, name, condition)
    with storage_errors():
        file = await asyncio.to_thread(service.folder.spool)

    def job(work: Work) -> dict[str, Any]:
        # Dropping a large file takes a while, so that too happens off the event loop.
        try:
            with file, about(f"table {name}"):
                body.data = mapped(file, writable=body.is_multipart)
                contents = body.contents(work)
            return service.tables.put(name, contents, columns, condition, work)
        finally:
            body.close()

    with file:
        await spool(exchange, file, limit)
        described = await runtime.write(exchange.ticket, job)
    return _with_version(json_reply(described), described["version"])
