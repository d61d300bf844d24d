"""Routes that store, describe, download and remove tables."""

import asyncio
from functools import partial
from typing import Any

from tensorwire._core.errors import about, error, invalid_attribute, label, shown

from ....ops._attributes import from_text
from ....resources.work import Work
from ....runtime.runtime import Runtime
from ....store.failures import storage_errors
from ....store.mapping import mapped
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
from ..receiving import check_table_size, spool
from ..routing import Handler, Router, json_reply


def add_routes(router: Router) -> None:
    def add(route: declared.Route, handler: Handler, *described: Any, **content: Any) -> None:
        router.add(route, handler, schema.operation("tables", *described, **content))

    name = schema.name_in_path("items")
    columns = schema.text_in("query", "columns", "Only these columns: a,b or a JSON list.")
    body = schema.tensors({"id": [700, 30], "embedding": [[1.0, 0.0], [0.5, 0.5]]})
    add(declared.LIST_TABLES, _list, "list_tables", "Describe every table.")
    summary = "Store the body's tensors as a table, or replace it as a whole."
    add(declared.PUT_TABLE, _put, "put_table", summary, name, columns, *HEADERS, body=body)
    add(declared.GET_TABLE, _describe, "get_table", "Describe a table.", name, *HEADERS)
    add(declared.DELETE_TABLE, _delete, "delete_table", "Remove a table.", name, *HEADERS)
    described = ("download", "Download a table's columns.", name, columns, *HEADERS)
    add(declared.DOWNLOAD_TABLE, _download, *described, result=schema.RESULTS)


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
    columns, formats = _columns(exchange), acceptable(exchange.header(b"accept"), None)

    def job(work: Work) -> Reply:
        version, values = runtime.service.tables.download(exchange.name, columns, work)
        encode = partial(encoded, values, formats, work)
        return if_modified(exchange, f"table {exchange.name}", version, encode)

    reply = await runtime.read(exchange.ticket, job)
    # Every format has the version as its ETag, so a cache could give one for another.
    reply.headers.append((b"cache-control", b"no-store"))
    return reply


async def _put(runtime: Runtime, exchange: Exchange) -> Reply:
    service, name, limit = runtime.service, exchange.name, runtime.settings.max_table_bytes
    body, columns, condition = Body(exchange), _columns(exchange), condition_of(exchange)
    refuse_partial_put(exchange)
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
                contents = body.table(work)
            return service.tables.put(name, contents, columns, condition, work)
        finally:
            body.close()

    with file:
        await spool(exchange, file, limit)
        described = await runtime.write(exchange.ticket, job)
    return with_version(json_reply(described), described["version"])
