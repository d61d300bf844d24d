"""Casts the rows of a write to the dtype and the shape of their field, or says which row fails."""

from itertools import islice

import numpy as np

from tensorwire._core.dtypes import BOOL, FLOAT64, DType, Tensor, exact_below, is_float, is_text
from tensorwire._core.errors import TensorwireError, invalid_input, shown
from tensorwire._core.numbers import untyped_number
from tensorwire._core.ragged import Ragged
from tensorwire._core.text import Text
from tensorwire._core.values import Value, as_text, describe

from ...ops.framework.operands import as_ragged, entries, map_entries
from ...ops.framework.untyped import strings_as_numbers
from ...resources.context import ExecContext
from ..format.dictionary import split_dictionary, with_dictionary
from ..format.schema import Field

# A cast holds each number as float64, and the masks that compare it with what it became.
_BYTES_TO_CAST_A_NUMBER = 8 + 4
# A refusal names the first string that is no number, if it is among this many.
_STRINGS_LOOKED_AT = 1 << 16


def cast_to_field(ctx: ExecContext, value: Value, field: Field) -> Value:
    # Shaping would make plain text of untyped strings, so those become numbers first.
    value = value if is_text(field.dtype) else strings_as_numbers(ctx, value)
    return cast(ctx, _shaped(ctx, value, field), field.dtype)


def check_keys(keys: Value, first_row: int = 0) -> None:
    """The keys have rank 1. Floats may stand for integers, as they do in JavaScript and pandas."""
    if keys.dtype == BOOL:
        raise invalid_input(
            "booleans are no keys; to choose rows by a mask, send their keys, as in ids[mask]"
        )
    if not is_float(keys.dtype):
        return
    numbers = entries(keys).astype(FLOAT64)
    is_exact = abs(numbers) < exact_below(keys.dtype)
    if not (fits := is_exact & (numbers == np.trunc(numbers))).all():
        row, number = first_row + fits.argmin(), numbers[fits.argmin()]
        if np.isnan(number):
            raise invalid_input(f"row {row} has a null, which a key cannot be")
        raise invalid_input(
            f"row {row} has the float {number}, which is not exactly one integer; "
            "a key is one integer or text in each row"
        )


def required_text(value: Value) -> Value:
    if (text := as_text(value)) is None:
        raise invalid_input(f"it holds text, but was given {describe(value)}; send strings")
    return text


def _shaped(ctx: ExecContext, value: Value, field: Field) -> Value:
    element = field.element_shape
    if not field.is_ragged:
        if isinstance(value, Ragged) and element:
            if len(wrong := np.flatnonzero(value.lengths != element[0])):
                row = int(wrong[0])
                raise invalid_input(
                    f"row {row} has {value.lengths[row]} entries, but the column's rows have "
                    f"{element[0]}; a column whose lengths vary is named in ragged"
                )
            value = value.values.reshape(len(value), element[0], *value.shape[2:])
        if not len(value):
            return entries(value).reshape(0, *element)
        if isinstance(value, Ragged) or value.shape[1:] != element:
            raise _wrong_shape(value, field)
        return value
    if value.ndim < 2:
        raise _wrong_shape(value, field)
    sequences = as_sequences(ctx, value)
    if not len(sequences.values):  # Empty lists say nothing of their elements.
        return map_entries(sequences, lambda values: values.reshape(0, *element))
    if sequences.shape[2:] != element:
        raise _wrong_shape(value, field)
    return sequences


def as_sequences(ctx: ExecContext, value: Value) -> Ragged:
    """The value has rank 2 or more."""
    codes, dictionary = split_dictionary(value)
    sequences = as_ragged(ctx, codes)
    return Ragged._trusted(
        entries(with_dictionary(sequences.values, dictionary)), sequences.offsets
    )


def _wrong_shape(value: Value, field: Field) -> TensorwireError:
    row = (None, *field.element_shape) if field.is_ragged else field.element_shape
    given, wanted = (str(shape).replace("None", "ragged") for shape in (value.shape[1:], row))
    is_null = value.ndim == 1 and is_float(value.dtype) and np.isnan(entries(value)[:1]).any()
    found = "a null" if is_null else f"the shape {given}"
    return invalid_input(f"row 0 has {found}, but the column's rows have {wanted}")


def cast(ctx: ExecContext, value: Value, dtype: DType, first_row: int = 0) -> Value:
    """Floats round, and any other change of value is refused."""
    if is_text(dtype):
        return required_text(value)
    value = strings_as_numbers(ctx, value)
    refuse_text(value, dtype, first_row)
    given = entries(value)
    if not given.size:
        return map_entries(value, lambda _: np.empty(given.shape, dtype))
    if given.dtype == dtype:
        return value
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
        number, row = shown(given.flat[at].item()), first_row + _row_of(value, at)
        raise invalid_input(f"{dtype} cannot hold {number}, in row {row}")
    return map_entries(value, lambda _: converted)


def refuse_text(value: Value, dtype: DType, first_row: int = 0) -> None:
    """Strings that all stand for numbers have been read as such, so text here is a mistake."""
    if is_text(value.dtype) and (text := Text.of(entries(value))).size:
        strings = map(text.dictionary.__getitem__, islice(text.codes.flat, _STRINGS_LOOKED_AT))
        at = next((i for i, each in enumerate(strings) if untyped_number(each) is None), 0)
        found, row = shown(text.dictionary[text.codes.flat[at]]), first_row + _row_of(value, at)
        raise invalid_input(f"it holds {dtype}, but row {row} has the text {found}")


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


def _row_of(value: Value, flat_position: int) -> int:
    if not value.ndim:
        return 0
    entry = int(np.unravel_index(flat_position, entries(value).shape)[0])
    return (
        int(value.offsets.searchsorted(entry, "right")) - 1 if isinstance(value, Ragged) else entry
    )
