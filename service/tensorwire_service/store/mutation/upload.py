"""Writes the body of a put as a generation, and so infers its schema."""

import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from tensorwire._core.arguments import Progress
from tensorwire._core.dtypes import FLOAT64, is_float, is_text
from tensorwire._core.errors import TensorwireError, error, invalid_input, label, shown
from tensorwire._core.ragged import Ragged
from tensorwire._core.upload.choosing import Choices
from tensorwire._core.values import Value, as_uniform, describe

from ...formats.contents import Contents, Entry
from ...formats.table_columns import check_known, chosen, for_column, why_absent
from ...ops.framework.operands import entries as entries_of
from ...resources.context import ExecContext
from ..format.manifest import ColumnMeta, KeyMeta, Manifest
from ..format.schema import Schema
from ..format.writer import GenerationWriter
from ..fs.folder import DataFolder
from ..wal import log_file
from .casting import as_sequences, cast, check_keys

# A name may have no control character, and no surrogate, which UTF-8 cannot hold.
_UNFIT_FOR_A_NAME = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]")


class _NotUniform(Exception):
    pass


def write_generation(
    folder: DataFolder,
    path: Path,
    contents: Contents,
    choices: Choices,
    inherited: Schema | None,
    ctx: ExecContext,
    progress: Progress | None,
) -> Manifest:
    """`inherited` is the schema of the table that this replaces, if its key is to stay."""
    contents = chosen(contents, choices, ctx)
    choices = _resolved(choices, inherited, contents)
    entries = _usable(contents.entries, choices)
    ctx.limits.check_outputs(len(entries))
    writer = GenerationWriter(folder, path, ctx, ctx.budget.room, progress)
    writer.ensure_room(sum(e.decoded_bytes() for e in entries.values() if e.decoded_bytes))
    for name, entry in entries.items():
        try:
            _add_column(writer, name, entry, choices, ctx)
        except TensorwireError as failure:
            raise _refusal(name, entry, failure, choices, ctx) from None
    keyed = None
    if choices.key:
        _check_rows(writer.columns, choices.key)
        untyped = [
            name
            for name, column in writer.columns.items()
            if column.offsets and not column.values.nbytes
            if entries[name].came_as_lists and name not in choices.dtypes
        ]
        ragged = list(choices.ragged or ())
        keyed = KeyMeta(key=choices.key, ragged=ragged, untyped=untyped, version=path.name)
        log_file.create(folder, path, keyed.version)
    skipped = {
        shown(name) if _UNFIT_FOR_A_NAME.search(name) else name: reason
        for name, reason in contents.skipped.items()
    }
    return writer.finish(skipped, keyed)


def _resolved(choices: Choices, inherited: Schema | None, contents: Contents) -> Choices:
    """Decide on the key and the ragged columns, and check that the body has them all."""
    entries, skipped = contents.entries, contents.skipped
    key, ragged, kept = choices.key, list(choices.ragged or ()), inherited and inherited.key
    if inherited and kept:
        key, fields = kept.name, inherited.fields.values()
        if choices.ragged is None:
            ragged = [
                each.name for each in fields if each.is_declared_ragged and each.name in entries
            ]
    for name in [*([key] if key else ()), *ragged]:
        if name not in entries:
            role = "the key" if name == key else "ragged"
            advice = "; an empty key makes it a table without one" if kept and name == key else ""
            reason = why_absent(name, entries, skipped)
            raise invalid_input(f"{label(name)} is to be {role}, but {reason}{advice}")
    check_known(choices.dtypes, "dtypes", entries, skipped)
    return Choices(dtypes=choices.dtypes, key=key, ragged=ragged)


def _usable(given: Mapping[str, Entry], choices: Choices) -> dict[str, Entry]:
    """Refuse what the headers show to be wrong, before anything is written."""
    if not given:
        raise invalid_input("there is no column to store")
    entries = {}
    for name, entry in given.items():
        entries[name] = for_column(entry, choices.dtypes[name]) if name in choices.dtypes else entry
        problem = entries[name].problem
        if not name or _UNFIT_FOR_A_NAME.search(name):
            problem = "its name is empty, or has an unprintable character such as a tab"
        if problem:
            raise choices.refusal(name, invalid_input(problem))
    return entries


