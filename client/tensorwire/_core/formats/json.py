"""Values as JSON holds them, which is how a plan carries its literals."""

from typing import Any

import numpy as np

from ..dtypes import FLOAT64, Tensor, is_float, is_text
from ..nulls import Datum
from ..numbers import json_number
from ..rows import is_null_type
from ..times import dtype_name, format_times
from ..values import datum_of, is_untyped, rows_of


def from_value(value: Datum) -> dict[str, Any]:
    rows = rows_of(value)
    if rows.offsets is not None:
        steps = datum_of(rows.reshaped(rows.values.shape))
        return {"values": from_value(steps), "offsets": rows.offsets.tolist()}
    flat, _, nulls, _ = rows.reshaped([-1])
    data = np.asarray(flat).tolist() if is_text(value.dtype) else plain_entries(flat)
    if nulls is not None:
        data = [None if null else each for each, null in zip(data, nulls.tolist(), strict=True)]
    # Floats that are all written as strings would be read as text.
    is_plain = is_untyped(value) and (is_text(value.dtype) or np.isfinite(flat).any())
    if is_plain or is_null_type(value.dtype):
        return {"shape": list(value.shape), "data": data}
    return {"dtype": dtype_name(value.dtype), "shape": list(value.shape), "data": data}


def plain_entries(flat: Tensor) -> list[Any]:
    """Give numbers or times in JSON's types."""
    if flat.dtype.kind in "mM":
        return format_times(flat)
    if not is_float(flat.dtype):
        return list(flat.tolist())
    with np.errstate(invalid="ignore"):
        exact = flat.astype(FLOAT64)
    return list(exact.tolist() if np.isfinite(exact).all() else map(json_number, exact.tolist()))
