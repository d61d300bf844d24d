"""Several files, or runs of records, as one table: the rows of each follow those before it."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from math import prod
from typing import NamedTuple

import numpy as np

from tensorwire._core.dtypes import BOOL, DTYPES, DType, Tensor, is_float, is_text, native
from tensorwire._core.errors import TensorwireError, error, invalid_input, shown
from tensorwire._core.nulls import Datum, has_own_null
from tensorwire._core.numbers import flat_tensor
from tensorwire._core.promotion import common_dtype, promoted
from tensorwire._core.rows import Rows, all_null, is_null_type, no_rows
from tensorwire._core.text import Text
from tensorwire._core.times import dtype_name, parse_times
from tensorwire._core.values import datum_of, describe, is_untyped, rows_of

from ..resources.budget import Budget
from ..resources.context import ExecContext
from .contents import UNNAMED, Contents, Entry, TableNotes, join
from .table_columns import for_column

# An entry takes about this much memory, with its closures.
_ENTRY_BYTES = 1024
# Converting an entry takes its new value, a check of it and its masks.
_BYTES_TO_CONVERT = 20
_NULLS_AT_ONCE = 1 << 18
_IN_FOLDER_NAMES = (
    "it is in the folders' names, not in the files; to keep it, store what "
    "pyarrow.parquet.read_table(FOLDER) gives"
)


class DecodedPart(NamedTuple):
    title: str
    contents: Contents

    def count_rows(self, budget: Budget) -> int:
        if self.contents.rows is None:
            held, entries = budget.held, self.contents.entries.values()
            first = next((each for each in entries if not each.problem), Entry(lambda _: []))
            self.contents.rows = sum(len(piece) for piece in first.pieces(budget) if piece.ndim)
            budget.held = held
        return self.contents.rows


def joined(parts: Iterable[DecodedPart], ctx: ExecContext) -> Contents:
    """Join files."""
    read = [admitted(part, ctx) for part in parts]
    table = joined_runs(read, ctx)
    filled = [part for part in read if not part.contents.is_empty_table]
    for part in filled[1:]:
        if part.contents.entries.keys().isdisjoint(filled[0].contents.entries):
            titles = f"{shown(filled[0].title)} and {shown(part.title)}"
            raise invalid_input(f"{titles} share no column, so they are not parts of one table")
    table.lacks_end = any(part.contents.lacks_end for part in read)
    notes = {part.contents.notes for part in read}
    table.notes = notes.pop() if len(notes) == 1 else TableNotes()
    folders = {folder for part in read for folder in part.title.split("/")[:-1]}
    partitions = sorted({folder.partition("=")[0] for folder in folders if "=" in folder})
    table.note_skipped(dict.fromkeys(partitions, _IN_FOLDER_NAMES))
    return table


def joined_runs(parts: Sequence[DecodedPart], ctx: ExecContext) -> Contents:
    # A part with no rows may not know its types, so it counts only for a column of its own.
    known = {UNNAMED}.union(*(_entries(p) for p in parts if not p.contents.is_empty_table))
    filled = [
        part
        for part in parts
        if not (part.contents.is_empty_table and known.issuperset(_entries(part)))
    ] or parts[:1]
    columns: dict[str, dict[int, Entry]] = {}
    for number, part in enumerate(filled):
        ctx.deadline.check()
        for name, entry in _entries(part).items():
            columns.setdefault(name, {})[number] = entry
    ctx.budget.reserve(_ENTRY_BYTES * len(columns), "the parts' columns")
    table = Contents({name: _Column(filled, each).entry() for name, each in columns.items()})
    table.is_empty_table = all(part.contents.is_empty_table for part in filled)
    return table


def _entries(part: DecodedPart) -> dict[str, Entry]:
    return part.contents.entries | part.contents.implied


def admitted(part: DecodedPart, ctx: ExecContext) -> DecodedPart:
    ctx.deadline.check()
    ctx.budget.reserve(_ENTRY_BYTES * len(part.contents.entries), "the parts' columns")
    return part


class _Column(NamedTuple):
    parts: Sequence[DecodedPart]
    # These are by the number of the part. A part that lacks the column is null there.
    entries: Mapping[int, Entry]
    # The store will cast each piece, so their dtypes may differ.
    will_be_cast: bool = False

    def entry(self) -> Entry:
        entries = self.entries.values()
        problems = (
            _in(self.parts[n].title, e.problem) for n, e in self.entries.items() if e.problem
        )
        has_gaps = len(entries) < len(self.parts) or any(each.absent for each in entries)
        return Entry(
            self.pieces,
            next(problems, None),
            by_name_only=next(iter(entries)).by_name_only,
            is_text=any(each.is_text for each in entries),
            is_spare=any(each.is_spare for each in entries),
            decoded_bytes=lambda: sum(e.decoded_bytes() for e in entries if e.decoded_bytes),
            adapted=self.adapted,
            noted_as_lists=any(each.came_as_lists for each in entries)
            and all(each.came_as_lists or each.has_no_type for each in entries),
            has_no_type=all(each.has_no_type for each in entries),
            absent=self.absent if has_gaps else None,
        )

    def adapted(self, dtype: DType) -> Entry:
        entries = {number: for_column(each, dtype) for number, each in self.entries.items()}
        entry = _Column(self.parts, entries, will_be_cast=True).entry()
        entry.whole = lambda budget: join(list(_Column(self.parts, entries).pieces(budget)), budget)
        return entry

    def absent(self, budget: Budget) -> Tensor:
        counts = [part.count_rows(budget) for part in self.parts]
        mask, start = budget.empty((sum(counts),), BOOL), 0
        for number, count in enumerate(counts):
            entry = self.entries.get(number)
            mask[start : start + count] = (
                entry.absent(budget) if entry and entry.absent else not entry
            )
            start += count
        return mask

    def pieces(self, budget: Budget) -> Iterator[Datum]:
        model, title = self._model(budget)
        for number, part in enumerate(self.parts):
            with _about(part.title):
                if number not in self.entries:
                    yield from map(datum_of, _null_runs(part.count_rows(budget), model, budget))
                    continue
                for piece in self.entries[number].pieces(budget):
                    yield from map(datum_of, self._conformed(piece, model, title, budget))

    def _model(self, budget: Budget) -> tuple[Rows, str]:
        """Give no rows of the type that holds those of every part, and the first part with any."""
        samples: list[tuple[str, Rows]] = []
        blanks: list[tuple[str, Rows]] = []
        settled, held = set(), budget.held
        for number, entry in self.entries.items():
            if entry.declared is None or entry.declared not in settled:
                with _about(title := self.parts[number].title):
                    for piece in entry.pieces(budget):
                        if not piece.ndim:
                            raise invalid_input("it is one number, so it has no rows to add")
                        is_blank = _is_blank(rows := rows_of(piece))
                        (blanks if is_blank else samples).append((title, _no_rows_of(rows)))
                        budget.held = held
                        if not is_blank:
                            settled.add(entry.declared)
                            break
        # A part with only nulls tells the type only if no other does.
        typed = samples or [each for each in blanks if not is_null_type(each[1].values.dtype)][:1]
        listed = [each for each in (*typed, *blanks) if _rank(each[1]) > 1]
        title, model = (typed or listed or blanks)[0]
        # Widths that were never declared agree only by chance.
        by_chance = any(each.came_as_lists for each in self.entries.values())
        is_uneven = by_chance and len({each.values.shape[1:2] for _, each in listed}) > 1
        if _rank(model) > 1 and (is_uneven or any(e.offsets is not None for _, e in listed)):
            model = model.as_lists()
        if len(typed) > 1 and not self.will_be_cast:
            steps = no_rows(_common_dtype(typed)).reshaped(model.values.shape).values
            model = model if is_text(steps.dtype) else model._replace(values=steps)
        return model, title

    def _conformed(self, piece: Datum, model: Rows, title: str, budget: Budget) -> Iterator[Rows]:
        rows, dtype = rows_of(piece), model.values.dtype
        if piece.ndim == 1 and _rank(model) > 1 and _is_blank(rows):
            yield from _null_runs(len(piece), model, budget)
            return
        if model.offsets is not None and rows.offsets is None and piece.ndim > 1:
            budget.reserve(rows.values.nbytes * (rows.null_rows is not None) + 16 * len(piece))
            rows = rows.as_lists()
        if rows.offsets is not None and model.offsets is not None and not len(rows.values):
            rows = rows._replace(values=model.values, nulls=None)
        if (_rank(rows), rows.values.shape[1:]) != (_rank(model), model.values.shape[1:]):
            raise _differ(describe(piece), title, model)
        is_same = rows.values.dtype == dtype and rows.values.dtype.metadata == dtype.metadata
        if not is_same and (_is_blank(rows) or not self.will_be_cast):
            budget.reserve(_BYTES_TO_CONVERT * rows.values.size, "converting it")
            rows = _converted(rows, dtype)
        yield rows


def _in(title: str, detail: str) -> str:
    return f"{shown(title)}: {detail}" if title else detail


@contextmanager
def _about(title: str) -> Iterator[None]:
    try:
        yield
    except TensorwireError as failure:
        raise error(failure.code, _in(title, failure.detail)) from None


def _rank(rows: Rows) -> int:
    return rows.values.ndim + (rows.offsets is not None)


def _no_rows_of(rows: Rows) -> Rows:
    """The result keeps none of the piece's memory."""
    given = rows.values
    values = no_rows(native(given.dtype)).reshaped((0, *given.shape[1:])).values
    offsets = None if rows.offsets is None else np.zeros(1, rows.offsets.dtype)
    return Rows(Text.of(values).untyped().tensor if _is_untyped_text(rows) else values, offsets)


