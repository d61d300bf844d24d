"""Products of integers and booleans, for which NumPy has no BLAS. Integers wrap around."""

import numpy as np

from tensorwire._core.dtypes import BOOL, FLOAT32, FLOAT64, INT64, Tensor

from ....resources.tuning import TUNING

# Each item of the operands and the result is held as float64 and as int64.
SCRATCH_BYTES = 16
_EXACT_IN_FLOAT64 = 1 << 53
# einsum's loops are vectorised, but slow to enter.
_SHORTEST_RUN = 32


def integer_product(x: Tensor, y: Tensor) -> Tensor:
    """Does np.matmul for tiles of one dtype, by the fastest way that is exact."""
    depth, columns = y.shape[-2:]
    if max(x.size * columns, y.size * x.shape[-2]) < TUNING.min_routed_multiplications:
        product: Tensor = np.matmul(x, y)
        return product
    suits_floats = min(x.shape[-2], columns) >= TUNING.integer_blas_side
    # matmul goes down the columns of y, however they lie; einsum follows the memory.
    run = depth if columns == 1 or y.strides[-2] < y.strides[-1] else columns
    if suits_floats and x.dtype == BOOL:
        product = x.astype(FLOAT32) @ y.astype(FLOAT32) > 0
    elif suits_floats and _magnitude(x) * _magnitude(y) * depth <= _EXACT_IN_FLOAT64:
        product = (x.astype(FLOAT64) @ y.astype(FLOAT64)).astype(INT64).astype(x.dtype, copy=False)
    elif run >= _SHORTEST_RUN and x.dtype != BOOL:  # matmul stops at the first true term.
        product = np.einsum("...ik,...kj->...ij", x, y, order="C")
    else:
        product = np.matmul(x, y)
    return product


def _magnitude(x: Tensor) -> int:
    return max(-int(x.min()), int(x.max()))
