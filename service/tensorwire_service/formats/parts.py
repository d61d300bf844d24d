"""Several files as one table: the rows of each follow those of the one before."""

from collections.abc import Iterable, Iterator
from functools import partial
from typing import NamedTuple

from tensorwire._core.dtypes import NAMES, Tensor
from tensorwire._core.errors import (
    TensorwireError,
    UnusableColumn,
    error,
    invalid_input,
    label,
    listed,
    shown,
    unusable,
)
from tensorwire._core.ragged import Ragged, value_of
from tensorwire._core.values import Value

from ..resources.budget import Budget
from ..resources.work import Work
from .contents import Contents, Entry

# An entry and the functions that it holds.
_ENTRY_BYTES = 1024


class Part(NamedTuple):
    title: str
    contents: Contents


def joined(parts: Iterable[Part], work: Work) -> Contents:
    read = []
    for part in parts:
        work.deadline.check()
        work.budget.reserve(_ENTRY_BYTES * len(part.contents.entries), "the parts' columns")
        read.append(part)
    if not read:
        return Contents()
    filled = [part for part in read if not part.contents.is_empty_table] or read[:1]
    names = dict.fromkeys(name for part in filled for name in part.contents.entries)
    table = Contents({name: _column(name, filled) for name in names})
    folders = {folder for part in read for folder in part.title.split("/")[:-1]}
    partitions = sorted({folder.partition("=")[0] for folder in folders if "=" in folder})
    table.note_skipped(dict.fromkeys(partitions, "it is in the folders' names, not in the files"))
    return table


def _column(name: str, parts: list[Part]) -> Entry:
    entries = [(title, each.entries[name]) for title, each in parts if name in each.entries]
    for title, entry in entries:
        if entry.problem:
            return Entry.unusable(
                entry.problem if title == parts[0].title else _in(title, entry.problem)
            )
    if len(entries) < len(parts):
        lacking = next(part for part in parts if name not in part.contents.entries)
        problem = f"{shown(entries[0][0])} has it, but {shown(lacking.title)} has not"
        if all(entry.by_name_only for _, entry in entries):  # pandas saves only some indexes.
            return Entry.unusable(problem)
        raise invalid_input(
            f"the parts differ in the column {label(name)}: {problem}; "
            f"it has {listed(lacking.contents.entries)}"
        )
    return Entry(
        partial(_pieces, entries),
        by_name_only=entries[0][1].by_name_only,
        is_text=any(entry.is_text for _, entry in entries),
        decoded_bytes=lambda: sum(e.decoded_bytes() for _, e in entries if e.decoded_bytes),
    )


def _in(title: str, detail: str) -> str:
    return f"{shown(title)}: {detail}"


def _pieces(entries: list[tuple[str, Entry]], budget: Budget) -> Iterator[Value]:
    conformer = _Conformer()
    for title, entry in entries:
        try:
            for piece in entry.pieces(budget):
                yield conformer.conformed(piece, title)
        except UnusableColumn as failure:
            raise unusable(_in(title, failure.detail)) from None
        except TensorwireError as failure:
            raise error(failure.code, _in(title, failure.detail)) from None


class _Conformer:
    """Holds every piece of a column to the type of the first that has values."""

    def __init__(self) -> None:
        self._title = self._kind = ""
        self._is_ragged = False
        # No values, in the column's dtype and with the shape of its elements.
        self._model: Tensor | None = None

    def conformed(self, piece: Value, title: str) -> Value:
        if not piece.ndim:
            raise invalid_input("it is one number, so it has no rows to add")
        values, offsets = (
            (piece.values, piece.offsets) if isinstance(piece, Ragged) else (piece, None)
        )
        sizes = ["ragged" if size is None else str(size) for size in piece.shape[1:]]
        kind = f"{NAMES.get(piece.dtype, piece.dtype.name)} ({', '.join(['rows', *sizes])})"
        is_comparable = len(values) and self._model is not None
        if self._kind and (
            self._is_ragged != isinstance(piece, Ragged) or (is_comparable and kind != self._kind)
        ):
            raise invalid_input(
                f"it is {kind}, but in {shown(self._title)} it is {self._kind}; "
                "save the parts with one type"
            )
        if self._model is not None:
            return piece if len(values) else value_of(self._model, offsets)
        self._title, self._kind, self._is_ragged = title, kind, isinstance(piece, Ragged)
        self._model = values[:0].copy() if len(values) else None
        return piece
