"""Casts the rows of a write to the dtype and the shape of their field, or says which row fails."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from typing import TypeAlias

import numpy as np

from tensorwire._core.dtypes import (
    BOOL,
    FLOAT64,
    INT64,
    DType,
    Tensor,
    exact_below,
    is_float,
    is_text,
    is_time,
)
from tensorwire._core.errors import InvalidRequestError, TensorwireError, invalid_input, shown
from tensorwire._core.nulls import Datum
from tensorwire._core.numbers import untyped_number
from tensorwire._core.rows import Rows, all_null, no_rows
from tensorwire._core.text import Text
from tensorwire._core.times import cast_times, dtype_name, parse_times, time_dtype, unit_of, zone_of
from tensorwire._core.values import Value, as_text, datum_of, describe, entries, rows_of

from ...kernels.layout import stretches
from ...ops.framework.untyped import strings_as_numbers
from ...resources.context import ExecContext
from ..format.rows import has_values, is_all_missing, piece_bytes
from ..format.schema import Field

# This gives the row of an entry, from its place among the entries being cast.
RowOf: TypeAlias = Callable[[int], int]

# A cast holds each number as float64, and the masks that compare it with what it became.
_BYTES_TO_CAST_A_NUMBER = 8 + 4
# A refusal names the first string that is no number, if it is among this many.
_STRINGS_LOOKED_AT = 1 << 16


def runs_to_cast(ctx: ExecContext, piece: Datum, dtype: DType) -> Iterator[Datum]:
    """A piece that lies in a mapped file may have any size, but a cast of it needs memory."""
    nbytes = entries(piece).size * _BYTES_TO_CAST_A_NUMBER
    if _is_already(piece, dtype) or not piece.ndim or nbytes <= (most := piece_bytes(ctx)):
        yield piece
        return
    rows, step = rows_of(piece), max(len(piece) * most // nbytes, 1)
    for start in range(0, len(piece), step):
        yield datum_of(rows.take(slice(start, start + step)))


def _is_already(datum: Datum, dtype: DType) -> bool:
    return datum.dtype == dtype and zone_of(datum.dtype) == zone_of(dtype)


def no_rows_of(field: Field) -> Rows:
    entries = no_rows(field.dtype).values.reshape(0, *field.element_shape)
    return Rows(entries, np.zeros(1, INT64) if field.is_ragged else None)


def cast_to_field(ctx: ExecContext, datum: Datum, field: Field, first_row: int = 0) -> Datum:
    if not datum.ndim:
        raise invalid_input("it is one value; send a list, with an entry for each row")
    if not len(datum) or _is_all_null(datum, field):
        count = len(datum)
        ctx.budget.reserve(count * (INT64.itemsize if field.is_ragged else 2 * field.element_bytes))
        return datum_of(all_null(count, no_rows_of(field)))
    rows, element = rows_of(cast(ctx, datum, field.dtype, first_row)), field.element_shape
    if field.is_ragged and datum.ndim > 1:
        rows = as_lists(ctx, rows)
        if not len(rows.values):  # Empty lists say nothing of their elements.
            rows = rows._replace(values=no_rows_of(field).values, nulls=None)
    elif rows.offsets is not None and element:
        rows = _as_vectors(ctx, rows, element[0], first_row)
    if (rows.offsets is not None, rows.values.shape[1:]) != (field.is_ragged, element):
        raise _wrong_shape(datum, field, first_row)
    return datum_of(rows)


def _is_all_null(datum: Datum, field: Field) -> bool:
    """Among plain floats, NaN stays NaN."""
    if field.is_ragged or field.element_shape or field.is_untyped:
        return is_all_missing(datum)
    return datum.ndim == 1 and not has_values(datum)


def as_lists(ctx: ExecContext, rows: Rows) -> Rows:
    """The rows have rank 2 or more."""
    if rows.offsets is None:
        tensor = rows.values.codes if isinstance(rows.values, Text) else rows.values
        is_copied = rows.null_rows is not None or not tensor.flags.c_contiguous
        ctx.budget.reserve(INT64.itemsize * rows.length + is_copied * tensor.nbytes)
    return rows.as_lists()


def _as_vectors(ctx: ExecContext, rows: Rows, width: int, first_row: int) -> Rows:
    assert rows.offsets is not None
    lengths = np.diff(rows.offsets)
    is_wrong = (lengths != width) & (True if rows.null_rows is None else ~rows.null_rows)
    if is_wrong.any():
        row = int(is_wrong.argmax())
        raise invalid_input(
            f"row {first_row + row} has {lengths[row]} entries, but the column's rows have "
            f"{width}; a column whose lengths vary is named in ragged"
        )
    if rows.null_rows is not None:
        ctx.budget.reserve(_BYTES_TO_CAST_A_NUMBER * rows.length * width)
    return rows.as_vectors(width) or rows


def _wrong_shape(datum: Datum, field: Field, first_row: int) -> TensorwireError:
    row = (None, *field.element_shape) if field.is_ragged else field.element_shape
    given, wanted = (str(shape).replace("None", "ragged") for shape in (datum.shape[1:], row))
    return invalid_input(
        f"row {first_row} has the shape {given}, but the column's rows have {wanted}"
    )


def with_zone_of(datum: Datum, dtype: DType) -> DType | None:
    """Give a time's dtype the zone of the first value, if it names none. None if all are null."""
    if dtype.kind != "M" or zone_of(dtype):
        return dtype
    rows = rows_of(datum)
    nulls, flat = _nulls_of(rows), rows.values.reshape(-1)
    if not len(flat) or (nulls is not None and nulls.all()):
        return None
    first = flat[0 if nulls is None else nulls.argmin() :][:1]
    try:
        given = parse_times(np.asarray(first).tolist()) if is_text(first.dtype) else first
    except InvalidRequestError:  # The cast refuses it with its row.
        return dtype
    return time_dtype("M", unit_of(dtype), zone_of(given.dtype))


