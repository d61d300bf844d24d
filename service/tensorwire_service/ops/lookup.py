from typing import Literal

import numpy as np

from tensorwire._core.dtypes import BOOL, INT64, Tensor, exact_below, is_float, is_text
from tensorwire._core.errors import invalid_input, shown
from tensorwire._core.ragged import Ragged
from tensorwire._core.values import Value

from ..kernels.drivers import ABSENT
from ..kernels.layout import even_offsets, running_offsets, stretches, tabulated
from ..resources.context import ExecContext
from .framework.declaration import Example, op
from .framework.dictionary import remap_codes
from .framework.indices import locate, whole_numbers
from .framework.inference import Inferred
from .framework.keys import PROBE_COST, Keys, text_positions
from .framework.operands import entries, map_entries
from .framework.purposes import Purpose
from .framework.stored import Sourced
from .framework.stretches import first_where
from .framework.tensor_type import TensorType, check_integers
from .framework.text import read

PURPOSE = Purpose.INDEXING


def _rule(keys: TensorType, ids: TensorType, *, missing: str) -> Inferred[None]:
    if keys.ndim != 1:
        raise invalid_input("<keys> must have rank 1")
    if missing == "drop" and ids.ndim not in (1, 2):
        raise invalid_input("<ids> must have rank 1 or 2 to drop missing ids")
    check_integers(keys, "keys")
    check_integers(ids, "ids")
    if missing == "raise":
        out = ids.with_dtype(INT64)
    elif ids.ndim == 1:
        out = TensorType(INT64, ids.flat_shape, is_bound=True)
    else:
        out = TensorType.sequences(INT64, ids.batch, ids.size)
    probes = ids.size + (0 if keys.is_stored else keys.size)
    return Inferred(out, cost=PROBE_COST * probes, scratch=0)


@op(
    Example({"keys": [700, 30, 5], "ids": [[5, 700], [8]]}, {"missing": "drop"}),
    _rule,
    integer_inputs=("keys", "ids"),
    ragged_from_dense=True,
    text=read("keys", "ids"),
)
def lookup(
    ctx: ExecContext, keys: Sourced, ids: Value, *, missing: Literal["raise", "drop"] = "raise"
) -> Value:
    """The position of each id among `keys`, as int64; the first, if a key is repeated.

    A table's column is indexed once for each version of the table.

    Args:
        keys: Integers or text, of rank 1.
        ids: Likewise, in any shape or ragged.
        missing: `raise` refuses an unknown id. `drop` leaves it out: rank-1 ids then give
            rank 1, and a batch of rank 2 gives a ragged result.
    """
    if is_text(ids.dtype):
        sought = entries(ids)
        found = remap_codes(ctx, *text_positions(ctx, keys, sought))
    else:
        index = Keys.of(ctx, keys, allows_fractions=False)
        sought = whole_numbers(ctx, ids, "ids")
        if is_float(ids.dtype) and not is_float(keys.value.dtype):
            _refuse_rounded(ctx, ids, sought.ravel())
        found = index.find(ctx, sought)
    flat = found.ravel()
    if missing == "drop":
        return _without_missing(ctx, ids, flat)
    if (at := first_where(ctx, len(flat), lambda part: flat[part] == ABSENT)) is not None:
        id = np.asarray(sought[np.unravel_index(at, sought.shape)]).item()
        raise invalid_input(
            f"id {shown(id) if isinstance(id, str) else int(id)} {locate(ids, at)} <ids> "
            "is not among <keys>; missing=drop leaves such ids out"
        )
    return map_entries(ids, lambda _: found)


def _refuse_rounded(ctx: ExecContext, ids: Value, flat: Tensor) -> None:
    def may_be_rounded(part: slice) -> Tensor:
        size = abs(flat[part])
        return np.asarray((size >= exact_below(ids.dtype)) & (size <= 2.0**64))

    if (at := first_where(ctx, len(flat), may_be_rounded)) is not None:
        raise invalid_input(
            f"{flat[at]} {locate(ids, at)} <ids> may be another id that was rounded; "
            "send integers, or decimal strings"
        )


def _without_missing(ctx: ExecContext, ids: Value, found: Tensor) -> Value:
    is_known = tabulated(ctx, len(found), lambda part: found[part] != ABSENT, BOOL)
    known_before = running_offsets(ctx, is_known)
    kept = ctx.budget.empty((known_before.item(-1),), INT64)
    for part in stretches(ctx, len(found)):
        kept[known_before[part.start] : known_before[part.stop]] = found[part][is_known[part]]
    if ids.ndim == 1:
        return kept
    rows = ids.offsets if isinstance(ids, Ragged) else even_offsets(ctx, *ids.shape)
    return Ragged._trusted(kept, tabulated(ctx, len(rows), lambda part: known_before[rows[part]]))
