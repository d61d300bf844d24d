"""A vector of numbers in LLVM's terms, so that code which emits a loop reads as arithmetic.

Operators take two vectors of one dtype, or a vector and a Python number. As in NumPy, integers
wrap around, and only `!=` holds for a NaN. LLVM splits a vector to suit any CPU's registers.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from llvmlite import ir
from numba.core import cgutils

from tensorwire._core.dtypes import BOOL, DType

from .emitting import I32, I64, call_llvm, spread

Other: TypeAlias = "Vector | float"

# No CPU has wider registers than this.
VECTOR_BYTES = 64
_FLOATS = {2: ir.HalfType(), 4: ir.FloatType(), 8: ir.DoubleType()}


def features_of(context: Any) -> str:
    """Gives the features of the CPU that Numba compiles for, as in "+avx2,-avx512f"."""
    return str(context.codegen().magic_tuple()[2])


def has_feature(context: Any, name: str) -> bool:
    return f"+{name}" in features_of(context).split(",")


def register_bytes(context: Any) -> int:
    """Gives the real width, for a loop whose vectors would not stay in registers if wider."""
    return VECTOR_BYTES if has_feature(context, "avx512f") else VECTOR_BYTES // 2


def item_type(dtype: DType) -> Any:
    if dtype.kind == "f":
        return _FLOATS[dtype.itemsize]
    return ir.IntType(1 if dtype == BOOL else 8 * dtype.itemsize)


def signed(itemsize: int) -> DType:
    return np.dtype(f"i{itemsize}")


def unsigned(itemsize: int) -> DType:
    return np.dtype(f"u{itemsize}")


def _arithmetic(on_floats: str, on_integers: str) -> Callable[["Vector", Other], "Vector"]:
    def operate(x: "Vector", y: Other) -> "Vector":
        emit = getattr(x.builder, on_floats if x.is_float else on_integers)
        return x.holding(emit(x.value, x.like(y).value))

    return operate


def _comparison(symbol: str) -> Callable[["Vector", Other], "Vector"]:
    def compare(x: "Vector", y: Other) -> "Vector":
        builder = x.builder
        if x.is_float:
            emit = builder.fcmp_unordered if symbol == "!=" else builder.fcmp_ordered
        else:
            emit = builder.icmp_signed if x.is_signed else builder.icmp_unsigned
        return x.holding(emit(symbol, x.value, x.like(y).value), BOOL)

    return compare


@dataclass(frozen=True, eq=False)
class Vector:
    builder: Any
    value: Any
    dtype: DType

    __add__ = __radd__ = _arithmetic("fadd", "add")
    __mul__ = __rmul__ = _arithmetic("fmul", "mul")
    __sub__ = _arithmetic("fsub", "sub")
    __truediv__ = _arithmetic("fdiv", "")
    __and__, __or__, __xor__ = (
        _arithmetic("", "and_"),
        _arithmetic("", "or_"),
        _arithmetic("", "xor"),
    )
    __lshift__ = _arithmetic("", "shl")
    __lt__, __le__, __gt__, __ge__ = map(_comparison, ("<", "<=", ">", ">="))
    equals, differs_from = _comparison("=="), _comparison("!=")

    def __rshift__(self, bits: int) -> "Vector":
        emit = self.builder.ashr if self.is_signed else self.builder.lshr
        return self.holding(emit(self.value, self.like(bits).value))

    def __neg__(self) -> "Vector":
        return self.holding(self.builder.fneg(self.value)) if self.is_float else self.like(0) - self

    def __invert__(self) -> "Vector":
        return self ^ (True if self.dtype == BOOL else -1)

    def __abs__(self) -> "Vector":
        if self.is_float:
            return self.call("fabs")
        return where(self < 0, -self, self) if self.is_signed else self

    def __bool__(self) -> bool:
        raise TypeError("a vector has no value until its loop runs; use where")

    @property
    def is_float(self) -> bool:
        return self.dtype.kind == "f"

    @property
    def is_signed(self) -> bool:
        return self.dtype.kind == "i"

    @property
    def is_nan(self) -> "Vector":
        return self.differs_from(self)

    @property
    def lanes(self) -> int:
        count: int = self.value.type.count
        return count

    @property
    def bits(self) -> "Vector":
        """Views the vector as signed integers."""
        return self.viewed_as(signed(self.dtype.itemsize))

    def holding(self, value: Any, dtype: DType | None = None) -> "Vector":
        return type(self)(self.builder, value, self.dtype if dtype is None else dtype)

    def like(self, other: Other) -> "Vector":
        """Puts a number in each lane, in this dtype. A vector is passed on."""
        if isinstance(other, Vector):
            return other
        number = float(self.dtype.type(other)) if self.is_float else int(other)
        return self.holding(self.value.type([number] * self.lanes))

    def filled(self, item: Any) -> "Vector":
        """Puts an LLVM scalar of this dtype in every lane."""
        return self.holding(spread(self.builder, item, self.value.type))

    def item(self, lane: int = 0) -> Any:
        return self.builder.extract_element(self.value, I32(lane))

    def shuffled(self, other: "Vector", picks: Sequence[int]) -> "Vector":
        """Picks lanes by number. Those of `other` follow this vector's."""
        numbers = ir.VectorType(I32, len(picks))(list(picks))
        return self.holding(self.builder.shuffle_vector(self.value, other.value, numbers))

    def viewed_as(self, dtype: DType) -> "Vector":
        kind = ir.VectorType(item_type(dtype), self.lanes)
        return self.holding(self.builder.bitcast(self.value, kind), dtype)

    def astype(self, dtype: DType) -> "Vector":
        """Casts as C does. A float that the integer dtype cannot hold gives an undefined value."""
        if dtype == self.dtype:
            return self
        if dtype == BOOL:
            return self.differs_from(0)
        widens = dtype.itemsize > self.dtype.itemsize or self.dtype == BOOL
        if self.is_float and dtype.kind == "f":
            name = "fpext" if widens else "fptrunc"
        elif self.is_float:
            name = "fptosi" if dtype.kind == "i" else "fptoui"
        elif dtype.kind == "f":
            name = "sitofp" if self.is_signed else "uitofp"
        else:
            name = ("sext" if self.is_signed else "zext") if widens else "trunc"
        kind = ir.VectorType(item_type(dtype), self.lanes)
        return self.holding(getattr(self.builder, name)(self.value, kind), dtype)

    def call(self, name: str, *others: Other) -> "Vector":
        """Calls one of LLVM's intrinsics that take and give vectors of one type."""
        kind, arguments = self.value.type, (self.like(each).value for each in others)
        full_name = f"llvm.{name}.v{self.lanes}{kind.element.intrinsic_name}"
        return self.holding(call_llvm(self.builder, full_name, kind, self.value, *arguments))

    def times_plus(self, factor: Other, term: Other) -> "Vector":
        """The result is rounded once where the CPU can do that, and otherwise twice."""
        return self.call("fmuladd", factor, term)

    def folded(self, combine: Callable[["Vector", "Vector"], "Vector"], lanes: int = 1) -> "Vector":
        """Combines halves until `lanes` are left."""
        if (half := self.lanes // 2) < lanes:
            return self
        low, high = (self.shuffled(self, range(at, at + half)) for at in (0, half))
        return combine(low, high).folded(combine, lanes)

    def mask(self) -> Any:
        """Gives booleans as the bits of an LLVM int64."""
        return self.builder.zext(self.builder.bitcast(self.value, ir.IntType(self.lanes)), I64)

    def any(self) -> Any:
        """Tells whether any boolean is true, as an LLVM scalar."""
        mask = self.builder.bitcast(self.value, ir.IntType(self.lanes))
        return self.builder.icmp_unsigned("!=", mask, mask.type(0))


class Variable:
    """A vector that a branch or a loop may change."""

    def __init__(self, first: Vector) -> None:
        self._first = first
        self._cell = cgutils.alloca_once_value(first.builder, first.value)

    def get(self) -> Vector:
        return self._first.holding(self._first.builder.load(self._cell))

    def set(self, new: Vector) -> None:
        new.builder.store(new.value, self._cell)


def zeros(builder: Any, dtype: DType, lanes: int) -> Vector:
    return Vector(builder, ir.VectorType(item_type(dtype), lanes)(None), dtype)


def where(condition: Vector, x: Other, y: Other) -> Vector:
    model = x if isinstance(x, Vector) else y
    assert isinstance(model, Vector)
    chosen = model.builder.select(condition.value, model.like(x).value, model.like(y).value)
    return model.holding(chosen)


def first_lanes(builder: Any, count: Any, lanes: int) -> Vector:
    """Gives true in the first `count` lanes. The count is an LLVM int64 that fits an int32."""
    kind = ir.VectorType(I32, lanes)
    positions = Vector(builder, kind(list(range(lanes))), signed(4))
    return positions < positions.filled(builder.trunc(count, I32))


def polynomial(x: Vector, coefficients: list[float]) -> Vector:
    """The coefficients start with the constant."""
    total = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = total.times_plus(x, coefficient)
    return total
