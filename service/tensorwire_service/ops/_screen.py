"""The int8 copy of a stored column, as an index. `search` and the fused `topk` both use it."""

from tensorwire._core.dtypes import DType, Shape
from tensorwire._core.values import Value

from ..kernels.drivers import Resident, Screen, fill_screen, screen_layout
from ..resources.work import Work
from ._operands import as_tensor
from ._stored import Index, IndexKind, StoredColumn


def _layout(value: Value) -> dict[str, tuple[Shape, DType]]:
    return screen_layout(*as_tensor(value).shape)


def _fill(work: Work, value: Value, arrays: Index) -> None:
    fill_screen(work, as_tensor(value), Screen(**arrays))


SCREEN = IndexKind("screen-2", _layout, _fill)


def resident(column: StoredColumn) -> Resident:
    def screen(work: Work) -> Screen | None:
        index = column.index_if_ready(work, SCREEN)
        return None if index is None else Screen(**index)

    # A scan holds the column through `screen`, so no other can get its identity meanwhile.
    return Resident(("search", id(column)), screen)
