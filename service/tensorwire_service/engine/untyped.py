"""Gives a step's untyped strings, floats and nulls the dtype of what they meet."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from tensorwire._core.dtypes import BOOL, FLOAT64, DType, is_float, is_text, is_time
from tensorwire._core.errors import invalid_input
from tensorwire._core.nulls import Nullable, null_filler, plain_value
from tensorwire._core.rows import is_null_type
from tensorwire._core.text import Text
from tensorwire._core.times import time_dtype
from tensorwire._core.values import (
    Value,
    as_text,
    entries,
    is_untyped_floats,
    map_entries,
    typed,
    with_untyped_floats,
)

from ..kernels.drivers import copied
from ..kernels.formula import COMPARISONS
from ..ops.framework.declaration import Op, Role
from ..ops.framework.stored import StoredColumn
from ..ops.framework.text import Treatment, holds_text
from ..ops.framework.untyped import strings_as_numbers
from ..resources.context import ExecContext
from .expressions.keywords import EQUAL_IN_LISTS
from .nulls import NULL, null_rows, with_plain_conditions
from .program import Constant, Step, flattened
from .times import inputs_that_meet, with_times_read

# float64's 0.1 equals no float32, so these ops round untyped floats to the other side's dtype.
COMPARING = frozenset({*COMPARISONS, "isin"})


def needs_typing(step: Step, inputs: Iterable[Any]) -> bool:
    """Whether any input must be converted: text, times, nulls, or what has no dtype."""
    op = step.op
    if op.name == "is_null":  # It may be asked of a column's rows.
        return True
    for given in inputs:
        if isinstance(given, list):
            if needs_typing(step, given):
                return True
        elif isinstance(given, int | float):
            if op.name == "isin":  # The elementwise ops take plain numbers as they are.
                return True
        elif (
            (dtype := given.dtype).metadata
            or dtype.kind in "TmM"
            or (type(given) is Nullable and not op.is_elementwise)
        ):
            return True
    return False


def with_dtypes(
    ctx: ExecContext,
    step: Step,
    inputs: Mapping[str, Any],
    columns: Mapping[str, StoredColumn] = {},
    parameters: Mapping[Any, Constant] = {},
) -> dict[str, Any]:
    """Returns the inputs as text, times or numbers. Strings that meet neither stay untyped."""
    if step.op.name == "is_null" and getattr(inputs.get("x"), "shape", None):
        if step.inputs["x"] in parameters:
            return {"x": 0}  # A list is not null, whatever it holds.
        if "x" in columns and inputs["x"].ndim > 1:
            return {"x": null_rows(ctx, columns["x"].datum)}

    def constants(source: Any) -> Any:
        return (
            list(map(constants, source)) if type(source) is list else parameters.get(source, source)
        )

    inputs = with_times_read(ctx, step.op, inputs)
    if any(map(_is_null_typed, flattened(inputs.values()))):
        inputs = _nulls_shaped(step.op, inputs)
        inputs = _nulls_typed(step.op, inputs, {n: constants(x) for n, x in step.inputs.items()})
    inputs = known = with_plain_conditions(step.op, inputs)
    if any(map(holds_text, inputs.values())):
        known = {name: _strings_read(ctx, step, name, inputs) for name in inputs}
        meeting = [name for name in known if step.op.text and name in step.op.text.inputs]
        if any(holds_text(known[name]) for name in meeting):
            known |= {n: _beside_text(ctx, known[n], constants(step.inputs[n])) for n in meeting}
    if step.op.name in COMPARING and len(known) == 2:
        first, second = known
        for name, other in ((first, second), (second, first)):
            known[name] = _rounded(ctx, known[name], getattr(known[other], "dtype", FLOAT64))
    return {name: _floats_typed(given) for name, given in known.items()}


def moved_inputs(step: Step) -> tuple[str, ...]:
    """The inputs whose entries a step only slices, reshapes or joins."""
    use = step.op.text
    is_moving = use and use.treatment is Treatment.MOVED and not step.op.is_elementwise
    return use.inputs if use and is_moving else ()


def still_untyped(
    step: Step, inputs: Mapping[str, Any], outputs: dict[str, Value]
) -> dict[str, Value]:
    """Within a plan, floats stay untyped as they are moved, as in `price <= limits[:, None]`."""
    moved = list(flattened(inputs[name] for name in moved_inputs(step)))
    if not (step.id and moved and all(map(is_untyped_floats, moved))):
        return outputs
    return {name: with_untyped_floats(value) for name, value in outputs.items()}


def lacks_the_other_side(step: Step, inputs: Mapping[str, Any]) -> bool:
    """Whether, in a fused chain, what has no dtype meets a result whose dtype is not yet known."""
    if len(inputs) == len(step.inputs):
        return False
    is_rounded = step.op.name in COMPARING and any(map(is_untyped_floats, inputs.values()))
    return is_rounded or any(map(_is_null_typed, inputs.values()))


def _is_null_typed(given: Any) -> bool:
    return hasattr(given, "dtype") and is_null_type(given.dtype)


def _nulls_shaped(op: Op, inputs: Mapping[str, Any]) -> Mapping[str, Any]:
    """A column with no values yet may come to hold lists or vectors, where only those will do."""
    name = "x" if op is EQUAL_IN_LISTS else "table" if op.role is Role.SEARCH else ""
    if not (_is_null_typed(inputs.get(name)) and inputs[name].ndim == 1):
        return inputs
    nulls = entries(inputs[name])[:, None]
    if name == "x":
        return {**inputs, name: nulls[:, :0]}
    if not (isinstance(queries := inputs.get("queries"), np.ndarray) and queries.ndim):
        return inputs
    return {**inputs, name: nulls, "queries": queries[..., :1]}  # No row qualifies, at any width.


def _nulls_typed(op: Op, inputs: Mapping[str, Any], sources: Mapping[str, Any]) -> dict[str, Any]:
    meeting = [name for name in inputs_that_meet(op) if name in inputs]
    others = [x for x in flattened(inputs[name] for name in meeting) if not _is_null_typed(x)]
    # A boolean is the one dtype that changes no other.
    dtype = next((each.dtype for each in others if hasattr(each, "dtype")), BOOL)
    if op.name == "add" and dtype.kind == "M":
        dtype = time_dtype("m", "s")
    elif op.name in ("negative", "subtract", "sign") and not others:  # These take no booleans.
        dtype = np.dtype(np.int8)

    def typed_as(dtype: DType, given: Any, source: object) -> Any:
        if isinstance(given, list):
            return [typed_as(dtype, each, None) for each in given]
        if not _is_null_typed(given):
            return given
        if is_text(dtype) and isinstance(source, Constant) and source.text is not None:
            return Text.scalar(source.text).tensor  # In a query, null is a word beside text.
        shape = entries(given).shape
        filler = Text.scalar("").codes if is_text(dtype) else null_filler(dtype)
        values = np.broadcast_to(filler, shape)
        values = Text(values, Text.scalar("").dictionary).tensor if is_text(dtype) else values
        value = map_entries(plain_value(given), lambda _: values)
        return value if is_time(dtype) else Nullable(value, np.broadcast_to(np.True_, shape))

    known = dict(inputs)
    for name, given in inputs.items():
        if name in meeting and (others or op.is_elementwise or op.name == "isin"):
            known[name] = typed_as(dtype, given, sources[name])
        elif name in (*op.boolean_inputs, *op.nullable_inputs) and given is not NULL:
            known[name] = typed_as(BOOL, given, None)
        elif given is NULL:
            raise invalid_input(f"{name} is null, which this op does not take; use fill_null")
    return known


def _strings_read(ctx: ExecContext, step: Step, name: str, inputs: Mapping[str, Any]) -> Any:
    """Reads an input's untyped strings as numbers, if the input meets numbers."""
    op = step.op
    if op.text and name in op.text.inputs:
        others = flattened(inputs[each] for each in op.text.inputs if each in inputs)
        fill = step.attributes.get(op.text.fill or "")
        # An empty list, and the fill 0, suit text too.
        meets_numbers = any(map(_has_numbers, others)) or (_is_number(fill) and fill != 0)
        if not meets_numbers:
            return inputs[name]
    else:
        is_numeric = name in (*op.integer_inputs, *op.boolean_inputs) or "dtype" in step.attributes
        meets_numbers = is_numeric or not all(map(holds_text, inputs.values()))

    def read(given: Any) -> Any:
        if not holds_text(given):
            return given
        numbers = strings_as_numbers(ctx, given)
        # JSON has no other way to write NaN, so an op that takes no text reads that in any case.
        if holds_text(numbers) or not (meets_numbers or is_float(numbers.dtype)):
            return given
        is_weak = not numbers.ndim and op.inputs[name].kind == "operand"
        return entries(numbers).item() if is_weak else numbers

    return list(map(read, inputs[name])) if isinstance(inputs[name], list) else read(inputs[name])


