"""Which of a body's entries are columns of a table, what they are called, and how they are read."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from tensorwire._core.arguments import ONLY_COLUMN
from tensorwire._core.dtypes import DType, is_float, is_text
from tensorwire._core.errors import (
    InvalidRequestError,
    invalid_input,
    label,
    listed,
    suggestion,
    unreadable,
)
from tensorwire._core.numbers import untyped_number
from tensorwire._core.upload.choosing import UNNAMED_INDEX, Choices, refuse_records
from tensorwire._core.values import Value

from ..resources.budget import Budget
from ..resources.context import ExecContext
from .contents import UNNAMED, Contents, Entry
from .json import JsonEntry
from .json_text import LongArray

_ROW_NUMBERS = "it is a pandas index of integers with no name, so row numbers; name it to keep it"
_MOST_ROWS_COUNTED = 1 << 28


def chosen(contents: Contents, choices: Choices, ctx: ExecContext) -> Contents:
    """Give the columns to write, with those that were left out in `skipped`."""
    entries, skipped = named_columns(contents, ctx)
    if UNNAMED in entries and ONLY_COLUMN not in entries:
        entries = {name or ONLY_COLUMN: entry for name, entry in entries.items()}
    check_known(choices.columns or (), "columns", entries, skipped)
    check_known([name for name in choices.drop if name not in skipped], "drop", entries, skipped)
    skipped |= {name: reason for name in entries if (reason := choices.why_left_out(name))}
    kept = {name: entries[name] for name in choices.columns or entries if name not in skipped}
    return replace(contents, entries=kept, implied={}, skipped=skipped)


def for_column(entry: Entry, dtype: DType) -> Entry:
    """Adapt the entry to a column of this dtype, which decides what a null means.

    Its pieces still have to be cast.
    """
    if entry.adapted:
        return entry.adapted(dtype)
    if not (isinstance(entry, JsonEntry) and entry.as_dtype) or is_text(dtype):
        return entry
    return replace(entry, pieces=partial(_json_numbers, entry, entry.as_dtype(dtype)))


def _json_numbers(untyped: JsonEntry, typed: Entry, budget: Budget) -> Iterable[Value]:
    """Read with the column's dtype only if needed: for nulls among integers, or beyond int64."""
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
    if isinstance(body := contents.entries.get(UNNAMED), JsonEntry):
        item = body.item
        refuse_records(next(item.runs(), None) if isinstance(item, LongArray) else item)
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
            first, has_pieces = 0 if len(piece) and not piece[0] else count, True
            count = first + len(piece)
            # Metadata may claim a range of any length, so only the first rows are looked at.
            if count > _MOST_ROWS_COUNTED:
                break
            ctx.budget.reserve(9 * len(piece), "reading the index")
            if not np.array_equal(np.asarray(piece), np.arange(first, count)):
                return False
            ctx.budget.release_to(held)
    except InvalidRequestError:  # A later read refuses it by name, if it is kept.
        return None
    finally:
        ctx.budget.release_to(held)
    return has_pieces or None
