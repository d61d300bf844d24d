"""Reads a column of a write as rows of its field. A field with no dtype yet takes theirs."""

from collections.abc import Iterator, Mapping

from tensorwire._core.dtypes import DType
from tensorwire._core.errors import about, invalid_input, label
from tensorwire._core.nulls import Datum
from tensorwire._core.rows import Rows, all_null, no_rows
from tensorwire._core.times import dtype_name, zone_of
from tensorwire._core.upload.choosing import Choices
from tensorwire._core.values import datum_of, rows_of

from ...formats.contents import Entry
from ...formats.table_columns import for_column
from ..format.rows import Parts, has_values, is_all_missing, null_runs
from ..format.schema import Field
from .casting import cast_to_field, runs_to_cast
from .draft import Draft
from .inference import new_column
from .keys import check_keys


def given_rows(
    draft: Draft, name: str, entry: Entry, dtypes: Mapping[str, DType], count: int | None = None
) -> Parts:
    """`count` is the number of keys, if the rows go with them."""
    field, dtype = draft.schema.fields[name], dtypes.get(name)
    with about(f"column {label(name)}"):
        is_open = field.is_untyped and draft.view.column(name).is_untyped
        if not (dtype is None or is_open or _is_same(dtype, field.dtype)):
            raise invalid_input(f"it holds {dtype_name(field.dtype)}, which dtypes cannot change")
        if not is_open or dtype is not None:
            entry = for_column(entry, field.dtype if dtype is None else dtype)
        if entry.problem:
            raise invalid_input(entry.problem)
        if is_open:
            rows = _first_rows(draft, field, entry, dtypes)
        else:
            rows = draft.hold(_cast_pieces(draft, field, entry))
        check_length(len(rows.value), count)
        return rows


def _is_same(asked: DType, stored: DType) -> bool:
    return asked == stored and zone_of(asked) in (None, zone_of(stored))


def check_length(rows: int, wanted: int | None, owner: str = "key") -> None:
    if wanted not in (None, rows):
        raise invalid_input(f"it has {rows} rows, but the {owner} has {wanted}")


def _cast_pieces(draft: Draft, field: Field, entry: Entry) -> Iterator[Datum]:
    ctx, row = draft.ctx, 0
    for piece in entry.pieces(ctx.budget):
        if field is draft.schema.key and piece.ndim == 1 and len(piece):
            check_keys(piece, row)
        for run in runs_to_cast(ctx, piece, field.dtype):
            yield cast_to_field(ctx, run, field, row)
            row += len(run)


def _first_rows(draft: Draft, field: Field, entry: Entry, dtypes: Mapping[str, DType]) -> Parts:
    """Replace the field with one of the rows' type, if they tell any of it."""
    name, key = field.name, draft.schema.key
    choices = Choices(dtypes=dtypes, key=key.name if key else None, ragged=[name] * field.is_ragged)
    rows, _ = new_column(name, entry, choices, draft.ctx, draft.hold)
    model = rows_of(rows.value).take(slice(0))
    tells_type = has_values(rows.datum) and not is_all_missing(rows.datum)
    if len(rows.value) and (name in dtypes or tells_type):
        draft.set_columns({name: draft.write(_retyped(draft, field, model))})
    elif len(rows.value) and model.offsets is not None and not field.is_ragged:
        lists = no_rows()._replace(offsets=model.offsets)
        draft.set_columns({name: draft.write(_retyped(draft, field, lists))}, untyped=[name])
    return Parts.of(cast_to_field(draft.ctx, rows.datum, draft.schema.fields[name]))


def _retyped(draft: Draft, field: Field, model: Rows) -> Iterator[Datum]:
    """Yield the field's rows, which hold no value, with the type of `model`."""
    if field.is_ragged:
        old = rows_of(draft.view.column(field.name).datum)
        nulls = all_null(len(old.values), Rows(model.values))
        yield datum_of(old._replace(values=nulls.values, nulls=nulls.nulls))
    else:
        yield datum_of(model)
        yield from null_runs(draft.ctx, draft.view.rows, model)
