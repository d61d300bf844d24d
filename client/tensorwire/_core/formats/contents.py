"""What every reader gives: named entries that are decoded only when asked for."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

import numpy as np

from ..budget import Budget
from ..dtypes import Tensor, native
from ..errors import error, invalid_input, label
from ..ragged import Ragged, offsets_of
from ..values import Value

Chunks: TypeAlias = list[bytes | memoryview]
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
    first = pieces[0]
    if not isinstance(first, Ragged):
        return _join_tensors([np.asarray(piece) for piece in pieces], budget)
    if len(pieces) == 1:
        return first
    batches = [piece for piece in pieces if isinstance(piece, Ragged)]
    budget.reserve(24 * sum(map(len, batches)))
    offsets = offsets_of(np.concatenate([batch.lengths for batch in batches]))
    return Ragged._trusted(_join_tensors([batch.values for batch in batches], budget), offsets)


def _join_tensors(pieces: list[Tensor], budget: Budget) -> Tensor:
    if len(pieces) > 1:  # A piece with no rows may not know the shape of a row.
        pieces = [piece for piece in pieces if len(piece)] or pieces[:1]
    first, dtype = pieces[0], native(pieces[0].dtype)
    if len(pieces) > 1:
        joined = budget.empty((sum(map(len, pieces)), *first.shape[1:]), dtype)
        return np.concatenate(pieces, out=joined)
    if not first.size:
        budget.check_empty(first.shape)
    if first.dtype == dtype:
        return first
    swapped = budget.empty(first.shape, dtype)
    swapped[...] = first
    return swapped


def pair_ragged(entries: dict[str, Entry]) -> dict[str, Entry]:
    """Make one entry `x` of the keys `x.values` and `x.offsets`."""
    paired = {}
    for key, entry in entries.items():
        name, dot, half = key.rpartition(".")
        values, offsets = entries.get(f"{name}.values"), entries.get(f"{name}.offsets")
        if not (dot and values and offsets and half in ("values", "offsets")):
            paired[key] = entry
        elif name in entries:
            raise invalid_input(f"{label(name)} is given both as a tensor and as a ragged value")
        elif half == "values":
            paired[name] = _ragged_entry(values, offsets)
    return paired


def _ragged_entry(values: Entry, offsets: Entry) -> Entry:
    def pieces(budget: Budget) -> list[Value]:
        bounds = np.asarray(offsets.read(budget))
        budget.reserve(8 * bounds.size)
        return [Ragged(np.asarray(values.read(budget)), bounds)]

    return Entry(pieces, values.problem or offsets.problem)


def flat_keys(outputs: Outputs) -> dict[str, Tensor]:
    """The inverse of `pair_ragged`."""
    tensors: dict[str, Tensor] = {}
    for name, value in outputs.items():
        if isinstance(value, Ragged):
            keyed = {f"{name}.values": value.values, f"{name}.offsets": value.offsets}
        else:
            keyed = {name: value}
        if not tensors.keys().isdisjoint(keyed):
            raise error("not_acceptable", f"the keys of {label(name)} clash with another output's")
        tensors |= keyed
    return tensors


def packed(tensor: Tensor, budget: Budget) -> Tensor:
    """The tensor in C order, copied only if it is not."""
    if tensor.flags.c_contiguous:
        return tensor
    budget.reserve_tensor(tensor.shape, tensor.dtype)
    return tensor.copy()


def raw_bytes(tensor: Tensor, budget: Budget) -> memoryview:
    return packed(tensor, budget).reshape(-1).view(np.uint8).data