def _is_number(given: object) -> bool:
    return isinstance(given, int | float)


def _has_numbers(given: Any) -> bool:
    return _is_number(given) or (not holds_text(given) and entries(given).size > 0)


def _beside_text(ctx: ExecContext, given: Any, source: object) -> Any:
    """An empty list is text here, and so is a parameter that was written as a number."""
    if isinstance(given, list):
        sources = source if isinstance(source, list) else [None] * len(given)
        return [_beside_text(ctx, *each) for each in zip(given, sources, strict=True)]
    text = None if _is_number(given) else as_text(given)
    if isinstance(source, Constant):
        if text is None and source.text is not None:
            text = Text.scalar(source.text).tensor
        if text is not None:
            ctx.budget.check_dictionary(Text.of(entries(text)).dictionary)
    return given if text is None else text


def _rounded(ctx: ExecContext, given: Any, dtype: DType) -> Any:
    if not is_float(dtype) or dtype == FLOAT64:
        return given
    if isinstance(given, float):
        with np.errstate(over="ignore"):
            return np.array(given).astype(dtype)
    if is_untyped_floats(given):
        return map_entries(typed(given), lambda floats: copied(ctx, floats, dtype))
    return given


def _floats_typed(given: Any) -> Any:
    """Removes the untyped mark, which a result or a prepared step would otherwise inherit."""
    if isinstance(given, list):
        return list(map(_floats_typed, given))
    if _is_null_typed(given):  # It meets nothing, so its nulls are NaN.
        return map_entries(plain_value(given), lambda floats: floats.view(FLOAT64))
    return typed(given) if is_untyped_floats(given) else given
