"""What every reader gives: named entries that are decoded only when asked for."""

from collections.abc import Callable, Container, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple, TypeAlias

import numpy as np

from tensorwire._core.dtypes import DType, Tensor, is_text, native
from tensorwire._core.errors import TensorwireError, error, invalid_input, label, shown, unreadable
from tensorwire._core.formats.keys import paired
from tensorwire._core.nulls import Datum, Nullable, has_own_null, plain_value
from tensorwire._core.ragged import (
    Ragged,
    check_offsets,
    checked_offsets,
    checked_ragged,
)
from tensorwire._core.rows import joined
from tensorwire._core.text import Text
from tensorwire._core.times import dtype_name, zone_of
from tensorwire._core.values import Value, datum_of, entries, map_entries, rows_of

from ..resources.budget import Budget

Outputs: TypeAlias = Mapping[str, Datum]

UNNAMED = ""
FOR_AN_OLD_SDK = ", or upgrade the tensorwire package, if that made this call"
JOINED_FILES = "files cannot be joined end to end, but a table takes a list of them as its parts"


@dataclass(slots=True)
class Entry:
    """One value of a file.

    `pieces` gives it as one or more consecutive runs of rows, in any memory order and byte order,
    so that a large value is never whole in memory. Each piece is reserved before it is allocated.
    Bytes that stay in the file's own buffer cost nothing.
    """

    pieces: Callable[[Budget], Iterable[Datum]]
    # This says why it is not a tensor, if the file's header shows that.
    problem: str | None = None
    by_name_only: bool = False
    # This gives the data as several values, for a variadic input.
    items: Callable[[], list["Entry"]] | None = None
    # This gives the memory of all pieces, if the header shows it.
    decoded_bytes: Callable[[], int] | None = None
    # This reads it at once, if that takes less memory than joining the pieces.
    whole: Callable[[Budget], Datum] | None = None
    # This is true if the header declares text. JSON has no header, so only its pieces tell.
    is_text: bool = False
    # This reads numbers that came with no dtype as a given dtype.
    as_dtype: Callable[[DType], "Entry"] | None = None
    # This reads it for a table's column of a given dtype. See `table_columns.for_column`.
    adapted: Callable[[DType], "Entry"] | None = None
    # This is true if the header says that the rows were lists, with no declared width or dtype.
    noted_as_lists: bool = False
    # This is true of a file's column of lists, unless the header says that its nulls are meant.
    refuses_nulls: bool = False
    # This gives one boolean a row, which is true where a record or a part lacks the column. The
    # value there is null.
    absent: Callable[[Budget], Tensor] | None = None
    # These are true if the header shows only nulls of no type, or a value of rank 0.
    has_no_type: bool = False
    is_scalar: bool = False
    # An op takes a table's times, UUIDs or struct's field unasked only if it has nothing else.
    is_spare: bool = False
    # Entries for which this is equal, and not None, have one dtype.
    declared: Hashable = None

    @classmethod
    def of(cls, value: Datum) -> "Entry":
        if is_text(value.dtype):
            encoded = partial(map_entries, value, lambda x: Text.of(x).tensor)
            return cls(lambda _: [encoded()], is_text=True, is_scalar=not value.ndim)
        return cls(lambda _: [value], is_scalar=not value.ndim)

    @classmethod
    def unusable(cls, problem: str) -> "Entry":
        return cls(lambda _: [], problem)

    @property
    def came_as_lists(self) -> bool:
        """Rows that came as lists share a width only by chance, and have no dtype if empty."""
        return self.noted_as_lists or self.as_dtype is not None

    def read(self, budget: Budget) -> Datum:
        if self.problem:
            raise invalid_input(self.problem)
        if self.decoded_bytes:
            budget.ensure_room(self.decoded_bytes(), "decoding it")
        return join([self.whole(budget)] if self.whole else list(self.pieces(budget)), budget)


def check_no_nulls(lists: Nullable) -> None:
    """A join or a parse often leaves nulls in lists unnoticed, and an op reads a null as empty."""
    if lists.null_rows is not None and lists.null_rows.any():
        place = f"row {lists.null_rows.argmax()} is null"
    elif lists.nulls is None or lists.dtype.kind not in "biu" or not lists.nulls.any():
        return
    else:
        assert isinstance(lists.value, Ragged)
        first = np.unravel_index(lists.nulls.argmax(), lists.nulls.shape)[0]
        place = f"row {lists.value.offsets.searchsorted(first, 'right') - 1} has a null"
    raise invalid_input(
        f"{place}; fill it, or give the field the metadata tensorwire.nulls=true if it is meant"
    )