def _refusal(
    name: str, entry: Entry, failure: TensorwireError, choices: Choices, ctx: ExecContext
) -> TensorwireError:
    detail = failure.detail
    if failure.code != "invalid_input" and "max_text_bytes" not in detail:
        return error(failure.code, f"column {label(name)}: {detail}")
    may_be_floats = "null" in detail and name != choices.key and name not in choices.dtypes
    if may_be_floats and _reads_as_floats(entry, ctx):
        detail += f", or store them as NaN with dtypes={label(name)}:float64"
    return choices.refusal(name, error(failure.code, detail))


def _reads_as_floats(entry: Entry, ctx: ExecContext) -> bool:
    held = ctx.budget.held
    try:
        for piece in for_column(entry, FLOAT64).pieces(ctx.budget):
            cast(ctx, piece, FLOAT64)
            ctx.budget.release_to(held)
    except TensorwireError:
        return False
    return True


def _add_column(
    writer: GenerationWriter, name: str, entry: Entry, choices: Choices, ctx: ExecContext
) -> None:
    def pieces() -> Iterator[Value]:
        row = 0
        for piece in entry.pieces(ctx.budget):
            if choices.key and not piece.ndim:
                raise invalid_input("it is one value, but a table with a key has one in each row")
            if name == choices.key and piece.ndim == 1:
                check_keys(piece, row)
            if name in choices.dtypes:
                yield cast(ctx, piece, choices.dtypes[name], row)
            else:
                yield piece
            row += len(piece) if piece.ndim else 0

    def shaped() -> Iterator[Value]:
        """Lists that are not vectors may get any length later, whatever they have now."""
        for piece in pieces():
            is_lists = entry.came_as_lists and piece.ndim > 1
            yield as_sequences(ctx, piece) if is_lists else piece

    if name == choices.key:
        writer.add_column(name, _as_key(pieces()))
    elif name in (choices.ragged or ()):
        writer.add_column(name, _as_ragged(pieces(), ctx))
    elif not choices.key:
        writer.add_column(name, pieces())
    else:
        try:
            writer.add_column(name, _as_dense(shaped()))
        except _NotUniform:
            writer.add_column(name, shaped())


def _as_key(pieces: Iterable[Value]) -> Iterator[Value]:
    for piece in pieces:
        if piece.ndim != 1 or not (is_text(piece.dtype) or piece.dtype.kind in "iu"):
            raise invalid_input(f"a key is one integer or text in each row, not {describe(piece)}")
        yield piece


def _as_ragged(pieces: Iterable[Value], ctx: ExecContext) -> Iterator[Value]:
    for piece in pieces:
        if piece.shape == (0,):  # With no rows, nothing shows that the column has lists.
            piece = entries_of(piece).reshape(0, 0)
        if piece.ndim < 2:
            raise invalid_input(f"it is to be ragged, but {describe(piece)} has no lists")
        yield as_sequences(ctx, piece)


def _as_dense(pieces: Iterable[Value]) -> Iterator[Value]:
    """Lists of floats that all have one length are vectors, as when pandas saves embeddings."""
    shape, has_yielded = None, False
    for piece in pieces:
        if isinstance(piece, Ragged) and len(piece):
            tensor = as_uniform(piece) if is_float(piece.dtype) and len(piece.values) else None
            if tensor is None or shape not in (None, tensor.shape[1:]):
                raise _NotUniform
            piece, shape = tensor, tensor.shape[1:]
        if not isinstance(piece, Ragged):
            has_yielded = True
            yield piece
    if not has_yielded:
        raise _NotUniform


def _check_rows(columns: Mapping[str, ColumnMeta], key: str) -> None:
    for name, column in columns.items():
        if column.rows != columns[key].rows:
            raise invalid_input(
                f"column {label(name)} has {column.rows} rows, but the key has "
                f"{columns[key].rows}; in a table with a key, every column has one entry a row"
            )
