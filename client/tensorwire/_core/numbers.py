"""Numbers, strings and nested lists, as JSON gives them, turned into tensors with nothing lost."""

import re
from collections.abc import Sequence
from decimal import Decimal
from itertools import chain
from math import inf, isfinite, nan
from types import NoneType
from typing import Any, TypeAlias

import numpy as np

from .dtypes import (
    BOOL,
    FLOAT64,
    INT64,
    MAX_EXACT_FLOAT,
    MAX_RANK,
    NAMES,
    STRING,
    DType,
    Tensor,
    is_float,
    is_text,
    is_time,
    promote,
    time_refusal,
)
from .errors import TensorwireError, invalid_input, shown, unusable
from .text import Dictionary, Text

Scalar: TypeAlias = int | float

NON_FINITE = {"NaN": nan, "Infinity": inf, "-Infinity": -inf}
_INTEGER = re.compile(r"-?[0-9]{1,40}")
_CANONICAL = re.compile(r"0|-?[1-9][0-9]{0,39}")
_LISTS = {list, tuple}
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


def flat_tensor(items: Sequence[Any], dtype: DType | None = None, first: int = 0) -> Tensor:
    """A rank-1 tensor. With no dtype: bool, else int64 if all are integers, else float64.

    Strings alone are `Text`, which is untyped if there is no dtype.
    `first` is the place of the first item in a longer list, for messages.
    """
    kinds = set(map(type, items))
    if dtype is not None and is_text(dtype):
        return _text(items, kinds, first).tensor
    if not kinds <= {int, float, bool}:
        if dtype is None and are_strings(kinds) and kinds != {NoneType}:
            return _text(items, kinds, first).untyped().tensor
        items = _numbers(items, dtype, first)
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
    """Say whether all these types are strings or None."""
    return all(issubclass(kind, str | NoneType) for kind in kinds)


def _text(items: Sequence[Any], kinds: set[type], first: int) -> Text:
    if NoneType in kinds:
        raise _null(items, first, "text cannot hold", "a string of your choice")
    if not are_strings(kinds):
        at = next(at for at, item in enumerate(items) if not isinstance(item, str))
        raise unusable(f"entry {first + at} is {shown(items[at])}, but text has only strings")
    return Text.listing(Dictionary.of(items, first))


def mixed_booleans() -> TensorwireError:
    return invalid_input("true and false are mixed with numbers; give a dtype")


def _numbers(items: Sequence[Any], dtype: DType | None, first: int) -> list[Scalar]:
    if items[0] is None and not _LISTS.isdisjoint(map(type, items)):
        raise _null_list()
    numbers = [None if x is None else _number(x, dtype, at) for at, x in enumerate(items, first)]
    if None in numbers and not (float in map(type, numbers) if dtype is None else is_float(dtype)):
        raise _null(numbers, first, "only floats can hold", "a value of your choice")
    return [nan if number is None else number for number in numbers]


def _null(items: Sequence[Any], first: int, fault: str, filling: str) -> TensorwireError:
    at = next(at for at, item in enumerate(items, first) if item is None)
    return invalid_input(
        f"entry {at} is null, which {fault}; leave out such entries, or fill them with {filling}"
    )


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
    if isinstance(item, np.generic) and item.dtype in NAMES:
        item = item.item()
    for kind in (bool, int, float):
        if isinstance(item, kind):
            return kind(item)
    if isinstance(item, list | tuple | np.ndarray):
        raise invalid_input(f"entry {position} is a list where a number belongs")
    if is_time(item):
        raise unusable(f"entry {position}: {time_refusal(item)}")
    raise unusable(f"entry {position} is the {type(item).__name__} {shown(item)}, not a number")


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


class Nesting:
    """The shape of nested lists, which may be shown to it a run of items at a time."""

    __slots__ = ("_leaf_depth", "_sizes", "is_ragged")

    def __init__(self) -> None:
        # This maps each depth to the length of its first list.
        self._sizes: dict[int, int] = {}
        self._leaf_depth: int | None = None
        self.is_ragged = False

    def leaves(self, items: Sequence[Any], depth: int = 0) -> Sequence[Any]:
        """Note the lists among these items, which stand at `depth`, and give what they hold."""
        while items and type(items[0]) in _LISTS:
            if not (kinds := set(map(type, items))) <= _LISTS:
                raise _null_list() if NoneType in kinds else _mixed_at(depth)
            self.note_lists(set(map(len, items)), depth)
            items = items[0] if len(items) == 1 else list(chain.from_iterable(items))
            depth += 1
        if items:
            if depth in self._sizes or self._leaf_depth not in (None, depth):
                raise _mixed_at(min(depth, self._leaf_depth or depth))
            self._leaf_depth = depth
        return items

    def note_lists(self, sizes: set[int], depth: int) -> None:
        if depth >= MAX_RANK:
            raise invalid_input(f"the lists nest deeper than the highest rank, {MAX_RANK}")
        if depth == self._leaf_depth:
            raise _mixed_at(depth)
        sizes.add(self._sizes.setdefault(depth, min(sizes)))
        if len(sizes) > 1 and depth != 1:
            raise invalid_input(
                f"the lists on axis {depth} have from {min(sizes)} to {max(sizes)} entries; "
                "only axis 1 may be ragged"
            )
        self.is_ragged |= len(sizes) > 1

    @property
    def shape(self) -> list[int]:
        """If the lists are ragged, only the sizes after axis 1 are meaningful."""
        return [self._sizes[depth] for depth in range(len(self._sizes))]


def _null_list() -> TensorwireError:
    return invalid_input("a null stands where a list belongs; leave out such rows, or fill them")


def _mixed_at(depth: int) -> TensorwireError:
    return invalid_input(f"lists and numbers are mixed at depth {depth}")


def nested_tensor(data: Any, dtype: DType | None = None) -> tuple[Tensor, list[int] | None]:
    """Read nested lists. If the rows differ in length, give their values joined and the lengths."""
    nesting = Nesting()
    flat = flat_tensor(nesting.leaves([data]), dtype)
    if not nesting.is_ragged:
        return flat.reshape(nesting.shape), None
    lengths = list(map(len, data))
    return flat.reshape(sum(lengths), *nesting.shape[2:]), lengths


def joined_exactly(tensors: Sequence[Tensor], axis: int = 0) -> Tensor:
    """Concatenate in NumPy's common dtype, unless that would change an integer."""
    dtypes = {tensor.dtype for tensor in tensors}
    if STRING in dtypes and len(dtypes) > 1:
        raise unusable("text and numbers are mixed; convert them to one dtype first")
    common = STRING if STRING in dtypes else promote(dtypes)
    for tensor in tensors if is_float(common) else ():
        # Promotion keeps every narrower integer.
        if tensor.dtype.kind in "iu" and tensor.itemsize == 8:
            large = tensor[(tensor > MAX_EXACT_FLOAT) | (tensor < -MAX_EXACT_FLOAT)].tolist()
            if changed := next((each for each in large if float(each) != each), None):
                raise invalid_input(
                    f"{' and '.join(sorted(NAMES[dtype] for dtype in dtypes))} together make "
                    f"float64, which would change {changed}; convert them to one dtype first"
                )
    return np.concatenate(tensors, axis, dtype=common, casting="unsafe")
