"""Python's and JSON's nested lists, of numbers, strings, times, UUIDs and nulls, as rows."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import UTC, date, datetime, time, timedelta
from itertools import chain, compress
from typing import Any
from uuid import UUID

import numpy as np

from .dtypes import BOOL, INT64, MAX_RANK, STRING, DType, Tensor, is_text
from .errors import TensorwireError, invalid_input, shown, unusable
from .numbers import flat_tensor
from .promotion import common_dtype
from .rows import Rows, all_null, no_rows, offsets_of
from .times import as_times, cast_times, parse_times

LISTS = {list, tuple}
TIMES = (date, time, timedelta, np.datetime64, np.timedelta64)
_PLAIN = ({int}, {float}, {int, float}, {bool}, {str}, set[type]())
_NEVER_NULL = {int, str, list}
# These are the types of None, pandas' NA and NaT, and NumPy's `masked`.
_NULLS = {"NoneType", "NAType", "NaTType", "MaskedConstant"}


def is_null(item: object) -> bool:
    return type(item).__name__ in _NULLS


def is_null_or_nan(item: object) -> bool:
    return item != item if isinstance(item, float) else is_null(item)


def split_nulls(
    items: Sequence[Any], kinds: set[type] | None = None
) -> tuple[Sequence[Any], Tensor | None]:
    """Give the items that are not null, and a mask if some are.

    pandas writes NaN for a missing string, time, boolean or list, so NaN is null beside those.
    """
    kinds = set(map(type, items)) if kinds is None else kinds
    nulls = {kind for kind in kinds if kind.__name__ in _NULLS}
    others = kinds - nulls - {float}
    has_numbers = int in others or any(issubclass(kind, np.number) for kind in others)
    if float in kinds and others and not has_numbers:
        nulls |= set() if any(x == x for x in items if type(x) is float) else {float}
    if not nulls:
        return items, None
    mask = np.fromiter(map(nulls.__contains__, map(type, items)), BOOL, len(items))
    return list(compress(items, (~mask).tolist())), mask


def flat_rows(items: Sequence[Any], dtype: DType | None = None, first: int = 0) -> Rows:
    """Do as `flat_tensor` does, and also read nulls, times and UUIDs."""
    kinds, wants_times = set(map(type, items)), dtype is not None and dtype.kind in "mM"
    if kinds in _PLAIN and not wants_times:
        return Rows(flat_tensor(items, dtype, first, kinds))
    present, nulls = split_nulls(items, kinds)
    if not present:
        return all_null(len(items), None if dtype is None else no_rows(dtype))
    kinds = kinds if nulls is None else set(map(type, present))
    if wants_times or (dtype is None and any(issubclass(kind, TIMES) for kind in kinds)):
        return Rows(_times(present, dtype)).with_null_rows(nulls)
    if (dtype is None or is_text(dtype)) and any(issubclass(kind, UUID) for kind in kinds):
        return flat_rows([str(x) if isinstance(x, UUID) else x for x in items], STRING, first)
    if nulls is None:
        return Rows(flat_tensor(items, dtype, first, kinds))
    # The nulls keep their places, so that a message gives the right entry.
    is_boolean = isinstance(present[0], bool | np.bool_)
    filler = "0" if isinstance(present[0], str) else False if is_boolean else 0
    filled = [filler if null else item for item, null in zip(items, nulls.tolist(), strict=True)]
    return Rows(flat_tensor(filled, dtype, first)[~nulls]).with_null_rows(nulls)


def _times(items: Sequence[Any], dtype: DType | None) -> Tensor:
    """Items of one type, unit and zone are converted together."""
    groups = defaultdict(list)
    for at, item in enumerate(items):
        unit = getattr(item, "unit", None) or getattr(item, "dtype", None)
        groups[type(item), unit, str(getattr(item, "tzinfo", ""))].append(at)
    runs = [(places, _alike_times([items[at] for at in places])) for places in groups.values()]
    dtype = dtype or common_dtype(run.dtype for _, run in runs)
    times = np.empty(len(items), dtype)
    for places, run in runs:
        times[places] = cast_times(run, dtype)
    return times


def _alike_times(items: list[Any]) -> Tensor:
    if isinstance(items[0], str):
        return parse_times(items)
    if not isinstance(items[0], TIMES):
        raise unusable(f"{shown(items[0])} is not a time, but stands among times")
    if isinstance(items[0], np.generic):
        return as_times(np.array(items))
    # NumPy would wrap around at a duration that `as_times` refuses.
    dtype, _ = as_times(min(items)).dtype, as_times(max(items))
    if hasattr(items[0], "to_numpy"):
        return np.array([each.to_numpy() for each in items], dtype)
    if isinstance(items[0], datetime):
        epoch = datetime(1970, 1, 1, tzinfo=items[0].tzinfo and UTC)
        items = [(each - epoch) // timedelta.resolution for each in items]
    return np.array(items, dtype)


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
        while type(first_present(items)) in LISTS:
            if not (kinds := set(map(type, items))) <= LISTS:
                raise _null_list(depth) if type(None) in kinds else _mixed_at(depth)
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


def first_present(items: Iterable[Any]) -> Any:
    """Give the first item that tells what the others are, or None."""
    for item in items:
        if type(item) in _NEVER_NULL or not is_null_or_nan(item):
            return item
    return None


def _null_list(depth: int) -> TensorwireError:
    return invalid_input(f"a null stands for a list at depth {depth}; only a row may be null")


def _mixed_at(depth: int) -> TensorwireError:
    return invalid_input(f"lists and numbers are mixed at depth {depth}")


def nested_rows(data: Any, dtype: DType | None = None) -> Rows:
    """Read nested lists, which are ragged if the rows differ in length."""
    null_rows = None
    if type(data) in LISTS and type(first_present(data)) in LISTS:
        data, null_rows = split_nulls(data)
    nesting = Nesting()
    flat = flat_rows(nesting.leaves([data]), dtype)
    if null_rows is None and not nesting.is_ragged:
        return flat.reshaped(nesting.shape)
    offsets = offsets_of(np.fromiter(map(len, data), INT64, len(data)))
    lists = flat.reshaped((offsets[-1], *nesting.shape[2:]))._replace(offsets=offsets)
    return lists if null_rows is None else lists.with_null_rows(null_rows).dense_if_uniform()
