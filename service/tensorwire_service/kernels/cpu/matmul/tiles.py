"""A product's cost, and the size of its tiles, which does not depend on the thread count."""

from math import isqrt
from typing import NamedTuple

from tensorwire._core.dtypes import DType, is_float

from ....resources.tuning import TUNING

# Deeper products get smaller squares, so that there are enough of them for all threads.
_MULTIPLICATIONS_A_SQUARE = 1 << 32
# Where y is multiplied as it lies, its tile need not fit the cache.
_UNCONVERTED_GAIN = 8
_MOST_FLOATS_READ = 1 << 24
_ENOUGH_TILES = 4
_FLOAT_MULTIPLICATIONS_A_BYTE = 4
_INTEGER_MULTIPLICATION_COST = 8


class Tile(NamedTuple):
    """(height, depth) of x times (depth, width) of y. A deeper product is a sum of several."""

    height: int
    width: int
    depth: int


def tile_for(rows: int, depth: int, columns: int, dtype: DType, converts_y: bool) -> Tile:
    depth = max(depth, 1)
    side = _within(isqrt(_MULTIPLICATIONS_A_SQUARE // depth), TUNING.product_tile_side)
    # With few rows, or little depth, a tile can be several squares wide.
    items_of_y = (
        TUNING.product_tile_items if converts_y else TUNING.product_tile_items * _UNCONVERTED_GAIN
    )
    widest = min(TUNING.product_tile_items // _within(rows, side), items_of_y // depth)
    width = _within(max(widest - widest % side, side), columns)
    height = _within(max(TUNING.product_tile_items // max(depth, width), 2 * side), rows)
    # Stripes are equally high, and a small product has several, so that threads can share it.
    wanted = min(_ENOUGH_TILES * width // max(columns, 1), 4 * rows // (3 * side))
    height = _within(-(-rows // max(-(-rows // height), wanted, 1)), height)
    if is_float(dtype):
        multiplications, read = TUNING.float_multiplications, _MOST_FLOATS_READ
    else:  # NumPy's own loops do not work in blocks, so their operands should fit the cache.
        multiplications, read = TUNING.integer_multiplications, TUNING.product_tile_items
    deepest = min(multiplications // (height * width), read // max(height, width))
    return Tile(height, width, _within(deepest, depth))


def cost(rows: int, depth: int, columns: int, dtype: DType) -> int:
    multiplications = rows * depth * columns
    moved = dtype.itemsize * (rows * depth + depth * columns + rows * columns)
    if is_float(dtype):
        return moved + multiplications // _FLOAT_MULTIPLICATIONS_A_BYTE
    return moved + multiplications * _INTEGER_MULTIPLICATION_COST


def _within(size: int, most: int) -> int:
    return max(min(size, most), 1)
