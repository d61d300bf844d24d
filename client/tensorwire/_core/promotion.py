"""Gives values of several dtypes one that holds them all, with nothing changed."""

from collections.abc import Iterable, Sequence

import numpy as np

from .dtypes import MAX_EXACT_FLOAT, STRING, DType, is_float, is_text, promote
from .errors import about, invalid_input, unusable
from .rows import NULL_TYPE, Rows, all_null, is_null_type, joined, no_rows
from .times import (
    NANOSECONDS,
    cast_times,
    dtype_name,
    kind_of_time,
    time_dtype,
    unit_of,
    zone_of,
)


def common_dtype(dtypes: Iterable[DType]) -> DType:
    """Give NumPy's for numbers. Times get the shortest unit, and UTC if their zones differ."""
    typed = [dtype for dtype in dtypes if not is_null_type(dtype)]
    if len(kinds := set(map(_kind_of, typed))) > 1:
        raise unusable(f"{' and '.join(sorted(kinds))} are mixed; convert them to one dtype first")
    if not typed or is_text(typed[0]):
        return STRING if typed else NULL_TYPE
    if typed[0].kind not in "mM":
        return promote(typed)
    zones, unit = set(map(zone_of, typed)), min(map(unit_of, typed), key=NANOSECONDS.__getitem__)
    return time_dtype(typed[0].kind, unit, zones.pop() if len(zones) == 1 else "UTC")


def _kind_of(dtype: DType) -> str:
    return kind_of_time(dtype) if dtype.kind in "mM" else "text" if is_text(dtype) else "numbers"


def promoted(rows: Rows, dtype: DType) -> Rows:
    """Convert the entries to a common dtype, or refuse one that would change."""
    given = rows.values
    if is_null_type(given.dtype) or not given.size:
        entries = all_null(given.size, no_rows(dtype)).reshaped(given.shape)
        return rows._replace(values=entries.values, nulls=entries.nulls)
    if dtype.kind in "mM":
        return rows._replace(values=cast_times(given, dtype))
    if is_text(dtype) or given.dtype == dtype:
        return rows
    # Promotion keeps every narrower integer.
    if is_float(dtype) and given.dtype.kind in "iu" and given.itemsize == 8:
        large = given[(given > MAX_EXACT_FLOAT) | (given < -MAX_EXACT_FLOAT)].tolist()
        if changed := next((each for each in large if float(each) != each), None):
            raise invalid_input(f"{dtype} would change {changed}; convert them to one dtype first")
    elif dtype.kind == "u" and given.min() < 0:
        raise invalid_input(f"{dtype} cannot hold {given.min()}; convert them to one dtype first")
    values = given.astype(dtype)
    if rows.nulls is not None and is_float(dtype):
        values[rows.nulls] = np.nan
    return rows._replace(values=values)


def joined_exactly(pieces: Sequence[Rows]) -> Rows:
    """Join runs of rows in their common dtype."""
    dtypes = {(each.values.dtype, str(each.values.dtype.metadata or "")): 0 for each in pieces}
    if len(dtypes) == 1:
        return joined(pieces)
    common = common_dtype(dtype for dtype, _ in dtypes)
    with about(" and ".join(sorted({dtype_name(dtype) for dtype, _ in dtypes})) + " together"):
        return joined([promoted(piece, common) for piece in pieces])