def _is_blank(rows: Rows) -> bool:
    """Whether it has only nulls. pandas makes floats of such a column, or times with no zone."""
    values = rows.values
    if has_own_null(values.dtype) and values.size:
        return bool(np.isnan(values.flat[0]) and np.isnan(values).all())
    return not values.size or (rows.nulls is not None and bool(rows.nulls.all()))


def _null_runs(count: int, model: Rows, budget: Budget) -> Iterator[Rows]:
    width = 1 if model.offsets is not None else prod(model.values.shape[1:]) or 1
    for start in range(0, count, step := max(_NULLS_AT_ONCE // width, 1)):
        budget.reserve(_BYTES_TO_CONVERT * width * (run := min(step, count - start)), "its nulls")
        yield all_null(run, model)


def _common_dtype(samples: Sequence[tuple[str, Rows]]) -> DType:
    # Strings with no dtype become what they meet, as they do within one list.
    typed = [(title, rows) for title, rows in samples if not _is_untyped_text(rows)]
    title, first = (typed or samples)[0]
    dtype = first.values.dtype
    for other_title, other in typed:
        dtypes = [dtype, other.values.dtype]
        with _about(other_title):
            try:
                dtype = common_dtype(dtypes)
            except TensorwireError:
                raise _differ(_kind(other), title, first) from None
            if dtypes.count(BOOL) == 1:
                raise _differ(_kind(other), title, first)
        if {each.kind for each in dtypes} == {"i", "u"} and is_float(dtype):
            dtype = DTYPES["uint64"]
    return dtype


def _is_untyped_text(rows: Rows) -> bool:
    return is_text(rows.values.dtype) and is_untyped(rows.values)


def _converted(rows: Rows, dtype: DType) -> Rows:
    if _is_blank(rows) and not is_float(dtype):
        entries = all_null(rows.values.size, no_rows(dtype)).reshaped(rows.values.shape)
        return rows._replace(values=entries.values, nulls=entries.nulls)
    if _is_untyped_text(rows) and not is_text(dtype):
        strings = rows.masked().reshape(-1).tolist()
        if dtype.kind in "mM":
            read = Rows(parse_times(strings))
        else:  # Beside a number, strings are read as numbers.
            read = Rows(flat_tensor([*("0" if each is None else each for each in strings), 0])[:-1])
        rows = rows._replace(values=read.values.reshape(rows.values.shape))
        if common_dtype([read.values.dtype, dtype]) != dtype or dtype == BOOL:
            raise invalid_input(f"its strings do not fit the {dtype_name(dtype)} of other rows")
    return promoted(rows, dtype)


def _kind(rows: Rows) -> str:
    return describe(datum_of(rows)).replace("(0", "(rows", 1).replace(",)", ")")


def _differ(found: str, title: str, model: Rows) -> TensorwireError:
    return invalid_input(
        f"it is {found}, but in {shown(title)} it is {_kind(model)}; give the parts one type"
    )