def cast(ctx: ExecContext, datum: Datum, dtype: DType, first_row: int = 0) -> Datum:
    """Floats round, and any other change of value is refused. Outside floats, NaN is a null."""
    if _is_already(datum, dtype):
        return datum
    rows = rows_of(datum)
    given, row_of = rows.values, partial(_row_of, rows, first_row)
    nulls = None if is_float(given.dtype) and is_float(dtype) else _nulls_of(rows)
    if nulls is None or not nulls.any():
        return datum_of(rows._replace(values=_cast_entries(ctx, given, dtype, row_of)))
    ctx.budget.reserve(given.size * (2 * INT64.itemsize + _BYTES_TO_CAST_A_NUMBER))
    places = np.flatnonzero(~nulls)
    present = given.reshape(-1)[places]
    if is_float(given.dtype) and dtype.kind in "iu":
        _refuse_rounded(present, lambda at: row_of(places[at]))
    converted = Rows(_cast_entries(ctx, present, dtype, lambda at: row_of(places[at])))
    whole = converted.with_null_rows(nulls.reshape(-1)).reshaped(given.shape)
    return datum_of(rows._replace(values=whole.values, nulls=whole.nulls))


def _nulls_of(rows: Rows) -> Tensor | None:
    dtype = rows.values.dtype
    return np.asarray(np.isnan(rows.values)) if is_float(dtype) or is_time(dtype) else rows.nulls


def _refuse_rounded(floats: Tensor, row_of: RowOf) -> None:
    """pandas makes floats of integers that have a null among them, and so rounds the large ones."""
    if (is_large := abs(floats.astype(FLOAT64)) >= exact_below(floats.dtype)).any():
        at = int(is_large.argmax())
        raise invalid_input(
            f"row {row_of(at)} has the float {floats[at]}, which may be a rounded integer; "
            "send integers with nulls, such as pandas' Int64"
        )


