"""What every reader gives: named entries that are decoded only when asked for."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

import numpy as np

from tensorwire._core.dtypes import DType, Tensor, is_text, native
from tensorwire._core.errors import TensorwireError, invalid_input, label, shown, unreadable
from tensorwire._core.formats.keys import paired
from tensorwire._core.ragged import (
    Ragged,
    check_offsets,
    checked_offsets,
    checked_ragged,
    join_rows,
)
from tensorwire._core.text import Text
from tensorwire._core.values import Value, entries, map_entries

from ..resources.budget import Budget

Outputs: TypeAlias = Mapping[str, Value]

UNNAMED = ""
JOINED_FILES = "files cannot be joined end to end, but a table takes a list of them as its parts"


@dataclass(slots=True)
class Entry:
    """One value of a file.

    `pieces` gives it as one or more consecutive runs of rows, in any memory order and byte order,
    so that a large value is never whole in memory. Each piece is reserved before it is allocated.
    Bytes that stay in the file's own buffer cost nothing.
    """

    pieces: Callable[[Budget], Iterable[Value]]
    # This says why it is not a tensor, if the file's header shows that.
    problem: str | None = None
    by_name_only: bool = False
    # This gives the data as several values, for a variadic input.
    items: Callable[[], list["Entry"]] | None = None
    # This gives the memory of all pieces, if the header shows it.
    decoded_bytes: Callable[[], int] | None = None
    # This reads it at once, if that takes less memory than joining the pieces.
    whole: Callable[[Budget], Value] | None = None
    # This is true if the header declares text. JSON has no header, so only its pieces tell.
    is_text: bool = False
    # This reads numbers that came with no dtype as a given dtype.
    as_dtype: Callable[[DType], "Entry"] | None = None
    # This reads it for a table's column of a given dtype. See `table_columns.for_column`.
    adapted: Callable[[DType], "Entry"] | None = None
    # This is true if the header says that the rows were lists, with no declared width or dtype.
    noted_as_lists: bool = False

    @classmethod
    def of(cls, value: Value) -> "Entry":
        if is_text(value.dtype):
            return cls(lambda _: [map_entries(value, lambda x: Text.of(x).tensor)], is_text=True)
        return cls(lambda _: [value])

    @classmethod
    def unusable(cls, problem: str) -> "Entry":
        return cls(lambda _: [], problem)

    @property
    def came_as_lists(self) -> bool:
        """Rows that came as lists share a width only by chance, and have no dtype if empty."""
        return self.noted_as_lists or self.as_dtype is not None

    def read(self, budget: Budget) -> Value:
        if self.problem:
            raise invalid_input(self.problem)
        if self.decoded_bytes:
            budget.ensure_room(self.decoded_bytes(), "decoding it")
        return join([self.whole(budget)] if self.whole else list(self.pieces(budget)), budget)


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

    def usable(self) -> list[str]:
        """The entries that may be used without being asked for by name."""
        return [n for n, entry in self.entries.items() if not (entry.problem or entry.by_name_only)]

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


def left_over(nbytes: int, end: str) -> TensorwireError:
    return unreadable(f"{nbytes:,} bytes follow {end}; {JOINED_FILES}")


def skip_reason(text: str) -> str:
    """A reason from an upload is stored and shown, so it must be short and plain."""
    return text if 0 < len(text) <= 400 and text.isprintable() else shown(text)


def join(pieces: Sequence[Value], budget: Budget) -> Value:
    """The pieces as one value, in this machine's byte order."""
    first = pieces[0]
    if len(pieces) > 1:
        # Besides the result, ragged pieces have their lengths taken and then joined.
        lengths = 16 * sum(map(len, pieces)) if isinstance(first, Ragged) else 0
        budget.reserve(_bytes_of(pieces) + lengths, "joining its pieces")
        first = join_rows(pieces)
    if isinstance(first, Ragged):
        return first
    if not first.size:
        budget.check_empty(first.shape)
    if first.dtype == (dtype := native(first.dtype)):
        return first
    swapped = budget.empty(first.shape, dtype)
    swapped[...] = first
    return swapped


def _bytes_of(pieces: Sequence[Value]) -> int:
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
        if is_text((given := offsets.read(budget)).dtype):
            raise invalid_input("offsets must be integers, not text")
        bounds = np.asarray(given)
        budget.reserve(8 * bounds.size)  # Ragged keeps a copy as int64.
        return bounds

    def whole(budget: Budget) -> Value:
        bounds = read_offsets(budget)
        steps = values.read(budget)
        return checked_ragged(steps if isinstance(steps, Text) else np.asarray(steps), bounds)

    def pieces(budget: Budget) -> Iterable[Value]:
        if not values.whole:  # The values are a view of the file, so they cost nothing.
            return [whole(budget)]
        return _whole_sequences(values.pieces(budget), read_offsets(budget), budget)

    return Entry(pieces, values.problem or offsets.problem, whole=whole)


def _whole_sequences(runs: Iterable[Value], offsets: Tensor, budget: Budget) -> Iterator[Ragged]:
    """Regroup runs of values, so that each ends where a sequence does."""
    offsets = checked_offsets(offsets, None)
    waiting: list[Value] = []
    row = total = 0
    for run in runs:
        if isinstance(run, Ragged) or not run.ndim:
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
