"""Finds numbers among keys, exactly, whatever the dtypes of the two; or text among text."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from math import prod

import numpy as np

from tensorwire._core.dtypes import FLOAT64, INT64, DType, Tensor, is_float, is_text
from tensorwire._core.errors import invalid_input
from tensorwire._core.ragged import Ragged
from tensorwire._core.text import Text
from tensorwire._core.values import Value

from ...kernels import layout
from ...kernels.drivers import ABSENT, ChangingKeys, KeyIndex, contiguous, copy_into
from ...resources.context import ExecContext
from ...resources.tuning import TUNING
from .dictionary import CodeFinder, trimmed
from .indices import locate, whole_numbers
from .operands import entries, map_entries
from .stored import ArrayTypes, Index, IndexKind, Sourced

# A probe hashes one key, and reads a slot that is not in the cache.
PROBE_COST = 128
# Hashing so many keys into an index that can be updated takes a few milliseconds.
_ASSIGNED_AT_ONCE = 1 << 16
# A check holds the numbers converted back, and the masks of the comparisons.
_BYTES_TO_CHECK_A_NUMBER = 8 + 8 + 4
_UINT64 = np.dtype(np.uint64)


@dataclass(frozen=True)
class Keys:
    """An index of a value's entries, as the bits that they have in `dtype`."""

    table: KeyIndex
    dtype: DType

    @classmethod
    def of(cls, ctx: ExecContext, keys: Sourced, *, allows_fractions: bool) -> "Keys":
        if keys.column is None:
            keys = Sourced(map_entries(keys.value, lambda values: contiguous(ctx, values)))
        as_floats = allows_fractions and is_float(keys.value.dtype)
        arrays = keys.index(ctx, _FLOAT_POSITIONS if as_floats else _POSITIONS)
        return cls(_table(keys.value, arrays), FLOAT64 if as_floats else _whole_dtype(keys.value))

    def find(self, ctx: ExecContext, numbers: Tensor) -> Tensor:
        """Return the first position of each number among the keys' entries, or ABSENT."""
        if self.dtype != FLOAT64 and np.can_cast(numbers.dtype, self.dtype):
            return self.table.find(ctx, contiguous(ctx, numbers, self.dtype).view(INT64))
        flat = contiguous(ctx, numbers).reshape(-1)
        found = ctx.budget.empty(flat.shape, INT64)
        ctx.time_slice.ensure_room(PROBE_COST * len(flat))
        held = ctx.budget.held
        for part in layout.stretches(ctx, len(flat)):
            bits, is_exact = _as_bits(ctx, flat[part], self.dtype)
            found[part] = self.table.find(ctx, bits)
            if is_exact is not None:
                found[part][~is_exact] = ABSENT
            ctx.budget.release_to(held)
        return found.reshape(numbers.shape)


def text_positions(ctx: ExecContext, keys: Sourced, text: Tensor) -> tuple[Tensor, Tensor]:
    """Return the codes of `text`, and each code's first position among the keys, or ABSENT."""
    sought = trimmed(ctx, Text.of(text))
    finder = CodeFinder(ctx, Text.of(entries(keys.value)), keys.column)
    index = Keys.of(ctx, keys if keys.column else Sourced(finder.codes), allows_fractions=False)
    return sought.codes, index.find(ctx, finder.find(ctx, Text.listing(sought.dictionary)))


def _whole_dtype(keys: Value) -> DType:
    return _UINT64 if keys.dtype == _UINT64 else INT64


def _are_bits(keys: Value) -> bool:
    """Tell whether the index can use the keys where they lie."""
    return keys.dtype in (INT64, _UINT64)


def _numbers(keys: Value) -> Tensor:
    """Return the keys as one run. Text is indexed by its codes."""
    flat = entries(keys).reshape(-1)
    return Text.of(flat).codes if is_text(keys.dtype) else flat


def _table(keys: Value, arrays: Index) -> KeyIndex:
    bits = arrays["bits"] if "bits" in arrays else _numbers(keys).view(INT64)
    return KeyIndex(bits, arrays["slots"], arrays["seed"])


def _size(keys: Value) -> int:
    return entries(keys).size


