"""The int8 copy of a stored column, as an index. `search` and the fused `topk` both use it."""

from tensorwire._core.dtypes import DType, Shape, Tensor
from tensorwire._core.ragged import Ragged
from tensorwire._core.values import Value, as_uniform

from ..kernels.drivers import Resident, Screen, fill_screen, recode_rows, screen_layout
from ..resources.work import Versioned, Work
from ._operands import as_tensor
from ._stored import Following, Index, IndexKind, StoredColumn


def _layout(value: Value) -> dict[str, tuple[Shape, DType]]:
    return screen_layout(*as_tensor(value).shape)


def _fill(work: Work, value: Value, arrays: Index) -> None:
    fill_screen(work, as_tensor(value), _screen(value, arrays))


def _layout_with_room(rows: int, value: Value) -> dict[str, tuple[Shape, DType]]:
    return screen_layout(rows, as_tensor(value).shape[1])


def _update(work: Work, value: Value, arrays: Index, changed: Tensor) -> None:
    recode_rows(work, as_tensor(value), _screen(value, arrays), changed)


def _can_follow(first: Value, now: Value) -> bool:
    """A ragged column is a matrix only while its rows have one length, which may change."""
    matrix = as_uniform(first) if isinstance(first, Ragged) else first
    return matrix is not None and matrix.shape[1:] == as_tensor(now).shape[1:]


def _screen(value: Value, arrays: Index) -> Screen:
    """Without its spare blocks."""
    shape, _ = _layout(value)["blocks"]
    return Screen(arrays["centre"], arrays["blocks"][: shape[0]])


SCREEN = IndexKind(
    "screen-2", _layout, _fill, Following(len, _layout_with_room, _fill, _update, _can_follow)
)


def resident(column: StoredColumn) -> Resident:
    def screen(work: Work) -> Screen | None:
        index = column.index_if_ready(work, SCREEN)
        return None if index is None else _screen(column.value, index)

    # A scan holds the column through `screen`, so no other can get its identity meanwhile.
    return Resident(Versioned(("search", column.subject), id(column)), screen)
