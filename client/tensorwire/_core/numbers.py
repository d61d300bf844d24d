"""Numbers and strings, as JSON gives them, turned into tensors with nothing lost."""

import re
from collections.abc import Sequence
from decimal import Decimal
from math import inf, isfinite, nan
from typing import Any, TypeAlias

import numpy as np

from .dtypes import (
    BOOL,
    DTYPES,
    FLOAT64,
    INT64,
    MAX_EXACT_FLOAT,
    DType,
    Tensor,
    is_float,
    is_text,
)
from .errors import TensorwireError, invalid_input, shown, unusable
from .text import Dictionary, Text

Scalar: TypeAlias = int | float

NON_FINITE = {"NaN": nan, "Infinity": inf, "-Infinity": -inf}
_INTEGER = re.compile(r"-?[0-9]{1,40}")
_CANONICAL = re.compile(r"0|-?[1-9][0-9]{0,39}")
_WAYS_OUT: dict[type, str] = {
    dict: "; only a column of dicts becomes columns, so make a list of each of their fields",
    bytes: "; decode it to text, or encode it as hex",
    set: "; make a list of it",
}
# Converting holds the GIL, so a long list goes a few milliseconds at a time.
_ITEMS_AT_ONCE = 1 << 18


def number_from_text(text: str) -> Scalar | None:
    """Read the strings that stand for numbers in JSON."""
    return int(text) if _INTEGER.fullmatch(text) else NON_FINITE.get(text)


def exact_number(text: str) -> Scalar:
    """Read a JSON float. 9007199254740993.0 has every digit of an integer that no float equals."""
    number = float(text)
    if MAX_EXACT_FLOAT <= abs(number) <= 2**64:
        written = Decimal(text)
        if int(written.as_tuple().exponent) <= 0 and written == int(written) != number:
            return int(written)
    return number


def untyped_number(text: str) -> Scalar | None:
    """Give the number that an untyped string stands for, if any. "007" is an id, and not 7."""
    return int(text) if _CANONICAL.fullmatch(text) else NON_FINITE.get(text)


def json_number(number: Scalar) -> Scalar | str:
    """Give the number as strict JSON holds it: NaN and the infinities become strings."""
    if isinstance(number, int) or isfinite(number):
        return number
    return "NaN" if number != number else "Infinity" if number > 0 else "-Infinity"


def flat_tensor(
    items: Sequence[Any], dtype: DType | None = None, first: int = 0, kinds: set[type] | None = None
) -> Tensor:
    """A rank-1 tensor. With no dtype: bool, else int64 if all are integers, else float64.

    Strings alone are `Text`, which is untyped if there is no dtype.
    `first` is the place of the first item in a longer list, for messages. `kinds` are the items'
    types, if the caller has them.
    """
    kinds = kinds or set(map(type, items))
    if dtype is not None and is_text(dtype):
        return _text(items, kinds, first).tensor
    if not kinds <= {int, float, bool}:
        if dtype is None and are_strings(kinds):
            return _text(items, kinds, first).untyped().tensor
        items = [_number(item, dtype, at) for at, item in enumerate(items, first)]
        kinds = set(map(type, items))
    may_round = dtype is None and kinds == {int, float}
    if dtype is None:
        if bool in kinds and len(kinds) > 1:
            raise mixed_booleans()
        dtype = BOOL if bool in kinds else FLOAT64 if float in kinds else INT64
    try:
        tensor = _floats(items, dtype) if is_float(dtype) else _integers(items, kinds, dtype)
    except OverflowError:
        position = next(i for i, item in enumerate(items) if not _holds(dtype, item))
        entry = f" (entry {first + position})" if first or len(items) > 1 else ""
        raise invalid_input(f"{dtype} cannot hold {shown(items[position])}{entry}") from None
    if may_round:
        for position in map(int, np.flatnonzero(abs(tensor) >= MAX_EXACT_FLOAT)):
            if float(items[position]) != items[position]:  # Python compares these exactly.
                raise invalid_input(
                    f"entry {first + position} is the integer {shown(items[position])}, which "
                    "float64 would change, and others are floats; write all as integers, or "
                    "give a dtype"
                )
    return tensor


def are_strings(kinds: set[type]) -> bool:
    return all(issubclass(kind, str) for kind in kinds)


def _text(items: Sequence[Any], kinds: set[type], first: int) -> Text:
    if not are_strings(kinds):
        at = next(at for at, item in enumerate(items) if not isinstance(item, str))
        raise unusable(f"entry {first + at} is {shown(items[at])}, but text has only strings")
    return Text.listing(Dictionary.of(items, first))


def mixed_booleans() -> TensorwireError:
    return invalid_input("true and false are mixed with numbers; give a dtype")


def _number(item: Any, dtype: DType | None, position: int) -> Scalar:
    if isinstance(item, str):
        number = untyped_number(item) if dtype is None else number_from_text(item)
        if number is None:
            raise (unusable if dtype is None else invalid_input)(
                f"entry {position} is the string {shown(item)}, but the entries are numbers, not "
                'text; among those, only plain integers, "NaN", "Infinity" and "-Infinity" may be '
                "strings"
            )
        return number
    if isinstance(item, np.generic) and item.dtype in DTYPES.values():
        item = item.item()
    if isinstance(item, Decimal):  # A large whole one stays exact, or is refused, as an integer is.
        is_large = MAX_EXACT_FLOAT <= abs(float(item)) < inf
        return int(item) if is_large and item == int(item) else float(item)
    for kind in (bool, int, float):
        if isinstance(item, kind):
            return kind(item)
    if isinstance(item, list | tuple | np.ndarray):
        raise invalid_input(f"entry {position} is a list where a number belongs")
    advice = _WAYS_OUT.get(type(item), "")
    raise unusable(
        f"entry {position} is the {type(item).__name__} {shown(item)}, not a number{advice}"
    )


def _array(items: Sequence[Scalar], dtype: DType) -> Tensor:
    if len(items) <= _ITEMS_AT_ONCE:
        return np.array(items, dtype)
    array = np.empty(len(items), dtype)
    for start in range(0, len(items), _ITEMS_AT_ONCE):
        run = slice(start, start + _ITEMS_AT_ONCE)
        array[run] = np.array(items[run], dtype)
    return array


def _floats(items: Sequence[Scalar], dtype: DType) -> Tensor:
    exact = _array(items, FLOAT64)
    if dtype == FLOAT64:
        return exact
    with np.errstate(all="ignore"):
        rounded = exact.astype(dtype)
        if (np.isinf(rounded) != np.isinf(exact)).any():
            raise OverflowError
    return rounded


def _integers(items: Sequence[Scalar], kinds: set[type], dtype: DType) -> Tensor:
    if float in kinds or (dtype == BOOL and kinds != {bool}):
        if not all(_holds(dtype, item) for item in items):
            raise OverflowError
        items = [int(item) for item in items]
    return _array(items, dtype)


def _holds(dtype: DType, number: Scalar) -> bool:
    if dtype == BOOL:
        return number in (0, 1)
    try:
        if is_float(dtype):
            _floats([number], dtype)
            return True
        dtype.type(int(number))
    except (OverflowError, ValueError):
        return False
    return int(number) == number
