"""NumPy's indexing as ops, for a value whose rank is not known yet.

So the axes after an ellipsis are counted from the end.
"""

from collections.abc import Iterator, Sequence
from types import EllipsisType
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from .errors import invalid_plan, shown
from .intake import is_array
from .lazy import Lazy
from .methods import ArrayMethods
from .ragged import Ragged

BasicIndex: TypeAlias = int | np.integer[Any] | slice | EllipsisType | None

_INDEX_NAMES = "ijkm"


class IndexingStep(NamedTuple):
    op: str
    # Besides x, which is the result of the step before.
    inputs: dict[str, Any]
    attributes: dict[str, Any]


def has_entries(given: object) -> bool:
    """Whether it is an array, or a lazy value that may be one."""
    # A NamedTuple is a step's outputs, or nothing of ours.
    if isinstance(given, ArrayMethods | list | range | Ragged) or type(given) is tuple:
        return True
    return is_array(given) and not isinstance(given, np.generic | Lazy)


def indexing_steps(key: Sequence[object]) -> Iterator[IndexingStep]:
    entries = [_checked(entry) for entry in key]
    ellipses = [place for place, entry in enumerate(entries) if entry is ...]
    if len(ellipses) > 1:
        raise invalid_plan("an index may have only one ellipsis (...)")
    cut = ellipses[0] if ellipses else len(entries)
    front, back = entries[:cut], entries[cut + 1 :]
    if not any(map(has_entries, entries)):
        yield from _basic_steps(front, back)
        return
    # Beside an array, NumPy takes an integer for an array too.
    by_axis = [*enumerate(front), *enumerate(back, -len(back))]
    arrays = {axis: entry for axis, entry in by_axis if not _is_in_result(entry)}
    front, back = ([e if _is_in_result(e) else slice(None) for e in side] for side in (front, back))
    if not all(map(_is_whole, front + back)):
        yield from _basic_steps(front, back)
    # x[:, i] needs as many axes as it names, and so does x[i, :].
    elif not _shows_rank(entries[:cut], entries[cut + 1 :]):
        yield IndexingStep("slice", {}, {"axis": len(by_axis) - 1})
    if len(arrays) > len(_INDEX_NAMES):
        raise invalid_plan("beside an array, an index may have at most three arrays or integers")
    inputs = dict(zip(_INDEX_NAMES, arrays.values(), strict=False))
    yield IndexingStep("gather_nd", inputs, {"axes": list(arrays)})


def _basic_steps(front: list[Any], back: list[Any]) -> Iterator[IndexingStep]:
    if not _shows_rank(front, back):
        yield IndexingStep("slice", {}, {"axis": _axes_in(front + back) - 1})
    kept = 0
    for entry in filter(_is_axis, front):
        yield from _along(entry, kept)
        kept += isinstance(entry, slice)
    for axis, entry in enumerate(filter(_is_axis, back), -_axes_in(back)):
        yield from _along(entry, axis)
    # New axes come last: a ragged value takes none in front, but one of its sequences does.
    for axis, entry in enumerate(filter(_is_in_result, front)):
        if entry is None:
            yield IndexingStep("expand_dims", {}, {"axis": axis})
    for from_the_end, entry in enumerate(filter(_is_in_result, reversed(back)), 1):
        if entry is None:
            yield IndexingStep("expand_dims", {}, {"axis": -from_the_end})


def _along(entry: Any, axis: int) -> Iterator[IndexingStep]:
    if not isinstance(entry, slice):
        yield IndexingStep("gather", {"indices": entry}, {"axis": axis})
    elif not _is_whole(entry):
        bounds = {"start": entry.start, "stop": entry.stop, "step": entry.step}
        given = {name: bound for name, bound in bounds.items() if bound is not None}
        yield IndexingStep("slice", {}, {**given, "axis": axis})


def _shows_rank(front: list[Any], back: list[Any]) -> bool:
    """Whether the steps refuse too many indices by themselves. If not, a whole slice must."""
    if _axes_in(front) and _axes_in(back):
        return False
    innermost = front[-1:] if _axes_in(front) else back[:1]
    return not any(map(_is_whole, innermost))


def _is_axis(entry: object) -> bool:
    return entry is not None


def _is_in_result(entry: object) -> bool:
    return entry is None or isinstance(entry, slice)


def _is_whole(entry: object) -> bool:
    return isinstance(entry, slice) and entry.start is entry.stop is entry.step is None


def _axes_in(entries: list[Any]) -> int:
    return sum(map(_is_axis, entries))


def _is_integer(entry: object) -> bool:
    return isinstance(entry, int | np.integer) and not isinstance(entry, bool | np.timedelta64)


def _checked(entry: Any) -> Any:
    if isinstance(entry, slice):
        for bound in (entry.start, entry.stop, entry.step):
            if not (bound is None or _is_integer(bound) or isinstance(bound, ArrayMethods)):
                raise invalid_plan(f"the bounds of {shown(entry)} must be integers")
        if _is_integer(entry.step) and entry.step == 0:
            raise invalid_plan("a slice's step cannot be 0")
    elif not (entry is None or entry is ... or _is_integer(entry) or has_entries(entry)):
        raise invalid_plan(
            f"{shown(entry)} is not an integer, a slice, None, an ellipsis, positions or a mask"
        )
    return int(entry) if isinstance(entry, np.integer) else entry
