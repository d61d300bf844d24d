"""Names the stored columns that a search reads to the process that scans for it."""

from collections.abc import Hashable, Iterable

from tensorwire._core.dtypes import Tensor

from ..kernels.recording import Recorded, column_key, is_constant
from ..ops.framework.quantized import numbers_of
from ..ops.framework.stored import StoredColumn
from ..search.params import COMPUTED, Locator, RowFormula, SearchParams


def locators_of(columns: Iterable[StoredColumn]) -> dict[Hashable, Locator]:
    """Locates the columns and masks that could have an entry for each row, by `column_key`."""
    return {
        column_key(numbers_of(each.value)): each.locator
        for column in columns
        for each in (column, column.null_mask)
        if each and each.value.ndim == 1
    }


def with_formulas(params: SearchParams, columns: Iterable[StoredColumn]) -> SearchParams:
    """Moves what was recorded out of the fields for tensors."""
    given = {name: x for name in COMPUTED if type(x := getattr(params, name)) is Recorded}
    if not given:
        return params
    locators = locators_of(columns)

    def named(x: Tensor) -> Tensor | Locator:
        return x if is_constant(x) else locators[column_key(x)]

    formulas = {
        name: RowFormula(x.formula, [*map(named, x.operands)], x.dtype) for name, x in given.items()
    }
    return params._replace(formulas=formulas, **dict.fromkeys(given))  # type: ignore[arg-type]