def _cast_entries(ctx: ExecContext, given: Tensor, dtype: DType, row_of: RowOf) -> Tensor:
    if not given.size:
        return no_rows(dtype).values.reshape(given.shape)
    if is_text(dtype):
        return entries(required_text(given))
    if is_time(dtype):
        return _as_times(ctx, given, dtype, row_of)
    if is_time(given.dtype):
        raise _unlike(dtype, given, row_of)
    given = entries(strings_as_numbers(ctx, given))
    refuse_text(given, dtype, row_of)
    if given.dtype == dtype:
        return given
    ctx.budget.reserve(given.size * (_BYTES_TO_CAST_A_NUMBER + dtype.itemsize))
    if is_float(dtype):
        wide = given.astype(FLOAT64)
        with np.errstate(all="ignore"):
            converted = wide.astype(dtype)
            fits = np.isinf(converted) == np.isinf(wide)
            if given.dtype.kind in "iu":  # An integer too large for any float to hold is an id.
                fits &= wide.astype(given.dtype) == given
    else:
        converted, fits = _whole(given, dtype)
    if not fits.all():
        at = int(fits.argmin())
        number = shown(given.flat[at].item())
        raise invalid_input(f"{dtype} cannot hold {number}, in row {row_of(at)}")
    return converted


def _as_times(ctx: ExecContext, given: Tensor, dtype: DType, row_of: RowOf) -> Tensor:
    def converted(run: Tensor) -> Tensor:
        if not is_text(run.dtype):
            return cast_times(run, dtype)
        text = Text.of(run)
        used, places = np.unique(text.codes, return_inverse=True)
        return cast_times(parse_times(text.dictionary.strings(used)), dtype)[places]

    if not (is_text(given.dtype) or is_time(given.dtype)):
        raise _unlike(dtype, given, row_of)
    flat, out = given.reshape(-1), ctx.budget.empty((given.size,), INT64).view(dtype)
    for part in stretches(ctx, len(flat)):
        try:
            out[part] = converted(flat[part])
        except InvalidRequestError as failure:
            at, cause = _first_refused(converted, flat, part, failure)
            raise invalid_input(f"row {row_of(at)}: {cause.detail}") from None
    return out.reshape(given.shape)


def _first_refused(
    convert: Callable[[Tensor], Tensor], flat: Tensor, part: slice, failure: TensorwireError
) -> tuple[int, TensorwireError]:
    """Find, by halving, the first entry that is refused even alone."""
    middle = (part.start + part.stop) // 2
    for half in (slice(part.start, middle), slice(middle, part.stop)) * (middle > part.start):
        try:
            convert(flat[half])
        except InvalidRequestError as cause:
            return _first_refused(convert, flat, half, cause)
    return part.start, failure


def _unlike(dtype: DType, given: Tensor, row_of: RowOf) -> TensorwireError:
    wanted = "send times, or their text in ISO 8601" if is_time(dtype) else "a time is no number"
    found = f"row {row_of(0)} has {given.flat[0]}"
    return invalid_input(f"it holds {dtype_name(dtype)}, but {found}; {wanted}")


def required_text(value: Value) -> Value:
    if (text := as_text(value)) is None:
        raise invalid_input(f"it holds text, but was given {describe(value)}; send strings")
    return text


def refuse_text(given: Tensor, dtype: DType, row_of: RowOf = int) -> None:
    """Strings that all stand for numbers have been read as such, so text here is a mistake."""
    if is_text(given.dtype) and (text := Text.of(given)).size:
        strings = map(text.dictionary.__getitem__, islice(text.codes.flat, _STRINGS_LOOKED_AT))
        at = next((i for i, each in enumerate(strings) if untyped_number(each) is None), 0)
        found = shown(text.dictionary[text.codes.flat[at]])
        raise invalid_input(f"it holds {dtype}, but row {row_of(at)} has the text {found}")


def _whole(given: Tensor, dtype: DType) -> tuple[Tensor, Tensor]:
    """Return the numbers as integers or booleans, and which of them kept their value."""
    numbers = given.astype(FLOAT64) if is_float(given.dtype) else given
    least, most = (0, 1) if dtype == BOOL else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    with np.errstate(invalid="ignore"):
        converted = numbers.astype(dtype)
    if numbers.dtype == BOOL:
        return converted, np.ones(numbers.shape, BOOL)
    # The greatest integer plus one is a power of two, which a float holds exactly.
    return converted, (numbers >= least) & (numbers < most + 1) & (converted == numbers)


def _row_of(rows: Rows, first_row: int, flat_position: int) -> int:
    if not rows.values.ndim:
        return 0
    entry = int(np.unravel_index(flat_position, rows.values.shape)[0])
    if rows.offsets is None:
        return first_row + entry
    return first_row + int(rows.offsets.searchsorted(entry, "right")) - 1
