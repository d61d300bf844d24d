"""Values as JSON holds them, which is how a plan carries its literals."""

from typing import Any

import numpy as np

from ..dtypes import FLOAT64, NAMES, Tensor, is_float, is_text
from ..numbers import json_number
from ..ragged import Ragged
from ..values import Value, is_untyped


def from_value(value: Value) -> dict[str, Any]:
    if isinstance(value, Ragged):
        return {"values": from_value(value.values), "offsets": value.offsets.tolist()}
    flat = value.reshape(-1)
    data = np.asarray(flat).tolist() if is_text(value.dtype) else plain_numbers(flat)
    # Floats that are all written as strings would be read as text.
    if is_untyped(value) and (is_text(value.dtype) or np.isfinite(flat).any()):
        return {"shape": list(value.shape), "data": data}
    return {"dtype": NAMES[value.dtype], "shape": list(value.shape), "data": data}


def plain_numbers(flat: Tensor) -> list[Any]:
    if not is_float(flat.dtype):
        return list(flat.tolist())
    with np.errstate(invalid="ignore"):
        exact = flat.astype(FLOAT64)
    return list(exact.tolist() if np.isfinite(exact).all() else map(json_number, exact.tolist()))