def _layout(keys: Value, capacity: int | None) -> ArrayTypes:
    """An index that is updated needs its own copy of the keys, and a tally of each."""
    count = capacity or _size(keys)
    sizes = {"slots": KeyIndex.slots_for(count), "seed": 1}
    if capacity:
        sizes = {"bits": count, **sizes, "tallies": count, "size": 1}
    elif not _are_bits(keys):
        sizes["bits"] = count
    return {name: ((size,), INT64) for name, size in sizes.items()}


def _fill(ctx: ExecContext, keys: Value, arrays: Index, *, as_floats: bool) -> None:
    if "tallies" in arrays:
        ChangingKeys(**arrays).clear()
        _update(ctx, keys, arrays, None, as_floats=as_floats)
        return
    flat, held = _numbers(keys), ctx.budget.held
    for start in range(0, 0 if _are_bits(keys) else len(flat), TUNING.stretch):
        ctx.deadline.check()
        piece = slice(start, start + TUNING.stretch)
        bits = _as_bits(ctx, flat[piece], FLOAT64)[0] if as_floats else _whole(ctx, flat, piece)
        copy_into(ctx, arrays["bits"][piece], bits)
        ctx.budget.release_to(held)
    _table(keys, arrays).fill(ctx)


def _update(
    ctx: ExecContext, keys: Value, arrays: Index, rows: Tensor | None, *, as_floats: bool
) -> None:
    """With no `rows`, every key is assigned. Only those that differ are hashed again."""
    index, size, held, step = (
        ChangingKeys(**arrays),
        _size(keys),
        ctx.budget.held,
        _ASSIGNED_AT_ONCE,
    )
    runs: Iterable[Tensor]
    if rows is None or isinstance(keys, Ragged):  # Any of a ragged value's entries may have moved.
        runs = (np.arange(start, min(start + step, size)) for start in range(0, size or 1, step))
    else:
        width = prod(keys.shape[1:])
        runs = [(rows[:, None] * width + np.arange(width)).reshape(-1)]
    for places in runs:
        numbers = _numbers(keys)[places]
        if as_floats or _are_bits(keys):
            bits = _as_bits(ctx, numbers, FLOAT64 if as_floats else keys.dtype)[0]
        else:
            bits = _whole(ctx, numbers, slice(0, len(numbers)))
        index.assign(ctx, size, places, bits)
        ctx.budget.release_to(held)


def _whole(ctx: ExecContext, keys: Tensor, piece: slice) -> Tensor:
    bits, is_exact = _as_bits(ctx, whole_numbers(ctx, keys, "keys", piece), INT64)
    if is_exact is not None and not is_exact.all():
        place = locate(keys, piece.start + int(is_exact.argmin()))
        raise invalid_input(f"int64 cannot hold the key {place} <keys>")
    return bits


def _kind(name: str, *, as_floats: bool) -> IndexKind:
    fill, update = partial(_fill, as_floats=as_floats), partial(_update, as_floats=as_floats)
    return IndexKind(name, _size, _layout, fill, update)


_POSITIONS = _kind("positions-1", as_floats=False)
_FLOAT_POSITIONS = _kind("float-positions-1", as_floats=True)
KEY_INDEXES = _POSITIONS, _FLOAT_POSITIONS


def _as_bits(ctx: ExecContext, numbers: Tensor, dtype: DType) -> tuple[Tensor, Tensor | None]:
    """Return the numbers' bits in `dtype`, and which kept their value, if some may not have."""
    if is_float(numbers.dtype):
        numbers = contiguous(ctx, numbers, FLOAT64)
    elif dtype != FLOAT64 and np.can_cast(numbers.dtype, dtype):
        return contiguous(ctx, numbers, dtype).view(INT64), None
    ctx.budget.reserve(_BYTES_TO_CHECK_A_NUMBER * numbers.size)
    with np.errstate(invalid="ignore"):
        converted = np.array(numbers, dtype, order="C")
        if dtype == FLOAT64:
            converted += 0.0  # -0.0 becomes 0.0.
        # A round trip alone would pass a number that wrapped around or saturated.
        is_exact = converted.astype(numbers.dtype) == numbers
        for side, other in ((numbers, dtype), (converted, numbers.dtype)):
            if other.kind in "iu":
                is_exact &= (side >= np.iinfo(other).min) & (side < np.iinfo(other).max + 1)
    return converted.view(INT64), np.asarray(is_exact)
