"""The verbs of a table. A front end only translates a request into one, and its result back."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import IO, Any, TypeAlias, TypeVar

from tensorwire._core.arguments import Progress
from tensorwire._core.dtypes import Tensor
from tensorwire._core.errors import VersionConflictError, about, error
from tensorwire._core.info import checked_name
from tensorwire._core.ragged import Ragged
from tensorwire._core.upload.choosing import Choices, chosen_columns
from tensorwire._core.values import entries

from ..formats.contents import Contents, Entry
from ..formats.table_columns import chosen
from ..resources.context import ExecContext
from ..resources.time_slice import SchedulingClass
from ..store.conditions import Condition
from ..store.fs.errors import storage_errors
from ..store.mutation.planner import UntypedColumns
from ..store.tables import Columns, TableStore
from .request_context import RequestContext
from .scheduler import Scheduler

T = TypeVar("T")
Description: TypeAlias = dict[str, Any]

_TYPING_ATTEMPTS = 4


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
        held, condition = ctx.budget.held, self.condition
        for _ in range(_TYPING_ATTEMPTS):
            try:
                return tables.mutate(self.name, lambda plan: plan.upsert(rows), condition, ctx)
            except UntypedColumns as untyped:
                models = untyped.models
            ctx.budget.release_to(held)
            if (version := self._retype(tables, models, condition, ctx)) and condition.one_of:
                condition = Condition([version])
        detail = f"{self.subject} kept changing as a column was given its type; retry"
        raise error("overloaded", detail)

    def _retype(
        self,
        tables: TableStore,
        models: Mapping[str, Tensor],
        condition: Condition,
        ctx: ExecContext,
    ) -> str | None:
        """Store the same rows again. Return the version, or None if another writer came first."""
        current = tables.open(self.name)
        generation, (version, values) = current.generation, tables.download(self.name, None, ctx)
        condition.check(self.subject, version)
        fields, key = generation.schema
        if key is None or version != current.id:
            return None
        empty = {
            n for n, field in fields.items() if field.is_untyped and not entries(values[n]).size
        }
        if not empty.issuperset(models):
            return None
        columns = {}
        for name, value in values.items():
            if name in models and isinstance(value, Ragged):
                value = Ragged._trusted(models[name], value.offsets)
            columns[name] = Entry.of(value)
            columns[name].noted_as_lists = name in empty and name not in models
        contents = Contents(columns, skipped=generation.manifest.skipped)
        choices = Choices(
            key=key.name, ragged=[n for n, field in fields.items() if field.is_ragged]
        )
        try:
            return str(
                tables.put(self.name, contents, choices, Condition([version]), ctx)["version"]
            )
        except VersionConflictError:
            return None


class Download:
    def __init__(self, name: str, columns: Sequence[str] | None, limit: int | None) -> None:
        self._name, self._columns, self._limit = name, list(chosen_columns(columns) or ()), limit

    def run(self, tables: TableStore, ctx: ExecContext) -> Columns:
        return tables.download(self._name, self._columns, ctx, self._limit)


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
