"""The verbs of a table. A front end only translates a request into one, and its result back."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import IO, Any, NamedTuple, TypeAlias, TypeVar

from tensorwire._core.arguments import Progress
from tensorwire._core.errors import about
from tensorwire._core.info import checked_name
from tensorwire._core.nulls import Datum
from tensorwire._core.upload.choosing import Choices, chosen_columns

from ..formats.contents import Contents
from ..formats.table_columns import chosen
from ..resources.context import ExecContext
from ..resources.time_slice import SchedulingClass
from ..store.conditions import Condition
from ..store.fs.errors import storage_errors
from ..store.tables import TableStore
from .request_context import RequestContext
from .scheduler import Scheduler

T = TypeVar("T")
Description: TypeAlias = dict[str, Any]


@dataclass
class Write:
    """A write that carries rows. `decode` gives them, on the thread that makes the write."""

    name: str
    decode: Callable[[ExecContext], Contents]
    condition: Condition

    def __post_init__(self) -> None:
        self.subject = f"table {checked_name(self.name, 'table')}"

    def run(self, tables: TableStore, ctx: ExecContext) -> Description:
        with about(self.subject):
            contents = self.decode(ctx)
        return self._apply(tables, contents, ctx)

    def _apply(self, tables: TableStore, contents: Contents, ctx: ExecContext) -> Description:
        raise NotImplementedError


@dataclass
class Put(Write):
    choices: Choices
    progress: Progress | None = None

    def _apply(self, tables: TableStore, contents: Contents, ctx: ExecContext) -> Description:
        return tables.put(self.name, contents, self.choices, self.condition, ctx, self.progress)


class DeleteRows(Write):
    def _apply(self, tables: TableStore, contents: Contents, ctx: ExecContext) -> Description:
        return tables.mutate(self.name, lambda plan: plan.delete(contents), self.condition, ctx)


@dataclass
class Upsert(Write):
    choices: Choices

    def _apply(self, tables: TableStore, contents: Contents, ctx: ExecContext) -> Description:
        with about(self.subject):
            rows = chosen(contents, self.choices, ctx)
        return tables.mutate(self.name, lambda plan: plan.upsert(rows), self.condition, ctx)


class Columns(NamedTuple):
    version: str
    values: dict[str, Datum]


class Download:
    def __init__(self, name: str, columns: Sequence[str] | None, limit: int | None) -> None:
        self._name, self._columns, self._limit = name, list(chosen_columns(columns) or ()), limit

    def run(self, tables: TableStore, ctx: ExecContext) -> Columns:
        rows = tables.select(self._name, self._columns, ctx, limit=self._limit)
        return Columns(rows.version, rows.whole(ctx))


class ServedTables:
    """Runs the verbs for a server. `encode` makes the reply, also off the event loop."""

    def __init__(self, tables: TableStore, scheduler: Scheduler) -> None:
        self._tables = tables
        self._scheduler = scheduler

    async def describe_all(self, encode: Callable[[list[Description]], T]) -> T:
        return await asyncio.to_thread(lambda: encode(self._tables.described()))

    async def describe(self, name: str, encode: Callable[[Description], T]) -> T:
        return await asyncio.to_thread(lambda: encode(self._tables.open(name).described()))

    async def delete(self, name: str, condition: Condition) -> None:
        await asyncio.to_thread(self._tables.delete, name, condition)

    async def download(
        self, request: RequestContext, verb: Download, encode: Callable[[Columns, ExecContext], T]
    ) -> T:
        def job(ctx: ExecContext) -> T:
            ctx.budget.release_to(0)  # An interrupted job runs again from its start.
            return encode(verb.run(self._tables, ctx), ctx)

        return await self._scheduler.run(request, job, SchedulingClass.LIGHT)

    async def spool_for(self, name: str, condition: Condition) -> IO[bytes]:
        """Return a file for the body of a put, unless its condition already rules it out."""
        await asyncio.to_thread(self._tables.check, name, condition)
        with storage_errors():
            return await asyncio.to_thread(self._tables.folder.spool)

    async def write(
        self, request: RequestContext, verb: Write, encode: Callable[[Description], T]
    ) -> T:
        def job(ctx: ExecContext) -> T:
            return encode(verb.run(self._tables, ctx))

        return await self._scheduler.write(request, verb.subject, job)
