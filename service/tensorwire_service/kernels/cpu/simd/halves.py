"""float16 and bfloat16, which Numba cannot load, widened from their bits."""

from typing import Any

import numpy as np

from tensorwire._core.dtypes import BFLOAT16, FLOAT16, DType

from .memory import decoded, stored_as
from .vectors import Vector

# A kernel that computes in floats reads the 16-bit integers as the halves that they stand for.
_HALVES: dict[DType, DType] = {np.dtype(np.uint16): FLOAT16, np.dtype(np.int16): BFLOAT16}


def as_numbers(context: Any, builder: Any, items: Any, source: Any, target: Any) -> Any:
    """Emit a vector of items of the Numba type `source`, in a type at least as wide."""
    numbers, wide = Vector(builder, items, np.dtype(source.name)), np.dtype(target.name)
    if wide.kind == "f" and numbers.dtype in _HALVES:
        half = _HALVES[numbers.dtype]
        numbers = decoded(context, numbers.viewed_as(stored_as(half)), half)
    return numbers.astype(wide).value
