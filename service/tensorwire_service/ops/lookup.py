from typing import Literal

import numpy as np

from tensorwire._core.dtypes import INT64, DType, Shape, Tensor
from tensorwire._core.errors import invalid_input
from tensorwire._core.ragged import Ragged, offsets_of
from tensorwire._core.values import Value

from ..kernels.drivers import ABSENT, KeyIndex, contiguous, copy_into
from ..resources.work import Work
from ._declaration import Example, op
from ._forecast import Forecast
from ._indices import locate, whole_numbers
from ._operands import as_ragged, entries, map_entries
from ._specs import Spec, check_integers
from ._stored import Index, IndexKind, Sourced

# Hashing one key, and reading a slot that is not in the cache.
_PROBE_COST = 128
# Converting so many takes a few megabytes, however long the column is.
KEYS_CONVERTED_AT_ONCE = 1 << 18
# Two comparisons, and the mask that joins them.
_MASKS_OF_A_RANGE_CHECK = 3


def _rule(keys: Spec, ids: Spec, *, missing: str) -> Forecast[None]:
    if keys.ndim != 1:
        raise invalid_input("<keys> must have rank 1")
    if missing == "drop" and ids.ndim not in (1, 2):
        raise invalid_input("<ids> must have rank 1 or 2 to drop missing ids")
    check_integers(keys, "keys")
    check_integers(ids, "ids")
    if missing == "raise":
        out = ids.with_dtype(INT64)
    elif ids.ndim == 1:
        out = Spec(INT64, ids.flat_shape, is_bound=True)
    else:
        out = Spec.sequences(INT64, ids.batch, ids.size)
    probes = ids.size + (0 if keys.is_stored else keys.size)
    return Forecast(out, cost=_PROBE_COST * probes, scratch=0)


@op(
    Example({"keys": [700, 30, 5], "ids": [[5, 700], [8]]}, {"missing": "drop"}),
    _rule,
    integer_inputs=("keys", "ids"),
    ragged_from_dense=True,
)
def lookup(
    work: Work, keys: Sourced, ids: Value, *, missing: Literal["raise", "drop"] = "raise"
) -> Value:
    """The position of each id among `keys`, as int64; the first, if a key is repeated.

    A table's column is indexed once for each version of the table.

    Args:
        keys: Integers, of rank 1.
        ids: Integers, in any shape or ragged.
        missing: `raise` refuses an unknown id. `drop` leaves it out: rank-1 ids then give
            rank 1, and a batch of rank 2 gives a ragged result.
    """
    unsigned = keys.value.dtype == np.uint64
    arrays = keys.index(work, _POSITIONS)
    index = _key_index(keys.value, arrays)
    numbers = whole_numbers(work, ids, "ids")
    bits, fits = _as_bits(work, numbers, unsigned)
    found = index.find(work, bits)
    if fits is not None:
        found[~fits] = ABSENT
    work.budget.reserve(found.size)
    is_known = found != ABSENT
    if missing == "drop":
        return _without_missing(work, ids, found, is_known)
    if not is_known.all():
        at = int(is_known.argmin())
        raise invalid_input(
            f"id {int(numbers.flat[at])} {locate(ids, at)} <ids> is not among <keys>; "
            "missing=drop leaves such ids out"
        )
    return map_entries(ids, lambda _: found)


def _are_bits(keys: Value) -> bool:
    """Whether the index can use the keys where they lie."""
    flags = entries(keys).flags
    return keys.dtype in (np.int64, np.uint64) and flags.c_contiguous and flags.aligned


def _key_index(keys: Value, arrays: Index) -> KeyIndex:
    bits = entries(keys).view(INT64) if _are_bits(keys) else arrays["bits"]
    return KeyIndex(bits, arrays["slots"], arrays["seed"])


def _layout(keys: Value) -> dict[str, tuple[Shape, DType]]:
    sizes = {"slots": KeyIndex.slots_for(len(keys)), "seed": 1}
    sizes |= {} if _are_bits(keys) else {"bits": len(keys)}
    return {name: ((size,), INT64) for name, size in sizes.items()}


def _fill(work: Work, keys: Value, arrays: Index) -> None:
    if not _are_bits(keys):
        held = work.budget.held
        for start in range(0, len(keys), KEYS_CONVERTED_AT_ONCE):
            work.deadline.check()
            _convert(work, keys, slice(start, start + KEYS_CONVERTED_AT_ONCE), arrays["bits"])
            work.budget.release_to(held)
    _key_index(keys, arrays).fill(work)


def _convert(work: Work, keys: Value, piece: slice, out: Tensor) -> None:
    numbers = whole_numbers(work, keys, "keys", piece)
    bits, fits = _as_bits(work, numbers, keys.dtype == np.uint64)
    if fits is not None and not fits.all():
        place = locate(keys, piece.start + int(fits.argmin()))
        raise invalid_input(f"int64 cannot hold the key {place} <keys>")
    copy_into(work, out[piece], bits)


_POSITIONS = IndexKind("positions-1", _layout, _fill)


def _as_bits(work: Work, numbers: Tensor, unsigned: bool) -> tuple[Tensor, Tensor | None]:
    """The numbers as the bits of int64 or uint64, and which of them fit, if some may not."""
    dtype = np.dtype(np.uint64) if unsigned else INT64
    bits = contiguous(work, numbers, dtype).view(INT64)
    if numbers.dtype.kind != "f" and np.can_cast(numbers.dtype, dtype):
        return bits, None
    work.budget.reserve(_MASKS_OF_A_RANGE_CHECK * numbers.size)
    limits = np.iinfo(dtype)
    return bits, np.asarray((numbers >= limits.min) & (numbers < limits.max + 1))


def _without_missing(work: Work, ids: Value, found: Tensor, is_known: Tensor) -> Value:
    work.budget.reserve(2 * found.nbytes)  # Those that are kept, and a running count of them.
    if ids.ndim == 1:
        return found[is_known]
    offsets = offsets_of(is_known.ravel())[as_ragged(work, ids).offsets]
    return Ragged._trusted(found[is_known], offsets)
