"""Which ops take times and durations, and the rule of the elementwise ones.

A time is computed on as its ticks: the int64 count of its unit.
"""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from tensorwire._core.dtypes import BOOL, FLOAT64, INT64, DType, Tensor
from tensorwire._core.errors import TensorwireError, invalid_input
from tensorwire._core.times import (
    NANOSECONDS,
    NAT,
    kind_of_time,
    time_dtype,
    unit_of,
    zone_advice,
    zone_of,
)

from ...kernels.formula import COMPARISONS, FormulaBuilder, Term, operand
from .elementwise import Elementwise, evaluating
from .inference import Inferred
from .tensor_type import TensorType

# The result for each kind of operands that an op takes. M is a time, and m a duration.
_ARITHMETIC: dict[str, dict[str, Any]] = {
    "add": {"Mm": "M", "mM": "M", "mm": "m"},
    "subtract": {"MM": "m", "Mm": "M", "mm": "m"},
    "true_divide": {"mm": FLOAT64},
    "floor_divide": {"mm": INT64},
    "remainder": {"mm": "m"},
    "negative": {"m": "m"},
    "abs": {"m": "m"},
}
_TESTS = {*COMPARISONS, "is_null"}
ELEMENTWISE_OPS = {*_ARITHMETIC, *_TESTS, "maximum", "minimum", "clip", "where", "fill_null"}

_WAY_OUT = (
    "to get a number, subtract two times and divide by a duration, such as "
    'np.timedelta64(1, "D") or "P1D"'
)


def holds_times(given: Any) -> bool:
    """`given` is a value, a `TensorType`, a number, or a list of these."""
    if isinstance(given, list):
        return any(map(holds_times, given))
    return hasattr(given, "dtype") and given.dtype.kind in "mM"


def refusal(title: str) -> TensorwireError:
    return invalid_input(f"<{title}> holds times, which this op does not take there; {_WAY_OUT}")


def finest_unit(dtypes: Iterable[DType]) -> str:
    return min(map(unit_of, dtypes), key=NANOSECONDS.__getitem__)


def common_dtype(operands: Mapping[str, Any]) -> DType:
    """The operands, by their titles, must be times of one kind. The first zone is kept."""
    _check_all_times(operands)
    (first, model), *others = ((title, each.dtype) for title, each in operands.items())
    for title, dtype in others:
        if kind_of_time(dtype) != kind_of_time(model):
            raise invalid_input(
                f"<{first}> is {kind_of_time(model)}, but <{title}> is {kind_of_time(dtype)}"
                f"{zone_advice(model, dtype)}"
            )
    unit = finest_unit(each.dtype for each in operands.values())
    return time_dtype(model.kind, unit, zone_of(model))


def _check_all_times(operands: Mapping[str, Any]) -> None:
    if others := [title for title, each in operands.items() if not holds_times(each)]:
        time = next(title for title in operands if title not in others)
        raise invalid_input(
            f"<{time}> is {kind_of_time(operands[time].dtype)}, but <{others[0]}> is not, and a "
            f"time never meets a number. Give both as times or durations; or, {_WAY_OUT}"
        )


def elementwise_rule(
    op: str, rule: Callable[..., Inferred[Elementwise]], given: Mapping[str, Any]
) -> Inferred[Elementwise]:
    """Gives the op's own formula on ticks, after bringing those to the finest of their units."""
    times = {n: each for n, each in given.items() if n != "condition" and each is not None}
    if op not in ELEMENTWISE_OPS or holds_times(given.get("condition")):
        raise refusal(next(name for name, each in given.items() if holds_times(each)))
    dtype = _arithmetic_dtype(op, times) if op in _ARITHMETIC else common_dtype(times)
    own = rule(**{**given, **{n: each.with_dtype(INT64) for n, each in times.items()}}).details
    operands: dict[str, TensorType | Tensor] = {n: own.numbers.get(n, given[n]) for n in own.names}

    def constant(number: int) -> Term:
        operands[str(len(operands))] = np.array(number, INT64)
        return operand(len(operands) - 1)

    builder, terms = FormulaBuilder(), list(map(operand, range(len(operands))))
    # The difference of two dates is in seconds, which is finer than either.
    dtypes = [each.dtype for each in times.values()] + [dtype] * (dtype.kind == "m")
    finest = NANOSECONDS[finest_unit(dtypes)]
    beyond_range = None
    for position, name in enumerate(own.names):
        if name in times and (scale := NANOSECONDS[unit_of(times[name].dtype)] // finest) > 1:
            ticks, factor, most = terms[position], constant(scale), constant(-(NAT + 1) // scale)
            if op in COMPARISONS:
                terms[position] = builder.apply("multiply", INT64, ticks, factor)
                # A time that overflows the finer unit compares with any other as it does with 0.
                sides = [ticks if each == name else constant(0) for each in own.names]
                overflows = builder.apply(
                    "greater", INT64, builder.apply("abs", INT64, ticks), most
                )
                beyond_range = overflows, builder.apply(op, INT64, *sides)
            else:
                terms[position] = builder.apply("scale_ticks", INT64, ticks, factor, most)
    if op == "subtract":
        terms[1] = builder.apply("negative", INT64, terms[1])
    if op in ("add", "subtract"):
        builder.apply("add_ticks", INT64, *terms)
    else:
        result = builder.inline(own.formula, terms)
        if beyond_range:
            builder.apply("where", BOOL, *beyond_range, result)
    return evaluating(builder.formula, operands, BOOL if op in _TESTS else dtype)


def _arithmetic_dtype(op: str, times: Mapping[str, TensorType]) -> DType:
    _check_all_times(times)
    dtypes = [each.dtype for each in times.values()]
    kinds = "".join(each.kind for each in dtypes)
    if (result := _ARITHMETIC[op].get(kinds)) is None:
        given = " and ".join(f"<{name}>" for name in times)
        raise invalid_input(
            f"this op cannot take {given}: times are subtracted, and a duration is added to a "
            "time, or divided by another duration"
        )
    if kinds == "MM":
        common_dtype(times)
    if isinstance(result, np.dtype):
        return result
    unit, zone = finest_unit(dtypes), next(filter(None, map(zone_of, dtypes)), None)
    if result == "m":
        return time_dtype("m", "s" if unit == "D" else unit)
    return time_dtype("M", unit, zone)
