"""Which of a body's entries are columns of a table, what they are called, and how they are read."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from tensorwire._core.arguments import ONLY_COLUMN
from tensorwire._core.dtypes import DType, is_float
from tensorwire._core.errors import (
    InvalidRequestError,
    invalid_input,
    label,
    listed,
    suggestion,
    unreadable,
)
from tensorwire._core.nulls import Datum
from tensorwire._core.numbers import untyped_number
from tensorwire._core.rows import no_rows
from tensorwire._core.upload.choosing import DROPPED, NOT_CHOSEN, UNNAMED_INDEX, Choices
from tensorwire._core.values import datum_of, rows_of
from tensorwire._core.values import entries as entries_of

from ..resources.budget import Budget
from ..resources.context import ExecContext
from .contents import UNNAMED, Contents, Entry
from .json import JsonEntry
from .json_text import LongArray

_ROW_NUMBERS = "it is a pandas index of integers with no name, so row numbers; name it to keep it"
_MOST_ROWS_COUNTED = 1 << 28
_DEEPEST_STRUCT = 32
_NO_ROWS = Entry(lambda _: [no_rows().values], has_no_type=True)


def chosen(contents: Contents, choices: Choices, ctx: ExecContext) -> Contents:
    """Give the columns to write, with those that were left out in `skipped`."""
    entries, skipped = named_columns(contents, ctx)
    if not (entries or skipped):
        raise invalid_input("the data is empty, so there is no column to store")
    if UNNAMED in entries and ONLY_COLUMN not in entries:
        entries = {name or ONLY_COLUMN: entry for name, entry in entries.items()}
    asked, dropped = (_meant(names, entries) for names in (choices.columns, choices.drop))
    check_known(asked, "columns", entries, skipped)
    check_known([name for name in dropped if name not in skipped], "drop", entries, skipped)
    for name in entries:
        if name in dropped or (choices.columns and name not in asked):
            skipped[name] = DROPPED if name in dropped else NOT_CHOSEN
    kept = {name: entries[name] for name in asked or entries if name not in skipped}
    notes = contents.notes.about(kept)
    return replace(contents, entries=kept, implied={}, skipped=skipped, notes=notes)


def _meant(names: Iterable[str] | None, entries: Mapping[str, Entry]) -> dict[str, None]:
    """The name of a struct stands for all its fields."""
    meant = []
    for name in names or ():
        is_column = name in entries and not _may_be_null_struct(entries[name])
        fields = [] if is_column else [each for each in entries if each.startswith(f"{name}.")]
        meant += [name, *fields] if name in entries or not fields else fields
    return dict.fromkeys(meant)


def _may_be_null_struct(entry: Entry) -> bool:
    """Records or parts whose struct `a` is null give the column `a`, which the others lack."""
    return entry.has_no_type and entry.absent is not None


def _structs_of(name: str) -> Iterator[str]:
    """Give `a.b` and `a` for the column `a.b.c`."""
    for _ in range(_DEEPEST_STRUCT):
        if name := name.rpartition(".")[0]:
            yield name


def as_rows(contents: Contents, key: str | None, columns: Collection[str] = ()) -> Contents:
    """Settle what only the table can tell, given its key and the names of its columns.

    The body is one record if its key is one value. A null for a struct is one for all its fields.
    """
    entries = dict(contents.entries)
    if key in entries and entries[key].is_scalar:
        entries = {name: _as_one_row(entry) for name, entry in entries.items()}
    elif key and contents.is_empty_table and entries.keys() in ({UNNAMED}, {ONLY_COLUMN}):
        entries = {key: entries.popitem()[1]}  # It is a list of no records.
    elif key in entries and contents.is_empty_table and entries[key].declared == "double":
        # No key is a float, so these have only the dtype that pandas gives an empty list.
        entries |= {name: _NO_ROWS for name, each in entries.items() if each.declared == "double"}
    nulls = {n: e for n, e in entries.items() if e.has_no_type and n not in columns}
    structs = set()
    for name in dict.fromkeys([*entries, *columns]) if nulls else ():
        for struct in nulls.keys() & _structs_of(name):
            if name in columns or nulls[struct].absent:
                structs.add(struct)
                entries[name] = _with_nulls_of(entries.get(name), nulls[struct])
    return replace(contents, entries={n: e for n, e in entries.items() if n not in structs})


def _with_nulls_of(field: Entry | None, struct: Entry) -> Entry:
    if field is None or not (lacks_field := field.absent):
        return field or struct
    if not (lacks_struct := struct.absent):
        return replace(field, absent=None)
    return replace(field, absent=lambda budget: lacks_field(budget) & lacks_struct(budget))


def _as_one_row(entry: Entry) -> Entry:
    def pieces(budget: Budget) -> list[Datum]:
        if (rows := rows_of(entry.read(budget))).offsets is not None:
            raise invalid_input("its lists differ in length; only a row's outermost list may vary")
        return [datum_of(rows.as_one_row())]

    return Entry(
        pieces,
        entry.problem,
        adapted=lambda dtype: _as_one_row(for_column(entry, dtype)),
        noted_as_lists=entry.came_as_lists,
        has_no_type=entry.has_no_type and entry.is_scalar,
    )


def for_column(entry: Entry, dtype: DType) -> Entry:
    """Adapt the entry to a column of this dtype. Each of its pieces still has to be cast."""
    if entry.adapted:
        return entry.adapted(dtype)
    if not (isinstance(entry, JsonEntry) and entry.as_dtype) or dtype.kind in "TMm":
        return entry
    return replace(entry, pieces=partial(_json_numbers, entry, entry.as_dtype(dtype)))


def _json_numbers(untyped: JsonEntry, typed: Entry, budget: Budget) -> Iterable[Datum]:
    """Read with the column's dtype only if needed, as for integers beyond int64."""
    held = budget.held
    try:
        return untyped.pieces(budget)
    except InvalidRequestError:
        budget.held = held
        numbers = typed.read(budget)
        # A dtype also turns true into 1 and "007" into 7, and rounds ids. A table refuses those.
        rounds = is_float(numbers.dtype)
        for at, leaf in enumerate(_leaves(untyped.item)):
            number = untyped_number(leaf) if isinstance(leaf, str) else leaf
            if isinstance(leaf, bool) or (number is None and leaf is not None):
                raise
            if rounds and isinstance(number, int) and float(number) != number:
                raise invalid_input(f"entry {at} is {number}, which a float would change") from None
        return [numbers]


