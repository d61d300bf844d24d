"""An op's declared inputs: what each looks like to the rule, and to the op itself."""

from inspect import Parameter
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from tensorwire._core.dtypes import Tensor
from tensorwire._core.errors import invalid_input
from tensorwire._core.nulls import Nullable, plain_value
from tensorwire._core.numbers import Scalar
from tensorwire._core.ragged import Ragged
from tensorwire._core.values import Value, from_nested

from ...resources.context import ExecContext
from .inference import TENSOR_COST
from .operands import as_ragged, as_tensor
from .stored import Sourced, StoredColumn
from .tensor_type import TensorType

Operand: TypeAlias = Value | Scalar

_KINDS: dict[Any, str] = {
    Tensor: "tensor",
    Ragged: "ragged",
    Value: "value",
    Sourced: "value",
    Operand: "operand",
    list[Tensor]: "tensors",
    list[Value]: "values",
}
_KIND_OF_EACH = {"tensors": "tensor", "values": "value"}


class InputSlot(NamedTuple):
    """An input of an op or a plan, before it has a value."""

    name: str
    kind: str
    required: bool = True
    is_sourced: bool = False

    @classmethod
    def of(cls, parameter: Parameter) -> "InputSlot":
        annotation = next(each for each in _KINDS if parameter.annotation in (each, each | None))
        required = parameter.default is parameter.empty
        return cls(parameter.name, _KINDS[annotation], required, annotation is Sourced)

    @property
    def variadic(self) -> bool:
        return self.kind in _KIND_OF_EACH

    def for_rule(self, given: Any, ctx: ExecContext, is_stored: bool = False) -> Any:
        """Converts a value or its `TensorType` for the rule. Refuses one of another kind."""
        name, kind = self.name, self.kind
        if kind in _KIND_OF_EACH:
            if not given:
                raise invalid_input(f"{name} needs at least one tensor")
            ctx.time_slice.spend(len(given) * TENSOR_COST)
            slots = (InputSlot(f"{name}[{i}]", _KIND_OF_EACH[kind]) for i in range(len(given)))
            return [slot.for_rule(x, ctx) for slot, x in zip(slots, given, strict=True)]
        if isinstance(given, int | float):
            if kind == "operand":
                return given
            given = from_nested(given)
        if not isinstance(given, TensorType):
            given = TensorType.of(plain_value(given), ctx, is_stored)
        if kind == "ragged":
            return given.as_ragged(name)
        return given.as_tensor(name) if kind == "tensor" else given

    def converts(self, given: Any) -> bool:
        """Whether `for_op` may change this value, or a value of this `TensorType`."""
        is_dense = type(given) is np.ndarray or (type(given) is TensorType and not given.ragged)
        is_as_declared = self.kind == "operand" or (is_dense and self.kind != "ragged")
        is_as_declared |= type(given) is Ragged and self.kind in ("value", "ragged")
        return self.is_sourced or not is_as_declared

    def for_op(self, given: Any, ctx: ExecContext, column: StoredColumn | None = None) -> Any:
        """Converts a value that has passed `for_rule` for the op's function."""
        kind = self.kind
        if kind in _KIND_OF_EACH:
            each = InputSlot(self.name, _KIND_OF_EACH[kind])
            return [each.for_op(x, ctx) for x in given]
        if kind != "operand" and isinstance(given, int | float):
            given = from_nested(given)
        if self.is_sourced:
            return Sourced(given, column)
        if kind == "ragged":
            return as_ragged(ctx, given)
        return _as_tensor(given) if kind == "tensor" else given


def _as_tensor(given: Any) -> Any:
    if type(given) is not Nullable:
        return as_tensor(given)
    tensor = as_tensor(given.value)
    return Nullable(tensor, np.asarray(given.nulls).reshape(tensor.shape))
