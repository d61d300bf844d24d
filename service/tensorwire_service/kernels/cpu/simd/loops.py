"""Compiles loops that were emitted as LLVM functions, and gives their addresses.

A kernel calls them by those, so it is compiled only once, whatever the operation and the dtype.
Every loop takes int64 arguments and gives an int64.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from llvmlite import ir
from numba import types

from tensorwire._core.dtypes import DTYPES, INT64, NAMES, DType

from ....resources.context import ExecContext
from ..jit import CountsOut, Items, Kernel
from .emitting import I64
from .intrinsics import intrinsic


class Loop(NamedTuple):
    arity: int
    # Takes Numba's context, an LLVM builder and the arguments. Gives the result, if there is one.
    emit: Callable[..., Any]


LoopsFor: TypeAlias = Callable[[DType], Mapping[str, Loop]]


class Group:
    """Loops that are compiled together for a dtype, when the first of them is needed.

    `warm` names the dtypes that float32 and int64 requests need.
    """

    def __init__(self, name: str, loops_for: LoopsFor, warm: Sequence[str] = ()) -> None:
        self.name, self.loops_for, self.warm = name, loops_for, warm
        self._addresses: dict[DType, dict[str, int]] = {}
        GROUPS[name] = self

    def addresses(self, ctx: ExecContext, dtype: DType) -> dict[str, int]:
        if dtype not in self._addresses:
            names = list(self.loops_for(dtype))
            found = np.empty(len(names), INT64)
            _list_addresses(ctx, np.empty(0, _label(self.name, NAMES[dtype])), found)
            self._addresses[dtype] = dict(zip(names, found.tolist(), strict=True))
        return self._addresses[dtype]


GROUPS: dict[str, Group] = {}


def _label(group: str, dtype_name: str) -> DType:
    """Kernels are specialised and cached by dtype, so a dtype's field names say what to build."""
    return np.dtype([(group, np.uint8), (dtype_name, np.uint8)])


def _signature(arity: int) -> Any:
    return ir.FunctionType(I64, [I64] * arity)


@intrinsic
def _define_loops(_: Any, label: Any, addresses: Any) -> Any:
    def emit(context: Any, builder: Any, _types: Any, arguments: Any) -> None:
        group, dtype_name = label.dtype.fields
        first = context.make_array(addresses)(context, builder, arguments[1]).data
        for position, (name, loop) in enumerate(
            GROUPS[group].loops_for(DTYPES[dtype_name]).items()
        ):
            function = ir.Function(builder.module, _signature(loop.arity), f"{name}.{dtype_name}")
            function.linkage = "internal"
            body = ir.IRBuilder(function.append_basic_block())
            body.ret(loop.emit(context, body, *function.args) or I64(0))
            builder.store(builder.ptrtoint(function, I64), builder.gep(first, [I64(position)]))

    return types.void(label, addresses), emit


def _loops_of_a_group(label: Items, addresses: CountsOut) -> None:
    _define_loops(label, addresses)


class _GroupKernel(Kernel):
    def warm_dtypes(self) -> Iterator[tuple[DType, ...]]:
        return ((_label(name, dtype),) for name, each in GROUPS.items() for dtype in each.warm)


_list_addresses = _GroupKernel(_loops_of_a_group, warm=())


@intrinsic
def call_loop(_: Any, _address: Any, arguments: Any) -> Any:
    """`arguments` is a tuple of int64."""

    def emit(_context: Any, builder: Any, _types: Any, given: Any) -> Any:
        function = builder.inttoptr(given[0], _signature(len(arguments)).as_pointer())
        return builder.call(
            function, [builder.extract_value(given[1], i) for i in range(len(arguments))]
        )

    return types.int64(types.int64, types.UniTuple(types.int64, len(arguments))), emit
