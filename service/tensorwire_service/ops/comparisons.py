"""The six comparisons, the logical ops and the tests of a float, which all give booleans."""

from functools import partial

import numpy as np

from tensorwire._core.dtypes import BOOL, INT64, is_float
from tensorwire._core.numbers import Scalar

from ..kernels.formula import COMPARISONS, FormulaBuilder, operand
from .framework.declaring_elementwise import binary, unary
from .framework.elementwise import Elementwise, applying, evaluating, result_dtype
from .framework.inference import Inferred
from .framework.purposes import Purpose
from .framework.tensor_type import TensorType
from .framework.text import compared

PURPOSE = Purpose.LOGIC

_SYMBOLS = dict(zip(COMPARISONS, ("==", "!=", "<", "<=", ">", ">="), strict=True))
_HOW_THEY_COMPARE = (
    "Integers compare exactly, whatever their dtypes. A plain number that meets a float first\n"
    "takes its dtype. As in NumPy, an int64 tensor that meets a float is rounded to float64.\n"
    "With a NaN, only `not_equal` is true."
)


def _comparison_rule(
    name: str, x: TensorType | Scalar, y: TensorType | Scalar
) -> Inferred[Elementwise]:
    dtype, operands = result_dtype(x, y), {"x": x, "y": y}
    if not isinstance(x, TensorType) and not isinstance(y, TensorType):
        return applying("equal", {"holds": COMPARISONS[name](x, y), "true": True}, BOOL)
    if isinstance(x, TensorType) and isinstance(y, TensorType):
        if is_float(dtype) and {x.dtype.kind, y.dtype.kind} == {"i", "u"}:
            return _signed_against_uint64(name, x, y)
    elif dtype.kind in "iu":
        limits = np.iinfo(dtype)
        tensor, number = ("x", "y") if isinstance(x, TensorType) else ("y", "x")
        if not limits.min <= (given := _number(operands[number])) <= limits.max:
            # Then every entry has the answer that 0 has, and so does one of these comparisons.
            holds = COMPARISONS[name](*((0, given) if tensor == "x" else (given, 0)))
            operands = {tensor: operands[tensor], "most": limits.max}
            name = "less_equal" if holds else "greater"
    return applying(name, operands, dtype, BOOL)


def _number(operand: TensorType | Scalar) -> Scalar:
    assert not isinstance(operand, TensorType)
    return operand


def _signed_against_uint64(name: str, x: TensorType, y: TensorType) -> Inferred[Elementwise]:
    builder, signed = FormulaBuilder(), int(y.dtype.kind == "i")
    if signed:  # The operation takes the signed one first.
        name = name.replace(*(("less", "greater") if "less" in name else ("greater", "less")))
    wide = builder.cast(operand(signed), (x, y)[signed].dtype, INT64)
    builder.apply(f"{name}_unsigned", INT64, wide, operand(1 - signed))
    return evaluating(builder.formula, {"x": x, "y": y}, BOOL)


def as_truth(operand: TensorType | Scalar) -> TensorType | bool:
    return operand if isinstance(operand, TensorType) else bool(operand)


def _logical_rule(
    name: str, x: TensorType | Scalar, y: TensorType | Scalar
) -> Inferred[Elementwise]:
    return applying(name, {"x": as_truth(x), "y": as_truth(y)}, BOOL)


def _not_rule(x: TensorType | Scalar) -> Inferred[Elementwise]:
    return applying("logical_not", {"x": as_truth(x)}, BOOL)


def _test_rule(name: str, x: TensorType | Scalar) -> Inferred[Elementwise]:
    return applying(name, {"x": x}, result_dtype(x), BOOL)


for _name, _symbol in _SYMBOLS.items():
    binary(
        _name,
        partial(_comparison_rule, _name),
        ([[1, 2], [3]], 2),
        f"`x {_symbol} y`, entry by entry, as booleans.\n\n{_HOW_THEY_COMPARE}",
        text=compared("x", "y") if _symbol in ("==", "!=") else None,
    )
for _name, _which in (("logical_and", "both are"), ("logical_or", "either is")):
    binary(
        _name,
        partial(_logical_rule, _name),
        ([True, True, False], [True, False, False]),
        f"Where {_which} true. Anything but zero is true.",
        boolean_inputs=("x", "y"),
    )
unary("logical_not", _not_rule, [True, False], "Where `x` is false or zero.", boolean_inputs=("x",))
for _name, _example, _doc in (
    ("isnan", [1.0, "NaN"], "Where `x` is NaN. No integer is."),
    ("isinf", [1.0, "NaN", "-Infinity"], "Where `x` is infinite. No integer is."),
    ("isfinite", [1.0, "NaN", "-Infinity"], "Where `x` is neither infinite nor NaN."),
):
    unary(_name, partial(_test_rule, _name), _example, _doc)
