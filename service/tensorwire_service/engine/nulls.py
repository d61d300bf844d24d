"""Runs an op that is not elementwise on inputs with nulls, by the op's family.

The op sees only plain values. Elementwise ops pass nulls on in their formulas instead.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np

from tensorwire._core.dtypes import BOOL, FLOAT64, is_float, is_text
from tensorwire._core.errors import invalid_input
from tensorwire._core.nulls import Datum, Nullable, has_own_null, plain_value
from tensorwire._core.numbers import Scalar
from tensorwire._core.rows import NULL_TYPE
from tensorwire._core.values import Value, entries, map_entries

from ..kernels.layout import stretches
from ..ops.catalog import OPS
from ..ops.framework.declaration import Op, Role
from ..ops.framework.indices import locate
from ..ops.framework.stretches import first_entry
from ..ops.framework.text import Treatment, operands_by_title
from ..resources.context import ExecContext
from .expressions.keywords import ANY_MATCH
from .program import Step, flattened, single_op

# This runs a step on other inputs, and gives its outcome.
Runner: TypeAlias = Callable[[Step, Mapping[str, Any]], Any]

# A parameter that is null. Like a column with no values yet, it takes the dtype of what it meets.
NULL = Nullable(np.array(np.nan, NULL_TYPE), np.array(True))
NULL.value.flags.writeable = NULL.nulls.flags.writeable = False  # type: ignore[union-attr]


def as_operand(given: Any) -> Any:
    """An input or a column as steps read it. A null float is NaN, and a null list is empty."""
    if isinstance(given, list):
        return list(map(as_operand, given))
    if type(given) is not Nullable or given is NULL:
        return given
    is_plain = given.nulls is None or has_own_null(given.dtype)
    return given.value if is_plain else Nullable(given.value, given.nulls)


def holds_nulls(given: Any) -> bool:
    return any(map(holds_nulls, given)) if isinstance(given, list) else type(given) is Nullable


def conditions_of(op: Op) -> tuple[str, ...]:
    """The inputs in which a null boolean is the same as false."""
    if op.name in ("nonzero", "argwhere"):
        return ("x",)
    if op.is_elementwise or op.name == "all" or op is ANY_MATCH:
        return ("condition",)
    return tuple({*op.boolean_inputs, *op.integer_inputs}.difference(op.nullable_inputs))


def with_plain_conditions(op: Op, inputs: Mapping[str, Any]) -> dict[str, Any]:
    conditions = conditions_of(op)
    return {
        name: given.value
        if name in conditions and type(given) is Nullable and given.dtype == BOOL
        else given
        for name, given in inputs.items()
    }


def null_rows(ctx: ExecContext, column: Datum) -> Nullable:
    """A value with a null for each null list or vector of a column, for `is_null` to test."""
    marks, value = ctx.budget.empty((len(column),), BOOL), plain_value(column)
    is_marked = isinstance(column, Nullable) and column.null_rows is not None
    marks[:] = column.null_rows if is_marked else False  # type: ignore[union-attr]
    if isinstance(value, np.ndarray) and has_own_null(value.dtype) and value.size:
        vectors = value.reshape(len(value), -1)
        ctx.time_slice.spend(vectors.nbytes)
        for part in stretches(ctx, len(vectors)):
            # Only a vector that starts with NaN is read to its end.
            for row in part.start + np.flatnonzero(np.isnan(vectors[part, 0]) & ~marks[part]):
                marks[row] = np.isnan(vectors[row]).all()
    return Nullable(np.broadcast_to(np.False_, marks.shape), marks)


def run_with_nulls(ctx: ExecContext, step: Step, given: Mapping[str, Any], run: Runner) -> Any:
    """The conditions among the inputs are plain already."""
    op, inputs = step.op, dict(given)
    if op.name == "isin":
        return {"out": _isin(step, inputs["x"], inputs["values"], run)}
    if op is ANY_MATCH:
        return {"out": _any_match(step, inputs["x"], run)}
    if op.name == "all" and inputs["x"].dtype == BOOL:  # pandas skips the nulls.
        inputs["x"] = _apply(run, "fill_null", x=inputs["x"], value=True)
    if op.role is Role.SEARCH:
        inputs = _for_search(inputs, run)
    use = op.text if op.text and op.text.treatment is not Treatment.READ else None
    passed_on = use.inputs if use else ()
    for name in inputs.keys() - {*passed_on, *op.nullable_inputs}:
        _refuse_nulls(ctx, operands_by_title(inputs, (name,)))
    plain = {n: x if n in op.nullable_inputs else _each(x, plain_value) for n, x in inputs.items()}
    outputs = run(step, plain)
    if not (use and use.treatment is Treatment.MOVED):
        return outputs
    if not any(holds_nulls(inputs.get(name)) for name in passed_on):
        return outputs

    # The masks are moved as the values were. Padding is not null.
    if use.fill and step.attributes[use.fill] is not None:
        step = replace(step, attributes={**step.attributes, use.fill: 0})
    masks = run(step, plain | {name: _each(inputs[name], _mask_of) for name in passed_on})
    for name in outputs.keys() - {"mask"}:
        value = outputs[name]
        moved = outputs[name] = Nullable(value, entries(masks[name]))
        sources = flattened(inputs[each] for each in passed_on)
        if is_float(value.dtype) and not all(is_float(each.dtype) for each in sources):
            outputs[name] = _apply(run, "where", condition=True, x=moved, y=moved)  # It adds NaN.
    return outputs


def _each(given: Any, function: Callable[[Any], Any]) -> Any:
    return list(map(function, given)) if isinstance(given, list) else function(given)


def _apply(run: Runner, op: str, attributes: Mapping[str, Any] = {}, /, **inputs: Any) -> Any:
    return run(single_op(OPS[op], attributes).steps[0], inputs)["out"]


def _mask_of(given: Datum | Scalar) -> Value:
    if isinstance(given, Nullable) and (nulls := given.null_entries()) is not None:
        return nulls
    if isinstance(given, int | float):
        return np.array(False)
    return map_entries(plain_value(given), lambda values: np.broadcast_to(np.False_, values.shape))


def _refuse_nulls(ctx: ExecContext, operands: Mapping[str, Any]) -> None:
    for title, given in operands.items():
        if type(given) is Nullable and not is_float(given.dtype) and entries(_mask_of(given)).any():
            at = first_entry(ctx, entries(_mask_of(given)), lambda part: part)
            example = '""' if is_text(given.dtype) else "False" if given.dtype == BOOL else "0"
            raise invalid_input(
                f"this op takes no null, but there is one {locate(given.value, at)} <{title}>; "
                f"replace the nulls with fill_null({title}, {example}), or leave their rows out"
            )


def _isin(step: Step, x: Any, values: Any, run: Runner) -> Datum:
    """As SQL's IN, which is null for a null, and also if it finds nothing in a list with a null."""
    has_null = type(values) is Nullable and bool(entries(_mask_of(values)).any())
    among = plain_value(values)
    if has_null:
        is_valid = _apply(run, "logical_not", x=entries(_mask_of(values)).reshape(-1))
        among = _apply(run, "compress", x=entries(among).reshape(-1), mask=is_valid)
    found: Datum = run(step, {"x": plain_value(x), "values": among})["out"]
    if type(x) is Nullable:
        found = Nullable(_apply(run, "greater", x=found, y=_mask_of(x)), x.nulls)
    return _apply(run, "logical_or", x=found, y=NULL) if has_null else found


def _any_match(step: Step, matches: Nullable, run: Runner) -> Datum:
    """`x in tags` is SQL's IN too."""
    found, has_null = (run(step, {"x": each})["out"] for each in (matches.value, _mask_of(matches)))
    return Nullable(found, _apply(run, "greater", x=has_null, y=found))


def _for_search(inputs: dict[str, Any], run: Runner) -> dict[str, Any]:
    """A row whose weight, bias or vector is null never qualifies, as with a NaN."""
    for name in inputs.keys() & {"weight", "bias"}:
        if holds_nulls(inputs[name]) and inputs[name].dtype.kind in "iub":
            inputs[name] = _apply(run, "astype", {"dtype": FLOAT64.name}, x=inputs[name])
        inputs[name] = plain_value(inputs[name])  # The op refuses text.
    if holds_nulls(table := inputs["table"]) and table.ndim == 2:
        has_null = _apply(run, "any", {"axis": 1}, x=_mask_of(table))
        where = inputs.get("where", True)
        if getattr(where, "dtype", BOOL) == BOOL:  # The op refuses any other.
            inputs["where"] = _apply(run, "greater", x=where, y=has_null)
        inputs["table"] = table.value
    return inputs
