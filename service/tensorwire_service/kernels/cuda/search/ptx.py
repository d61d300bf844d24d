"""All the inline PTX, and beside each instruction a plain version for the simulator."""

import threading
from typing import Any

import numpy as np
from llvmlite import ir

from ..runtime import IS_SIMULATED

WARP = 32
# A warp multiplies so many queries at once, and so many codes of each.
TILE, DEPTH = 8, 32
# Cards have int8 tensor cores of this shape from this compute capability on.
LEAST_CAPABILITY = 80

_MMA = (
    "mma.sync.aligned.m16n8k32.row.col.s32.u8.s8.s32 "
    "{$0, $1, $2, $3}, {$4, $5, $6, $7}, {$8, $9}, {$10, $11, $12, $13};"
)
# A thread has this many rows, and a quad of four neighbouring threads has the same ones.
_ROWS, _QUAD = 8, 4
_STUCK_SECONDS = 60


class _SimulatedWarp:
    """Its threads meet and exchange their operands. The simulator runs one block at a time."""

    def __init__(self) -> None:
        self._rows = np.zeros((WARP, _ROWS, 2), np.int32)
        self._queries = np.zeros((WARP, 2), np.int32)
        self._meeting = threading.Barrier(WARP, self._multiply, _STUCK_SECONDS)

    def _multiply(self) -> None:
        rows = self._rows.view(np.uint8).reshape(-1, _QUAD, _ROWS, DEPTH // _QUAD)
        queries = self._queries.view(np.int8).reshape(TILE, _QUAD, DEPTH // _QUAD)
        products = np.einsum("gtrk,qtk->gqr", rows, queries, dtype=np.int32)
        self._products = products.reshape(WARP, 2, _ROWS)

    def add_products(self, lane: int, sums: Any, rows: Any, query: Any) -> Any:
        """Adds the products of DEPTH codes of 64 rows and TILE queries. The whole warp calls it.

        Thread t of quad g gives two words of four codes from each of the quad's eight rows, as
        `rows[word][row]`, and the two matching words of query g. Its `sums[query][row]` are for
        the quad's rows, and the queries 2 t and 2 t + 1.
        """
        self._rows[lane].T[:], self._queries[lane] = rows, query
        self._meeting.wait()
        return tuple(map(tuple, self._products[lane] + np.array(sums, np.int32)))


def _assembly(builder: Any, text: str, registers: str, result: Any, operands: list[Any]) -> Any:
    kind = ir.FunctionType(result, [each.type for each in operands])
    # With a side effect, an instruction is never moved to where only part of a warp runs it.
    return builder.asm(kind, text, registers, operands, side_effect=".sync" in text)


def _emit_products(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    """Each instruction takes two of a thread's rows."""
    _, sums, rows, query = arguments
    words = [builder.extract_value(query, word) for word in range(2)]
    four = ir.LiteralStructType([ir.IntType(32)] * 4)
    for first in range(0, _ROWS, 2):
        pair = first, first + 1
        codes = [builder.extract_value(rows, [word, row]) for word in range(2) for row in pair]
        places = [[which, row] for row in pair for which in range(2)]
        operands = [*codes, *words, *(builder.extract_value(sums, place) for place in places)]
        added = _assembly(builder, _MMA, ",".join(["=r"] * 4 + ["r"] * 10), four, operands)
        for i, place in enumerate(places):
            sums = builder.insert_value(sums, builder.extract_value(added, i), place)
    return sums


def _emit_product(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return _assembly(builder, "mul.rn.f64 $0, $1, $2;", "=d,d,d", ir.DoubleType(), [*arguments])


add_products: Any
# This multiplies two float64, and the compiler never fuses it with an addition.
rounded_product: Any
if IS_SIMULATED:
    add_products, rounded_product = _SimulatedWarp().add_products, np.multiply
else:
    from numba.cuda import extending, types

    _PAIRS = types.UniTuple(types.UniTuple(types.int32, _ROWS), 2)
    _PRODUCTS = _PAIRS(types.int64, _PAIRS, _PAIRS, types.UniTuple(types.int32, 2))
    _PRODUCT = types.float64(types.float64, types.float64)
    add_products = extending.intrinsic(lambda _, lane, sums, rows, q: (_PRODUCTS, _emit_products))
    rounded_product = extending.intrinsic(lambda _, x, y: (_PRODUCT, _emit_product))
