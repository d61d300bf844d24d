"""Arrays of any library, seen as NumPy arrays."""

import sys
from typing import Any

import numpy as np

from .dtypes import BFLOAT16, MAX_RANK, NAMES, Tensor, checked_shape, native
from .errors import invalid_input


def from_array(array: Any) -> Tensor:
    """View the array if it can be; only a foreign byte order is copied."""
    if type(array) is not np.ndarray:
        array = _as_ndarray(array)
    if array.ndim > MAX_RANK:
        checked_shape(array.shape)
    tensor: Tensor = array if array.dtype in NAMES else array.astype(native(array.dtype))
    return tensor


def _as_ndarray(array: Any) -> Tensor:
    if isinstance(array, np.ndarray | np.generic):
        if np.ma.is_masked(array):
            raise invalid_input("masked entries would be lost; use the array's filled()")
        return np.asarray(array)
    try:
        torch = sys.modules.get("torch")
        if torch and isinstance(array, torch.Tensor):
            array = array.detach().resolve_neg()
            if array.dtype == torch.bfloat16:  # NumPy's DLPack import has no bfloat16.
                return np.from_dlpack(array.view(torch.int16)).view(BFLOAT16)
        return np.from_dlpack(array) if hasattr(array, "__dlpack__") else np.asarray(array)
    except (BufferError, RuntimeError, TypeError, ValueError) as cause:
        kind = type(array).__name__
        raise invalid_input(f"this {kind} cannot be read as a tensor on the CPU: {cause}") from None
