"""The size of a product's tiles. It follows from the shapes alone, not from the thread count."""

from math import isqrt
from typing import NamedTuple

from tensorwire._core.dtypes import DType, is_float

# A megabyte of float32, which stays in the second-level cache.
TILE_ITEMS = 1 << 18
# BLAS is near its full speed on a square of this side.
TILE_SIDE = 256
# Deeper products get smaller squares, so that there are enough of them for all threads.
_MULTIPLICATIONS_A_SQUARE = 1 << 32
# Where y is multiplied as it lies, its tile need not fit the cache.
_UNCONVERTED_GAIN = 8
# What one call of NumPy may do, which is a few tenths of a second at the worst.
FLOAT_MULTIPLICATIONS = 1 << 30
INTEGER_MULTIPLICATIONS = 1 << 26
_MOST_FLOATS_READ = 1 << 24


class Tile(NamedTuple):
    """(height, depth) of x times (depth, width) of y. A deeper product is a sum of several."""

    height: int
    width: int
    depth: int


def tile_for(rows: int, depth: int, columns: int, dtype: DType, converts_y: bool) -> Tile:
    depth = max(depth, 1)
    side = _within(isqrt(_MULTIPLICATIONS_A_SQUARE // depth), TILE_SIDE)
    # With few rows, or little depth, a tile can be several squares wide.
    items_of_y = TILE_ITEMS if converts_y else TILE_ITEMS * _UNCONVERTED_GAIN
    widest = min(TILE_ITEMS // _within(rows, side), items_of_y // depth)
    width = _within(max(widest - widest % side, side), columns)
    height = _within(max(TILE_ITEMS // max(depth, width), 2 * side), rows)
    if is_float(dtype):
        multiplications, read = FLOAT_MULTIPLICATIONS, _MOST_FLOATS_READ
    else:  # NumPy's own loops do not work in blocks, so their operands should fit the cache.
        multiplications, read = INTEGER_MULTIPLICATIONS, TILE_ITEMS
    deepest = min(multiplications // (height * width), read // max(height, width))
    return Tile(height, width, _within(deepest, depth))


def _within(size: int, most: int) -> int:
    return max(min(size, most), 1)