class TableNotes(NamedTuple):
    """What an export says about its columns, besides their types."""

    key: str | None = None
    ragged: Sequence[str] = ()
    untyped: Sequence[str] = ()
    # A new row may leave these out.
    optional: Sequence[str] = ()
    # These have a null in some row.
    nullable: Sequence[str] = ()

    def about(self, names: Container[str]) -> "TableNotes":
        """Keep only what is said about these columns."""
        kept = (tuple(name for name in each if name in names) for each in self[1:])
        return TableNotes(self.key if self.key in names else None, *kept)


@dataclass(slots=True)
class Contents:
    entries: dict[str, Entry] = field(default_factory=dict)
    # Strict contents were written for this call, so an unused entry is a mistake.
    strict: bool = False
    # The caller chose an archive's names for this call, unlike the names of a table's columns.
    is_archive: bool = False
    ordered: bool = True
    # A table without rows may not know its columns' types.
    is_empty_table: bool = False
    # These columns exist only in the metadata, as a pandas RangeIndex does.
    implied: dict[str, Entry] = field(default_factory=dict)
    # An Arrow stream with no end marker may have lost its last batches.
    lacks_end: bool = False
    # This maps each column that was left out on purpose to the reason.
    skipped: dict[str, str] = field(default_factory=dict)
    # This is the number of rows, if the header gives it.
    rows: int | None = None
    notes: TableNotes = field(default_factory=TableNotes)

    def usable(self) -> list[str]:
        """The entries that may be used without being asked for by name."""
        names = [n for n, e in self.entries.items() if not (e.problem or e.by_name_only)]
        return [name for name in names if not self.entries[name].is_spare] or names

    def numbers_first(self, names: Sequence[str]) -> list[str]:
        """Give the numeric entries among these, or all of them if all are text."""
        return [name for name in names if not self.entries[name].is_text] or list(names)

    def note_skipped(self, reasons: Mapping[str, str]) -> None:
        """Record the columns that the sender left out."""
        for name, reason in reasons.items():
            self.entries.setdefault(name, Entry.unusable(skip_reason(reason)))

    def problems(self) -> str:
        """Say why entries are unusable, as the end of a message."""
        reasons = [f"{label(n)}: {e.problem}" for n, e in self.entries.items() if e.problem]
        return "".join(f"; {reason}" for reason in reasons[:4])


def why_not_tensors(outputs: Outputs, kinds: str = "") -> str | None:
    """Say what a format of plain numbers cannot hold, if it also has dtypes of these `kinds`.

    A null among floats is NaN there, and a null list is empty.
    """
    for name, value in outputs.items():
        if (kind := value.dtype.kind) in "TMm" and (kind not in kinds or zone_of(value.dtype)):
            found = "text" if kind == "T" else dtype_name(value.dtype)
            return f"{label(name)} is {found}"
        nulls = value.nulls if isinstance(value, Nullable) else None
        if nulls is not None and not has_own_null(value.dtype) and nulls.any():
            return f"{label(name)} has nulls"
    return None


def plain_outputs(outputs: Outputs, media_type: str, kinds: str) -> dict[str, Value]:
    if reason := why_not_tensors(outputs, kinds):
        advice = "fill_null them, or " if reason.endswith("has nulls") else ""
        remedy = f"{advice}accept JSON or Arrow{FOR_AN_OLD_SDK}"
        raise error("not_acceptable", f"{reason}, which {media_type} cannot hold; {remedy}")
    return {name: plain_value(value) for name, value in outputs.items()}


def left_over(nbytes: int, end: str) -> TensorwireError:
    return unreadable(f"{nbytes:,} bytes follow {end}; {JOINED_FILES}")


def skip_reason(text: str) -> str:
    """A reason from an upload is stored and shown, so it must be short and plain."""
    return text if 0 < len(text) <= 400 and text.isprintable() else shown(text)