def _leaves(item: Any) -> Iterator[Any]:
    if not isinstance(item, list | LongArray):
        yield item
        return
    for each in item if isinstance(item, list) else item.runs():
        yield from _leaves(each)


def check_known(
    names: Iterable[str], parameter: str, entries: Mapping[str, Entry], skipped: Mapping[str, str]
) -> None:
    for name in names:
        if name not in entries:
            raise invalid_input(
                f"{parameter} names {label(name)}, but {why_absent(name, entries, skipped)}"
            )


def why_absent(name: str, entries: Mapping[str, Entry], skipped: Mapping[str, str]) -> str:
    lack = f"there is no such column{suggestion(name, entries)}; the columns are: {listed(entries)}"
    return skipped.get(name, lack)


def named_columns(contents: Contents, ctx: ExecContext) -> tuple[dict[str, Entry], dict[str, str]]:
    """Give every column, including a pandas index, and any index left out as row numbers."""
    check_whole(contents)
    entries, skipped = contents.entries | contents.implied, dict(contents.skipped)
    levels = [name for name in entries if name.startswith(UNNAMED_INDEX)]
    for level in levels:
        # These are the names that reset_index() gives.
        is_alone = levels == [f"{UNNAMED_INDEX}0__"] and "index" not in entries
        name = "index" if is_alone else level.removeprefix("__index_").removesuffix("__")
        entry, name = entries.pop(level), level if name in entries else name
        match _counts_rows(entry, ctx):
            case None:
                entries[name] = entry
            case False:
                skipped[name] = _ROW_NUMBERS
    return entries, skipped


def check_whole(contents: Contents) -> None:
    if contents.lacks_end:
        raise unreadable(
            "the Arrow stream has no end marker, so its last batches may be missing; "
            "close the writer before sending it"
        )


def _counts_rows(index: Entry, ctx: ExecContext) -> bool | None:
    """Say whether the index counts 0, 1, 2, at least within each part, or None if not integers."""
    held, count, has_pieces = ctx.budget.held, 0, False
    try:
        for piece in index.pieces(ctx.budget):
            if piece.ndim != 1 or piece.dtype.kind not in "iu":
                return None
            ctx.deadline.check()
            first, has_pieces = 0 if len(piece) and not entries_of(piece)[0] else count, True
            count = first + len(piece)
            # Metadata may claim a range of any length, so only the first rows are looked at.
            if count > _MOST_ROWS_COUNTED:
                break
            ctx.budget.reserve(9 * len(piece), "reading the index")
            if not np.array_equal(entries_of(piece), np.arange(first, count)):
                return False
            ctx.budget.release_to(held)
    except InvalidRequestError:  # A later read refuses it by name, if it is kept.
        return None
    finally:
        ctx.budget.release_to(held)
    return has_pieces or None
