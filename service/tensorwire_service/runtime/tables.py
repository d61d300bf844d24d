"""The verbs of a table. A front end only translates a request into one, and its result back."""

import asyncio
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import IO, Any, TypeAlias, TypeVar

from tensorwire._core.arguments import Progress
from tensorwire._core.errors import about, invalid_input, shown
from tensorwire._core.info import checked_name
from tensorwire._core.upload.choosing import Choices
from tensorwire._table_calls import KEYS_OR_WHERE

from .. import formats
from ..formats import Format
from ..formats.contents import Contents
from ..formats.table_columns import chosen
from ..resources.context import ExecContext
from ..resources.time_slice import SchedulingClass
from ..store.conditions import Condition
from ..store.fs.errors import storage_errors
from ..store.mutation.planner import Counts, MutationPlanner
from ..store.tables import TableStore
from ..store.versions.selection import Selection
from .request_context import RequestContext
from .row_queries import Arguments, RowQuery, check_names, refuse_filter_as_key
from .scheduler import Scheduler

T = TypeVar("T")
Description: TypeAlias = dict[str, Any]


@dataclass
class Write:
    """`decode` gives its rows or its arguments, on the thread that makes the write."""

    name: str
    decode: Callable[[ExecContext], Any]
    condition: Condition
    choices: Choices
    progress: Progress | None = None

    def __post_init__(self) -> None:
        self.subject = f"table {checked_name(self.name, 'table')}"

    def run(self, tables: TableStore, ctx: ExecContext) -> Description:
        with about(self.subject):
            given = self._checked(self.decode(ctx), ctx)
        return self._apply(tables, given, ctx)

    def _checked(self, given: Any, ctx: ExecContext) -> Any:
        return given

    def _apply(self, tables: TableStore, given: Any, ctx: ExecContext) -> Description:
        """The plan runs under the table's writer lock, on the very version that it changes."""
        return tables.mutate(
            self.name, lambda plan: self._plan(plan, given, ctx), self.condition, ctx, self.progress
        )

    def _plan(self, plan: MutationPlanner, given: Any, ctx: ExecContext) -> Counts:
        raise NotImplementedError


class Put(Write):
    def _apply(self, tables: TableStore, given: Contents, ctx: ExecContext) -> Description:
        return tables.put(self.name, given, self.choices, self.condition, ctx, self.progress)


class AddColumns(Write):
    def _plan(self, plan: MutationPlanner, given: Contents, ctx: ExecContext) -> Counts:
        return plan.add_columns(given, self.choices)


class DropColumns(Write):
    def _checked(self, given: Arguments, ctx: ExecContext) -> list[str]:
        check_names(given, ("columns",))
        names = given.get("columns")
        if not (names and isinstance(names, list) and all(type(each) is str for each in names)):
            raise invalid_input(f"name the columns to drop in a list, not {shown(names)}")
        return names

    def _plan(self, plan: MutationPlanner, given: list[str], ctx: ExecContext) -> Counts:
        return plan.drop_columns(given)


class Upsert(Write):
    def _checked(self, given: Contents, ctx: ExecContext) -> Contents:
        return chosen(given, self.choices, ctx)

    def _plan(self, plan: MutationPlanner, given: Contents, ctx: ExecContext) -> Counts:
        return plan.upsert(given, self.choices.dtypes)


class DeleteRows(Write):
    def _checked(self, given: Contents | Arguments, ctx: ExecContext) -> Contents | RowQuery:
        if isinstance(given, Contents):
            return given
        if "where" not in given:
            raise invalid_input(KEYS_OR_WHERE)
        check_names(given, ("where", "params"), f"; {KEYS_OR_WHERE}")
        return RowQuery(given, is_write=True)

    def _plan(self, plan: MutationPlanner, given: Contents | RowQuery, ctx: ExecContext) -> Counts:
        if isinstance(given, RowQuery):
            return plan.delete_at(given.changes(plan.view, ctx)[0])
        others = given.entries.keys() - plan.view.fields.keys()
        if any(name.partition(".")[0] in ("where", "params") for name in others):
            raise invalid_input(f"{KEYS_OR_WHERE}; where is text, in the query or a JSON body")
        held = ctx.budget.held
        if not (counts := plan.delete(given)).deleted and len(given.entries) == 1:
            ctx.budget.release_to(held)
            refuse_filter_as_key(next(iter(given.entries.values())), plan.view, ctx)
        return counts


class Update(Write):
    def _checked(self, given: Arguments, ctx: ExecContext) -> RowQuery:
        advice = '; the columns go under values, as in {"values": {"price": 3}, "where": "id == 7"}'
        check_names(given, ("values", "where", "params", "all_rows"), advice)
        if type(is_for_all := given.get("all_rows", False)) is not bool:
            raise invalid_input(f"all_rows is true or false, not {shown(is_for_all)}")
        if is_for_all == ("where" in given):
            raise invalid_input("an update needs either where or all_rows=True, and not both")
        if not (isinstance(values := given.get("values"), dict) and values):
            raise invalid_input(f"values needs a value for each column to set, not {shown(values)}")
        return RowQuery(given, is_write=True)

    def _plan(self, plan: MutationPlanner, given: RowQuery, ctx: ExecContext) -> Counts:
        return plan.update(*given.changes(plan.view, ctx))


WRITES: dict[str, type[Write]] = {
    "put": Put,
    "upsert": Upsert,
    "delete_rows": DeleteRows,
    "update": Update,
    "add_columns": AddColumns,
    "drop_columns": DropColumns,
}


@dataclass
class Download:
    name: str
    columns: Sequence[str] | None
    # This gives `where` and `params`, if there are any.
    decode: Callable[[ExecContext], Arguments]
    limit: int | None
    offset: int

    def run(self, tables: TableStore, ctx: ExecContext) -> Selection:
        given = self.decode(ctx)
        check_names(given, ("where", "params"))
        query = RowQuery(given, is_write=False)
        where = (lambda view: query.matches(view, ctx)) if "where" in given else None
        return tables.select(self.name, self.columns, ctx, where, self.offset, self.limit)


def exported(rows: Selection, format: Format, ctx: ExecContext) -> Iterator[bytes | memoryview]:
    return formats.stream(format, rows.pieces(ctx), rows.notes, ctx.budget)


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
        self, request: RequestContext, verb: Download, encode: Callable[[Selection, ExecContext], T]
    ) -> T:
        def job(ctx: ExecContext) -> T:
            ctx.budget.release_to(0)  # An interrupted job runs again from its start.
            return encode(verb.run(self._tables, ctx), ctx)

        return await self._scheduler.run(request, job, SchedulingClass.LIGHT)

    async def spool_for(self, name: str, condition: Condition) -> IO[bytes]:
        """Return a file for the body of a write, unless its condition already rules it out."""
        await asyncio.to_thread(self._tables.check, name, condition)
        with storage_errors():
            return await asyncio.to_thread(self._tables.folder.spool)

    async def write(
        self, request: RequestContext, verb: Write, encode: Callable[[Description], T]
    ) -> T:
        def job(ctx: ExecContext) -> T:
            return encode(verb.run(self._tables, ctx))

        return await self._scheduler.write(request, verb.subject, job)
