"""Short words for what the emitters of the inner loops do again and again."""

from typing import Any

from numba.core import cgutils

from ..simd.emitting import I64, call_llvm
from .addresses import emit_prefetch


def moved(builder: Any, base: Any, *terms: tuple[Any, int]) -> Any:
    """A byte pointer, moved on by each number times its factor."""
    for number, factor in terms:
        base = builder.gep(base, [builder.mul(number, I64(factor))])
    return base


def load_at(builder: Any, pointer: Any, kind: Any) -> Any:
    return builder.load(builder.bitcast(pointer, kind.as_pointer()), align=1)


def store_at(builder: Any, value: Any, pointer: Any) -> None:
    builder.store(value, builder.bitcast(pointer, value.type.as_pointer()), align=1)


def variable(builder: Any, value: Any) -> Any:
    builder.store(value, slot := cgutils.alloca_once(builder, value.type))
    return slot


def fetch_ahead(builder: Any, cursor: Any, stride: Any, times: int) -> None:
    ahead = builder.load(cursor)
    for _ in range(times):
        emit_prefetch(builder, ahead)
        ahead = builder.gep(ahead, [stride])
    builder.store(ahead, cursor)


def add_product(builder: Any, sums: Any, rows: Any, query: Any) -> Any:
    return call_llvm(builder, f"llvm.fmuladd.v{sums.type.count}f32", sums.type, rows, query, sums)
