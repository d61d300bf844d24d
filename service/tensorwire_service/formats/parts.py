"""Several files as one table: the rows of each follow those of the one before."""

from collections.abc import Iterable, Iterator
from functools import partial
from typing import NamedTuple

from tensorwire._core.dtypes import NAMES, DType, Tensor
from tensorwire._core.errors import TensorwireError, error, invalid_input, shown
from tensorwire._core.ragged import Ragged, value_of
from tensorwire._core.values import Value

from ..resources.budget import Budget
from ..resources.context import ExecContext
from .contents import Contents, Entry, join
from .table_columns import for_column

# An entry takes about this much memory, with its closures.
_ENTRY_BYTES = 1024
_IN_FOLDER_NAMES = (
    "it is in the folders' names, not in the files; to keep it, store what "
    "pyarrow.parquet.read_table(FOLDER) gives"
)


class DecodedPart(NamedTuple):
    title: str
    contents: Contents


def joined(parts: Iterable[DecodedPart], ctx: ExecContext) -> Contents:
    read = []
    for part in parts:
        ctx.deadline.check()
        ctx.budget.reserve(_ENTRY_BYTES * len(part.contents.entries), "the parts' columns")
        read.append(part)
    if not read:
        return Contents()
    filled = [part for part in read if not part.contents.is_empty_table] or read[:1]
    for part in filled:
        part.contents.entries |= part.contents.implied
    names = dict.fromkeys(name for part in filled for name in part.contents.entries)
    table = Contents({name: _column(name, filled) for name in names})
    table.lacks_end = any(part.contents.lacks_end for part in read)
    folders = {folder for part in read for folder in part.title.split("/")[:-1]}
    partitions = sorted({folder.partition("=")[0] for folder in folders if "=" in folder})
    table.note_skipped(dict.fromkeys(partitions, _IN_FOLDER_NAMES))
    return table


def _column(name: str, parts: list[DecodedPart]) -> Entry:
    entries = [(title, each.entries[name]) for title, each in parts if name in each.entries]
    column = _joined_entries(entries)
    if len(entries) < len(parts):
        lacking = next(part for part in parts if name not in part.contents.entries)
        having = shown(entries[0][0])
        column.problem = f"the parts differ: {having} has it, but {shown(lacking.title)} has not"
        column.adapted = None
    return column


def _joined_entries(entries: list[tuple[str, Entry]], dtype: DType | None = None) -> Entry:
    adapted = partial(_joined_entries, entries)
    if dtype is not None:
        entries = [(title, for_column(entry, dtype)) for title, entry in entries]
    problems = (_in(title, entry.problem) for title, entry in entries if entry.problem)
    return Entry(
        partial(_pieces, entries, dtype is not None),
        next(problems, None),
        by_name_only=entries[0][1].by_name_only,
        is_text=any(entry.is_text for _, entry in entries),
        decoded_bytes=lambda: sum(e.decoded_bytes() for _, e in entries if e.decoded_bytes),
        whole=partial(_whole, entries),
        adapted=adapted,
        noted_as_lists=all(entry.came_as_lists for _, entry in entries),
    )


def _whole(entries: list[tuple[str, Entry]], budget: Budget) -> Value:
    return join(list(_pieces(entries, False, budget)), budget)


def _in(title: str, detail: str) -> str:
    return f"{shown(title)}: {detail}"


def _pieces(
    entries: list[tuple[str, Entry]], will_be_cast: bool, budget: Budget
) -> Iterator[Value]:
    conformer = _Conformer(will_be_cast)
    for title, entry in entries:
        try:
            for piece in entry.pieces(budget):
                yield conformer.conformed(piece, title)
        except TensorwireError as failure:
            raise error(failure.code, _in(title, failure.detail)) from None


class _Conformer:
    """Checks that every piece of a column has the type of its first piece with values."""

    def __init__(self, will_be_cast: bool) -> None:
        self._will_be_cast = will_be_cast
        self._title = self._kind = ""
        self._is_ragged = False
        # This empty tensor has the column's dtype and the shape of its elements.
        self._model: Tensor | None = None

    def conformed(self, piece: Value, title: str) -> Value:
        if not piece.ndim:
            raise invalid_input("it is one number, so it has no rows to add")
        values, offsets = (
            (piece.values, piece.offsets) if isinstance(piece, Ragged) else (piece, None)
        )
        sizes = ["ragged" if size is None else str(size) for size in piece.shape[1:]]
        dtype = NAMES.get(piece.dtype, piece.dtype.name)
        kind = f"{'' if self._will_be_cast else f'{dtype} '}({', '.join(['rows', *sizes])})"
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
