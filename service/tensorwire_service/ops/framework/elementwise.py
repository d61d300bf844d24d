"""The rule that elementwise ops share. It gives a formula, which chains of steps can join."""

from collections.abc import Mapping
from functools import partial
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from tensorwire._core.dtypes import BOOL, FLOAT64, DType, Shape, Tensor, is_float, promote
from tensorwire._core.errors import TensorwireError, invalid_input
from tensorwire._core.nulls import Nullable
from tensorwire._core.numbers import Scalar, flat_tensor
from tensorwire._core.values import Value, from_nested

from ...kernels.drivers import NumberPlaceholder, cost_of_an_entry, evaluate
from ...kernels.formula import Formula, PerSequence, one_operation
from ...resources.context import ExecContext
from .broadcast import Alignment, aligned, broadcast_shape
from .inference import Inferred
from .inputs import Operand
from .null_formulas import Evaluator, Masked, evaluate_with_nulls
from .tensor_type import TensorType

# No float dtype overflows up to this number.
_LARGEST_HALF = 65_504


class Elementwise(NamedTuple):
    out: TensorType
    formula: Formula
    # The formula's operands, in its order. Each is an input, or a number that the rule made.
    names: tuple[str, ...]
    alignment: Alignment
    # By name, the operands that were plain numbers, as tensors.
    numbers: dict[str, Tensor]
    # Whether the result is read only as a condition, to which a null is the same as false.
    is_condition: bool = False

    def operand(self, name: str, given: Operand | None) -> Value:
        if given is None:  # The rule made it.
            return self.numbers[name]
        if not isinstance(given, int | float):
            return given
        if name not in self.numbers:
            return from_nested(given)
        # The rule may have seen another number that the same dtypes hold.
        dtype = self.numbers[name].dtype
        return number_as(given, dtype)

    def tensors(self, ctx: ExecContext, *given: Operand) -> list[Tensor]:
        return self.alignment.tensors(ctx, *map(self.operand, self.names, given))

    def for_formula(
        self, ctx: ExecContext, position: int, given: Operand | Nullable | None
    ) -> Tensor | PerSequence | Masked:
        if type(given) is np.ndarray and self.out.ragged is None and given.dtype.kind not in "mM":
            return given
        aligned = partial(self.alignment.for_formula, ctx, position)
        if isinstance(given, Nullable):
            nulls = given.null_entries()
            assert nulls is not None
            return Masked(aligned(given.value), aligned(nulls))
        value = self.operand(self.names[position], given)
        return Masked(aligned(value), None) if value.dtype.kind in "mM" else aligned(value)

    def result(self, ctx: ExecContext, **inputs: Operand | None) -> Value:
        """Raises the interpreter's `Refused` if some entry has none."""
        operands = []
        for position, name in enumerate(self.names):
            operands.append(self.for_formula(ctx, position, inputs.get(name)))
        result: Value = self.result_of(ctx, self.formula, operands)
        return result

    def result_of(
        self, ctx: ExecContext, formula: Formula, operands: list[Any], build: Evaluator = evaluate
    ) -> Any:
        """The formula is this one, or a chain's that ends in it. The result may be `Nullable`."""
        out = self.out
        if Masked in map(type, operands):
            return evaluate_with_nulls(ctx, formula, operands, out, self.is_condition, build)
        return out.holding(build(ctx, formula, operands, out.flat_shape, out.dtype))


def result_dtype(*operands: TensorType | Scalar) -> DType:
    first, last = operands[0], operands[-1]
    if (
        len(operands) <= 2
        and type(first) is TensorType
        and type(last) is TensorType
        and first.dtype == last.dtype
    ):
        return first.dtype  # The usual case, in which promoting is much of a tiny call.
    return promote(each.dtype if isinstance(each, TensorType) else each for each in operands)


def floating(dtype: DType) -> DType:
    return dtype if is_float(dtype) else FLOAT64


def typed(operand: TensorType | Tensor | Scalar, dtype: DType, name: str) -> TensorType | Tensor:
    """A plain number becomes a tensor of this dtype. As in NumPy, a float may overflow."""
    if not isinstance(operand, int | float):
        return operand
    try:
        return _as_tensor(operand, dtype)
    except TensorwireError:
        raise invalid_input(f"{dtype} cannot hold <{name}>") from None


def number_as(number: Scalar | NumberPlaceholder, dtype: DType) -> Tensor:
    """For a number that the dtype is known to hold."""
    if isinstance(number, NumberPlaceholder):
        return number.as_tensor(dtype)
    is_small = -_LARGEST_HALF <= number <= _LARGEST_HALF
    return np.array(number, dtype) if is_small else _as_tensor(number, dtype)


def _as_tensor(number: Scalar, dtype: DType) -> Tensor:
    exact = flat_tensor(
        [bool(number) if dtype == BOOL else number], FLOAT64 if is_float(dtype) else dtype
    )
    with np.errstate(over="ignore"):
        return exact.astype(dtype).reshape(())


def applying(
    operation: str,
    operands: Mapping[str, TensorType | Tensor | Scalar],
    dtype: DType,
    result: DType | None = None,
) -> Inferred[Elementwise]:
    """For one operation on operands that are cast to `dtype`. By default, the result has it too."""
    known = {name: typed(each, dtype, name) for name, each in operands.items()}
    formula = one_operation(operation, tuple(each.dtype for each in known.values()), dtype)
    return evaluating(formula, known, dtype if result is None else result)


def evaluating(
    formula: Formula, operands: Mapping[str, TensorType | Tensor], dtype: DType
) -> Inferred[Elementwise]:
    """For any formula whose result has this dtype. A tensor among the operands is `typed`'s."""
    tensor_types, numbers = {}, {}
    for name, each in operands.items():
        if not isinstance(each, TensorType):
            numbers[name], each = each, TensorType(each.dtype, ())
        tensor_types[name] = each
    names, alignment = tuple(tensor_types), aligned(tensor_types)
    out = TensorType(dtype, _common_shape(names, alignment.shapes), alignment.ragged)
    details = Elementwise(out, formula, names, alignment, numbers)
    return Inferred(out, out.size * cost_of_an_entry(formula), scratch=0, details=details)


def _common_shape(names: tuple[str, ...], shapes: list[Shape]) -> Shape:
    if len(shapes) > 2:  # So that an error names two that clash.
        for i, j in combinations(range(len(shapes)), 2):
            broadcast_shape(shapes[i], shapes[j], (names[i], names[j]))
    shape = shapes[0]
    for name, other in zip(names[1:], shapes[1:], strict=True):
        shape = broadcast_shape(shape, other, (names[0], name))
    return shape
