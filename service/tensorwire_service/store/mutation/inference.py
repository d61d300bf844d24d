"""Works out the dtype and the shape of a new column from the first values that it is given."""

from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from tensorwire._core.dtypes import is_float, is_text
from tensorwire._core.errors import invalid_input
from tensorwire._core.nulls import Datum
from tensorwire._core.rows import all_null, is_null_type
from tensorwire._core.upload.choosing import Choices
from tensorwire._core.values import datum_of, describe, rows_of

from ...formats.contents import Entry
from ...resources.context import ExecContext
from ..format.rows import is_all_missing, null_runs
from .casting import as_lists, cast, runs_to_cast, with_zone_of
from .keys import check_keys

T = TypeVar("T")


class _NotUniform(Exception):
    pass


def new_column(
    name: str,
    entry: Entry,
    choices: Choices,
    ctx: ExecContext,
    keep: Callable[[Iterable[Datum]], T],
) -> tuple[T, bool]:
    """Return what `keep` makes of the column's pieces, and whether they left its dtype open."""
    is_untyped = False

    def pieces() -> Iterator[Datum]:
        nonlocal is_untyped
        row, dtype, zoned = 0, choices.dtypes.get(name), None
        for piece in entry.pieces(ctx.budget):
            if choices.key and not piece.ndim:
                raise invalid_input("it is one value, but a table with a key has one in each row")
            if name == choices.key and piece.ndim == 1:
                check_keys(piece, row)
            is_untyped = dtype is None and is_null_type(piece.dtype)
            if dtype is not None and zoned is None:
                zoned = with_zone_of(piece, dtype)
            for run in [piece] if dtype is None else runs_to_cast(ctx, piece, dtype):
                yield (
                    run if dtype is None else cast(ctx, run, dtype if zoned is None else zoned, row)
                )
                row += len(run) if run.ndim else 0

    def shaped() -> Iterator[Datum]:
        """Lists that are not vectors may get any length later, whatever they have now."""
        for piece in pieces():
            is_lists = entry.came_as_lists and piece.ndim > 1
            yield datum_of(as_lists(ctx, rows_of(piece))) if is_lists else piece

    if name == choices.key:
        kept = keep(_as_key(pieces()))
    elif name in (choices.ragged or ()):
        kept = keep(_as_ragged(pieces(), ctx))
    elif not choices.key:
        kept = keep(pieces())
    else:
        try:
            kept = keep(_as_dense(shaped(), ctx))
        except _NotUniform:
            kept = keep(shaped())
    return kept, is_untyped


def _as_key(pieces: Iterable[Datum]) -> Iterator[Datum]:
    for piece in pieces:
        is_fit = is_text(piece.dtype) or piece.dtype.kind in "iu" or is_null_type(piece.dtype)
        if piece.ndim != 1 or not is_fit:
            raise invalid_input(f"a key is one integer or text in each row, not {describe(piece)}")
        yield piece


def _as_ragged(pieces: Iterable[Datum], ctx: ExecContext) -> Iterator[Datum]:
    for piece in pieces:
        rows = rows_of(piece)
        if is_all_missing(piece):  # Nothing shows that the column has lists.
            rows = all_null(len(piece), rows.take(slice(0)).reshaped((0, 0)).as_lists())
        elif piece.ndim < 2:
            raise invalid_input(f"it is to be ragged, but {describe(piece)} has no lists")
        yield datum_of(as_lists(ctx, rows))


def _as_dense(pieces: Iterable[Datum], ctx: ExecContext) -> Iterator[Datum]:
    """Lists of floats that all have one length are vectors, as when pandas saves embeddings."""
    model, waiting = None, 0
    for piece in pieces:
        rows = rows_of(piece)
        if rows.offsets is None:
            model = rows.take(slice(0))
            yield piece
            continue
        if not is_float(piece.dtype) or is_null_type(piece.dtype):
            raise _NotUniform
        if not len(piece) or (rows.null_rows is not None and rows.null_rows.all()):
            waiting += len(piece)  # Their width may not be known yet.
            continue
        if rows.null_rows is not None:
            width = rows.values.nbytes // int((~rows.null_rows).sum())
            ctx.budget.reserve(2 * width * len(piece), "the null vectors")
        vectors = rows.as_vectors() if len(rows.values) else None
        if vectors is None or (model and model.values.shape[1:] != vectors.values.shape[1:]):
            raise _NotUniform
        model = vectors.take(slice(0))
        yield from null_runs(ctx, waiting, model)
        yield datum_of(vectors)
        waiting = 0
    if model is None:
        raise _NotUniform
    yield from null_runs(ctx, waiting, model)
