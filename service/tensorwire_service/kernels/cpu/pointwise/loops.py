"""Makes each operation a loop, for the interpreter to call.

A loop takes the addresses of three operands and of its result, a count of items, and whether to
stream the result, which then starts a cache line. It works on whole vectors, so it may read and
write up to the next multiple of `GRAIN`. It returns whether it refused any of the items.
"""

from functools import partial
from typing import Any

from llvmlite import ir
from numba.core import cgutils

from tensorwire._core.dtypes import BOOL, DType

from ....resources.context import ExecContext
from ..simd.emitting import I64, for_steps, store_or_stream
from ..simd.loops import Group, Loop
from ..simd.memory import Memory, computed_as
from ..simd.vectors import VECTOR_BYTES, first_lanes, unsigned
from .operations import OPERATIONS, Checked, Operation

MOST_OPERANDS = 3
# A vector has at most this many items.
GRAIN = VECTOR_BYTES


def address_of_loop(ctx: ExecContext, operation: str, dtype: DType) -> int:
    return _GROUPS[OPERATIONS[operation].group].addresses(ctx, dtype)[operation]


def _loops_for(group: str, dtype: DType) -> dict[str, Loop]:
    return {
        name: Loop(MOST_OPERANDS + 3, partial(_emit, operation, dtype))
        for name, operation in OPERATIONS.items()
        if operation.group == group and operation.takes(dtype)
    }


# Comparisons give bool, and the ratios and functions of integers are float64.
_GROUPS = {
    name: Group(name, partial(_loops_for, name), warm)
    for name, warm in {
        "basic": ["float32", "int64", "float64", "bool"],
        "casts": ["float32", "int64", "float64", "bool"],
        "functions": ["float32", "float64"],
        "division": ["float32", "int64", "float64"],
        "bitwise": ["int64"],
        "rounding": ["float32", "int64"],
        "times": ["int64"],
        "unsigned": [],
        # These are slow to compile, so they wait for their first use.
        "special": [],
        "trigonometry": [],
    }.items()
}


def _emit(operation: Operation, dtype: DType, context: Any, builder: Any, *arguments: Any) -> Any:
    *sources, target, count, streams = arguments
    dtypes = [dtype] * operation.arity
    if operation.selects:
        dtype = unsigned(dtype.itemsize)
        dtypes = [BOOL, dtype, dtype]
    wanted = dtype if operation.target is None else operation.target
    lanes = VECTOR_BYTES // max(computed_as(each).itemsize for each in (dtype, wanted))
    lanes = min(lanes * (2 if wanted.itemsize < dtype.itemsize else operation.vectors), GRAIN)
    operands = [
        Memory(context, builder, *each, lanes) for each in zip(sources, dtypes, strict=False)
    ]
    has_refused = cgutils.alloca_once_value(builder, cgutils.false_bit)

    def step(start: Any) -> None:
        result = operation.emit(*(each.load(start) for each in operands))
        if isinstance(result, Checked):
            result, is_refused = result
            is_refused &= first_lanes(builder, builder.sub(count, start), lanes)
            builder.store(builder.or_(builder.load(has_refused), is_refused.any()), has_refused)
        is_test = result.dtype == BOOL and operation.target is None
        out = Memory(context, builder, target, BOOL if is_test else wanted, lanes)
        size = min(lanes * out.dtype.itemsize, VECTOR_BYTES)
        is_streamed = builder.trunc(streams, ir.IntType(1))
        store_or_stream(builder, out.encoded(result), out.pointer(start), size, is_streamed)

    for_steps(builder, I64(0), count, lanes, step)
    return builder.zext(builder.load(has_refused), I64)
