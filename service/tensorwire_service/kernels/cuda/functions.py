"""exp, log and their kin. The device runs the code that the CPU does, so the bits are the same."""

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir

from tensorwire._core.dtypes import FLOAT32, FLOAT64

from ...resources.context import ExecContext
from ...resources.limits import Limits
from ...resources.pool import Pool
from ..cpu import backend as on_cpu
from ..cpu.pointwise.operations import OPERATIONS
from ..cpu.pointwise.trigonometry import OF_MODERATE_ANGLES
from ..cpu.simd.emitting import I32, call_llvm
from ..cpu.simd.vectors import Other, Vector
from ..formula import one_operation
from .runtime import IS_SIMULATED


class _OneLane(Vector):
    """NVVM has no intrinsics for vectors, so this calls the device's library instead."""

    def call(self, name: str, *others: Other) -> Vector:
        suffix = "f" * (self.dtype == FLOAT32)
        return self._from_library(("fma" if name == "fmuladd" else name) + suffix, *others)

    def __mul__(self, other: Other) -> Vector:
        """The compiler would fuse a plain product with the sum that follows it."""
        return self._from_library("fmul_rn" if self.dtype == FLOAT32 else "dmul_rn", other)

    def __neg__(self) -> Vector:
        return self.like(-0.0) - self

    def _from_library(self, name: str, *others: Other) -> Vector:
        items = (self.like(each).item() for each in (self, *others))
        item = call_llvm(self.builder, f"__nv_{name}", self.value.type.element, *items)
        return self.holding(self.builder.insert_element(self.value, item, I32(0)))


def shared_function(name: str) -> Callable[[float, float, bool], float]:
    """Makes `function(x, y, is_single)`, which takes and gives float64s and may ignore y."""
    arity = OPERATIONS[name].arity
    if IS_SIMULATED:
        ctx = ExecContext(Pool(1), Limits(compute_timeout=np.inf))

        def simulated(x: float, y: float, is_single: bool) -> Any:
            dtype = FLOAT32 if is_single else FLOAT64
            formula = one_operation(name, (dtype,) * arity, dtype)
            operands = [np.array([each], dtype) for each in (x, y)[:arity]]
            return on_cpu.evaluate(ctx.for_tile(), formula, operands, (1,), dtype)[0]

        return simulated

    from numba.cuda import extending, types

    emit: Any = OF_MODERATE_ANGLES.get(name, OPERATIONS[name].emit)

    def computed(builder: Any, numbers: Any, dtype: Any) -> Any:
        lane = ir.VectorType(ir.DoubleType(), 1)(None)
        wide = (
            _OneLane(builder, builder.insert_element(lane, x, I32(0)), FLOAT64) for x in numbers
        )
        return emit(*(each.astype(dtype) for each in wide)).astype(FLOAT64).item()

    def generate(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        results = []
        with builder.if_else(arguments[2]) as branches:
            for branch, dtype in zip(branches, (FLOAT32, FLOAT64), strict=True):
                with branch:
                    results.append((computed(builder, arguments[:arity], dtype), builder.block))
        result = builder.phi(ir.DoubleType())
        for each in results:
            result.add_incoming(*each)
        return result

    signature = types.float64(types.float64, types.float64, types.boolean)
    function: Any = extending.intrinsic(lambda _context, x, y, is_single: (signature, generate))
    return function  # type: ignore[no-any-return]
