"""A text column keeps its overwritten and deleted strings until the table is compacted."""

from collections.abc import Callable

import numpy as np

from tensorwire._core.dtypes import BOOL, INT64, Tensor
from tensorwire._core.ragged import Ragged
from tensorwire._core.values import Value

from ..kernels.layout import stretches
from ..ops.framework.operands import entries
from ..ops.framework.stored import StoredColumn
from ..resources.context import ExecContext
from .changes import Mutation
from .manifest import Manifest
from .patches import Patch, split_dictionary


def unused_text_bytes(
    manifest: Manifest,
    change: Mutation,
    open_column: Callable[[str], StoredColumn],
    ctx: ExecContext,
) -> int:
    """Of the strings that no row has once the change is made. It reads all the columns' codes."""
    total, held = 0, ctx.budget.held
    for name in (name for name, column in manifest.columns.items() if column.words):
        codes, words = split_dictionary(open_column(name).value)
        assert words is not None
        is_used = _used_words(ctx, codes, len(words), change.patches.get(name))
        for part in stretches(ctx, len(words)):
            unused = part.start + np.flatnonzero(~is_used[part])
            total += int(words.lengths(unused).sum()) + INT64.itemsize * len(unused)
        ctx.budget.release_to(held)
    return total


def _used_words(ctx: ExecContext, codes: Value, count: int, patch: Patch | None) -> Tensor:
    is_used = ctx.budget.empty((count + (len(patch.words) if patch else 0),), BOOL)
    is_kept = ctx.budget.empty((len(codes),), BOOL)
    is_used.fill(False)
    is_kept.fill(True)
    if patch:
        is_used[entries(patch.values)] = True
        is_kept[patch.rows :] = is_kept[patch.positions[patch.positions < len(codes)]] = False
    if isinstance(codes, Ragged):
        ctx.budget.reserve(len(codes.values) + INT64.itemsize * len(codes))
        is_kept = is_kept.repeat(codes.lengths)
    for part in stretches(ctx, len(is_kept)):
        is_used[entries(codes)[part][is_kept[part]]] = True
    return is_used
