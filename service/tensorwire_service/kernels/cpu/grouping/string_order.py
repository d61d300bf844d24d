"""Sorts distinct strings by their bytes: by a key of seven bytes, and then the ties likewise.

Arrow's sort compares whole strings, which is slower, and it cannot stop at a deadline.
"""

import numpy as np

from tensorwire._core.dtypes import INT64, Tensor
from tensorwire._core.text import Dictionary

from ....resources.context import ExecContext
from ....resources.tuning import TUNING
from ...layout import Segments, numbers_in, stretches, tabulated
from ..indexing.gather import pick, take, true_places
from ..jit import Counts, CountsOut, Items, kernel
from ..keys.byte_strings import bytes_as_number, common_bytes
from ..parallel.regions import parallel_for
from ..parallel.split import ROW_COST
from .distinct import sorted_runs

_KEY_BYTES = 7
# A round's two masks, and the codes and places that it hands to the next.
_ROUND_BYTES = 2 + 3 * INT64.itemsize


def byte_order(ctx: ExecContext, strings: Dictionary) -> Tensor:
    """Gives the codes of the strings from the least to the greatest."""
    order = tabulated(ctx, len(strings), numbers_in)
    if strings.nbytes <= TUNING.python_sorted_bytes:
        keys = list(map(bytes, strings.views(order)))
        return np.array(sorted(range(len(keys)), key=keys.__getitem__), INT64)
    # The places in `order` that are still to sort, and their groups of tied strings.
    places, groups = tabulated(ctx, len(order), numbers_in), np.array([0, len(order)], INT64)
    ctx.budget.reserve(_ROUND_BYTES * len(order))
    held, equal_bytes = ctx.budget.held, 0
    while len(places) > 1:
        ctx.deadline.check()
        places, groups = _sort_ties(ctx, strings, order, places, groups, equal_bytes)
        ctx.budget.release_to(held)
        equal_bytes += _KEY_BYTES
    return order


def _sort_ties(
    ctx: ExecContext,
    strings: Dictionary,
    order: Tensor,
    places: Tensor,
    groups: Tensor,
    equal_bytes: int,
) -> tuple[Tensor, Tensor]:
    """Sorts each group by one key, and gives the places and groups that still tie."""
    codes, keys = take(ctx, order, places), ctx.budget.empty(places.shape, INT64)
    arguments = strings.data, strings.offsets, codes, groups, equal_bytes, keys
    parallel_for(
        ctx, _put_keys, arguments, len(groups) - 1, lambda n: 4 * ROW_COST * groups.item(n)
    )
    moves, _, is_first = sorted_runs(ctx, keys, groups)
    codes = pick(ctx, Segments(codes[:, None], groups), moves[:, None], groups).reshape(-1)
    for part in stretches(ctx, len(places)):
        order[places[part]] = codes[part]
    is_tied = np.append(~(is_first[:-1] & is_first[1:]), True)
    tied = true_places(ctx, is_tied)
    return take(ctx, places, tied[:-1]), true_places(ctx, take(ctx, is_first, tied))


@kernel(warm=[])
def _put_keys(
    data: Items,
    offsets: Counts,
    codes: Counts,
    groups: Counts,
    equal_bytes: int,
    keys: CountsOut,
    start: int,
    stop: int,
) -> None:
    """A key is the bytes after its group's common prefix, padded, and how many are real."""
    for group in range(start, stop):
        first = offsets[codes[groups[group]]]
        common = offsets[codes[groups[group]] + 1] - first
        for i in range(groups[group] + 1, groups[group + 1]):
            if common <= equal_bytes:
                break
            at, known = offsets[codes[i]], equal_bytes
            most = min(common, offsets[codes[i] + 1] - at) - known
            common = known + common_bytes(data, first + known, data, at + known, most)
        for i in range(groups[group], groups[group + 1]):
            at = offsets[codes[i]] + common
            real = min(offsets[codes[i] + 1] - at, _KEY_BYTES)
            padded = bytes_as_number(data, at, real) << 8 * (_KEY_BYTES - real) if real else 0
            keys[i] = padded << 3 | real