def join(pieces: Sequence[Datum], budget: Budget) -> Datum:
    """The pieces as one value, in this machine's byte order."""
    first = pieces[0]
    if len(pieces) > 1:
        # Besides the result, ragged pieces have their lengths taken and then joined.
        lengths = 16 * sum(map(len, pieces)) if None in first.shape else 0
        has_masks = any(isinstance(piece, Nullable) for piece in pieces)
        masks = sum(entries(piece).size + len(piece) for piece in pieces) if has_masks else 0
        budget.reserve(_bytes_of(pieces) + lengths + masks, "joining its pieces")
        first = datum_of(joined(list(map(rows_of, pieces))))
    if isinstance(first, Ragged | Nullable):
        return first
    if not first.size:
        budget.check_empty(first.shape)
    if first.dtype == (dtype := native(first.dtype)):
        return first
    swapped = budget.empty(first.shape, dtype)
    swapped[...] = first
    return swapped


def _bytes_of(pieces: Sequence[Datum]) -> int:
    """A dictionary that pieces share is counted once."""
    dictionaries = [
        Text.of(each).dictionary for each in map(entries, pieces) if is_text(each.dtype)
    ]
    repeated = sum(each.nbytes for each in dictionaries) - sum(
        each.nbytes for each in set(dictionaries)
    )
    return sum(piece.nbytes for piece in pieces) - repeated


def pair_ragged(entries: dict[str, Entry]) -> dict[str, Entry]:
    """Make one entry `x` of the keys `x.values` and `x.offsets`."""
    return paired(entries, _ragged_entry)


def _ragged_entry(values: Entry, offsets: Entry) -> Entry:
    def read_offsets(budget: Budget) -> Tensor:
        if is_text((given := offsets.read(budget)).dtype) or isinstance(given, Nullable):
            raise invalid_input("offsets must be integers, not text or nulls")
        bounds = np.asarray(given)
        budget.reserve(8 * bounds.size)  # Ragged keeps a copy as int64.
        return bounds

    def whole(budget: Budget) -> Datum:
        bounds = read_offsets(budget)
        return ragged_datum(values.read(budget), bounds)

    def pieces(budget: Budget) -> Iterable[Datum]:
        if not values.whole:  # The values are a view of the file, so they cost nothing.
            return [whole(budget)]
        return _whole_sequences(values.pieces(budget), read_offsets(budget), budget)

    return Entry(pieces, values.problem or offsets.problem, whole=whole)


def ragged_datum(values: Datum, offsets: Tensor) -> Datum:
    """Check the offsets, and cut the values by them."""
    steps, inner, nulls, _ = rows_of(values)
    if inner is not None:
        raise invalid_input("values must be a tensor of rank 1 or more")
    return datum_of(rows_of(checked_ragged(steps, offsets))._replace(nulls=nulls))


def _whole_sequences(runs: Iterable[Datum], offsets: Tensor, budget: Budget) -> Iterator[Ragged]:
    """Regroup runs of values, so that each ends where a sequence does."""
    offsets = checked_offsets(offsets, None)
    waiting: list[Datum] = []
    row = total = 0
    for run in runs:
        if isinstance(run, Ragged | Nullable) or not run.ndim:
            raise invalid_input("values must be a tensor of rank 1 or more")
        waiting.append(run)
        total += len(run)
        stop = int(offsets.searchsorted(total, "right")) - 1
        if stop > row or not total:
            values = np.asarray(join(waiting, budget))
            bounds = offsets[row : stop + 1] - offsets[row]
            yield Ragged(values[: bounds[-1]], bounds)
            waiting, row = [values[bounds[-1] :]], stop
        else:  # The consumer may have released the earlier runs' reservation.
            budget.ensure_room(2 * run[:1].nbytes * (total - int(offsets[row])), "a long sequence")
    check_offsets(offsets, total)


def packed(tensor: Tensor, budget: Budget) -> Tensor:
    """The tensor in C order, copied only if it is not."""
    if tensor.flags.c_contiguous:
        return tensor
    budget.reserve_tensor(tensor.shape, tensor.dtype)
    return tensor.copy()


def raw_bytes(tensor: Tensor, budget: Budget) -> memoryview:
    return packed(tensor, budget).reshape(-1).view(np.uint8).data
