"""Python numbers and nested lists, as JSON gives them, turned into tensors with nothing lost."""

import re
from collections.abc import Sequence
from itertools import chain
from math import inf, isfinite, nan
from typing import Any, TypeAlias

import numpy as np

from .dtypes import BOOL, FLOAT64, INT64, MAX_RANK, DType, Tensor, is_float
from .errors import invalid_input, shown

Scalar: TypeAlias = int | float

NON_FINITE = {"NaN": nan, "Infinity": inf, "-Infinity": -inf}
_INTEGER = re.compile(r"-?[0-9]{1,40}")
_LISTS = {list, tuple}


def number_from_text(text: str) -> Scalar | None:
    """Read the strings that stand for numbers in JSON."""
    return int(text) if _INTEGER.fullmatch(text) else NON_FINITE.get(text)


def spelled(number: Scalar) -> Scalar | str:
    """A number as strict JSON can hold it."""
    if isinstance(number, int) or isfinite(number):
        return number
    return "NaN" if number != number else "Infinity" if number > 0 else "-Infinity"


def flat_tensor(items: Sequence[Any], dtype: DType | None = None) -> Tensor:
    """A rank-1 tensor. With no dtype: bool, else int64 if all are integers, else float64."""
    kinds = set(map(type, items))
    if not kinds <= {int, float, bool}:
        items = [_number(item, position) for position, item in enumerate(items)]
        kinds = set(map(type, items))
    if dtype is None:
        if bool in kinds and len(kinds) > 1:
            raise invalid_input("true and false are mixed with numbers; give a dtype")
        dtype = BOOL if bool in kinds else FLOAT64 if float in kinds else INT64
    try:
        return _floats(items, dtype) if is_float(dtype) else _integers(items, kinds, dtype)
    except OverflowError:
        position = next(i for i, item in enumerate(items) if not _holds(dtype, item))
        entry = f" (entry {position})" if len(items) > 1 else ""
        raise invalid_input(f"{dtype} cannot hold {shown(items[position])}{entry}") from None


def _number(item: Any, position: int) -> Scalar:
    if isinstance(item, np.generic):
        item = item.item()
    number = number_from_text(item) if isinstance(item, str) else item
    for kind in (bool, int, float):
        if isinstance(number, kind):
            return kind(number)
    if item is None:
        raise invalid_input(f'entry {position} is null; write a missing float as "NaN"')
    if isinstance(item, str):
        raise invalid_input(
            f"entry {position} is the string {shown(item)}; only integers, "
            '"NaN", "Infinity" and "-Infinity" may be strings'
        )
    if type(item) in _LISTS:
        raise invalid_input(f"entry {position} is a list where a number belongs")
    raise invalid_input(f"entry {position} is {shown(item)}, not a number")


def _floats(items: Sequence[Scalar], dtype: DType) -> Tensor:
    exact = np.array(items, FLOAT64)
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
        items = list(map(int, items))
    return np.array(items, dtype)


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


def nested_tensor(data: Any, dtype: DType | None = None) -> tuple[Tensor, list[int] | None]:
    """Read nested lists. If the rows differ in length, give their values joined and the lengths."""
    level: list[Any] = [data]
    shape: list[int] = []
    lengths = None
    depth = 0
    while level and type(level[0]) in _LISTS:
        if depth == MAX_RANK:
            raise invalid_input(f"the lists nest deeper than the highest rank, {MAX_RANK}")
        if not set(map(type, level)) <= _LISTS:
            raise invalid_input(f"lists and numbers are mixed at depth {depth}")
        sizes = list(map(len, level))
        if min(sizes) == max(sizes):
            shape.append(sizes[0])
        elif depth == 1:
            lengths, shape = sizes, [sum(sizes)]
        else:
            raise invalid_input(
                f"the lists on axis {depth} have from {min(sizes)} to {max(sizes)} entries; "
                "only axis 1 may be ragged"
            )
        level = level[0] if len(level) == 1 else list(chain.from_iterable(level))
        depth += 1
    return flat_tensor(level, dtype).reshape(shape), lengths
