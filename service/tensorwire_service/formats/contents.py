"""What every reader gives: named entries that are decoded only when asked for."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

import numpy as np

from tensorwire._core.dtypes import Tensor, native
from tensorwire._core.errors import invalid_input, label
from tensorwire._core.formats.keys import paired
from tensorwire._core.ragged import Ragged, join_rows
from tensorwire._core.values import Value

from ..resources.budget import Budget

Outputs: TypeAlias = Mapping[str, Value]

UNNAMED = ""


@dataclass(slots=True)
class Entry:
    """One value of a file.

    `pieces` gives it as consecutive runs of rows, at least one, in any layout and byte order,
    so that a large one need never be whole in memory. The budget is told of a piece's memory
    before it is taken; bytes that stay in the file's own buffer cost nothing.
    """

    pieces: Callable[[Budget], Iterable[Value]]
    # Why this is no tensor, where the file's header already tells.
    problem: str | None = None
    by_name_only: bool = False
    # The same data as several values, for an input that takes any number.
    items: Callable[[], list["Entry"]] | None = None
    # The memory that all pieces will take, where the header tells.
    decoded_bytes: Callable[[], int] | None = None

    @classmethod
    def of(cls, value: Value) -> "Entry":
        return cls(lambda _: [value])

    @classmethod
    def unusable(cls, problem: str) -> "Entry":
        return cls(lambda _: [], problem)

    def read(self, budget: Budget) -> Value:
        if self.problem:
            raise invalid_input(self.problem)
        if self.decoded_bytes:
            budget.foresee(self.decoded_bytes(), "decoding it")
        return join(list(self.pieces(budget)), budget)


@dataclass(slots=True)
class Contents:
    entries: dict[str, Entry] = field(default_factory=dict)
    # Written for this call, so an entry that nothing uses is a mistake.
    strict: bool = False
    ordered: bool = True

    def usable(self) -> list[str]:
        """The entries that may be used without being asked for by name."""
        return [n for n, entry in self.entries.items() if not (entry.problem or entry.by_name_only)]

    def problems(self) -> str:
        """Why entries are unusable, to end a message with."""
        reasons = [f"{label(n)}: {e.problem}" for n, e in self.entries.items() if e.problem]
        return "".join(f"; {reason}" for reason in reasons[:4])


def join(pieces: Sequence[Value], budget: Budget) -> Value:
    """The pieces as one value, in this machine's byte order."""
    first = pieces[0]
    if len(pieces) > 1:
        # Besides the result, ragged pieces have their lengths taken and then joined.
        lengths = 16 * sum(map(len, pieces)) if isinstance(first, Ragged) else 0
        budget.reserve(sum(piece.nbytes for piece in pieces) + lengths, "joining its pieces")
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


def pair_ragged(entries: dict[str, Entry]) -> dict[str, Entry]:
    """Make one entry `x` of the keys `x.values` and `x.offsets`."""
    return paired(entries, _ragged_entry)


def _ragged_entry(values: Entry, offsets: Entry) -> Entry:
    def pieces(budget: Budget) -> list[Value]:
        bounds = np.asarray(offsets.read(budget))
        budget.reserve(8 * bounds.size)
        return [Ragged(np.asarray(values.read(budget)), bounds)]

    return Entry(pieces, values.problem or offsets.problem)


def packed(tensor: Tensor, budget: Budget) -> Tensor:
    """The tensor in C order, copied only if it is not."""
    if tensor.flags.c_contiguous:
        return tensor
    budget.reserve_tensor(tensor.shape, tensor.dtype)
    return tensor.copy()


def raw_bytes(tensor: Tensor, budget: Budget) -> memoryview:
    return packed(tensor, budget).reshape(-1).view(np.uint8).data
