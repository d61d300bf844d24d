"""Calls of ops: their arguments, as the SDK's methods take them, and their outputs."""

import inspect
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from operator import attrgetter
from typing import Any

from tensorwire._core.arguments import several
from tensorwire._core.errors import invalid_plan, label, listed, suggestion
from tensorwire._generated.pipeline_ops import Ops

from ...ops.catalog import OPS
from ...ops.framework.declaration import Op

# What to write for a function or method of Python or NumPy that no op is named after.
_IN_PLACE_OF = {
    "concatenate": "concat(a, b)",
    "dot": "a @ b",
    "flatten": "reshape(x, [-1])",
    "ravel": "reshape(x, [-1])",
    "len": "x.shape[0]",
    "median": "quantile(x, q=0.5)",
    "norm": "sqrt(sum(x * x, axis=-1))",
    "float": 'astype(x, "float64"), or float("inf") or float("nan")',
    "int": 'astype(x, "int64")',
}


@dataclass(frozen=True, eq=False)
class Outputs:
    """All that a step gives. `names` is None for out0, out1 and so on."""

    step: Any
    names: tuple[str, ...] | None = ("out",)

    @classmethod
    def of(cls, step: Any, op: Op, attributes: Mapping[str, Any]) -> "Outputs":
        defaults = {name: each.default for name, each in op.attributes.parameters.items()}
        words = {name: given for name, given in attributes.items() if isinstance(given, str | bool)}
        return cls(step, op.outputs(defaults | words))

    @property
    def is_single(self) -> bool:
        return len(self.names or ()) == 1

    @property
    def choices(self) -> str:
        return listed(self.names) if self.names else "out0, out1, ..."

    def has(self, name: str) -> bool:
        if self.names is None:
            return re.fullmatch("out(0|[1-9][0-9]*)", name) is not None
        return name in self.names or (name == "out" and self.is_single)

    def named(self, name: str) -> Any:
        if not self.has(name):
            hint = suggestion(name, self.names or ())
            raise invalid_plan(
                f"there is no output {label(name)}{hint}; use one of: {self.choices}"
            )
        return self.step if self.is_single else self.step._part(name)

    def at(self, position: object) -> Any:
        """As the SDK's tuple of outputs is indexed."""
        if type(position) is int and self.names is None and position >= 0:
            return self.named(f"out{position}")
        if type(position) is int and self.names and -len(self.names) <= position < len(self.names):
            return self.named(self.names[position])
        raise invalid_plan(f"it has several outputs; choose one of: {self.choices}")

    def only(self) -> Any:
        return self.step if self.is_single else self.at(None)


def op_called(name: str, is_method: bool) -> Op:
    """`name` has the dots that were written, as in `mxnet.topk` or `np.mean`."""
    if name in OPS:
        return OPS[name]
    last = name.rpartition(".")[2]
    way_out = _IN_PLACE_OF.get(last) or (last in OPS and _usage(OPS[last]))
    hint = f"; write {way_out}" if way_out else suggestion(name, OPS) or suggestion(last, OPS)
    if is_method:
        raise invalid_plan(f"only ops can be called, and no method or function of NumPy{hint}")
    raise invalid_plan(f"there is no op {label(name)}{hint}")


def bind_arguments(
    op: Op, arguments: Sequence[Any], keywords: Mapping[str, Any]
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The call's inputs and attributes."""
    signature = _signature(op.name)
    if unknown := [name for name in keywords if name not in signature.parameters]:
        hint = suggestion(unknown[0], signature.parameters)
        raise invalid_plan(f"there is no argument {label(unknown[0])}{hint}; write {_usage(op)}")
    try:
        given = signature.bind(*arguments, **keywords).arguments
    except TypeError as failure:
        raise invalid_plan(f"{failure}; write {_usage(op)}") from None
    more = given.pop("more", ())
    for name, slot in op.inputs.items():
        if slot.variadic:
            given[name] = several(given[name], more)
    attributes = {name: given.pop(name) for name in list(given) if name in op.attributes}
    return given, attributes


@cache
def _signature(name: str) -> inspect.Signature:
    return inspect.signature(attrgetter(name)(Ops()))


def _usage(op: Op) -> str:
    signature = _signature(op.name)
    parameters = [each.replace(annotation=each.empty) for each in signature.parameters.values()]
    return f"{op.name}{inspect.Signature(parameters)}"
