"""Gives a step's untyped strings and floats the dtype of what they meet."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from tensorwire._core.dtypes import FLOAT64, DType, is_float
from tensorwire._core.text import Text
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
from ..ops.framework.text import Treatment, holds_text
from ..ops.framework.untyped import strings_as_numbers
from ..resources.context import ExecContext
from .program import Constant, Step, flattened

# float64's 0.1 equals no float32, so these ops round untyped floats to the other side's dtype.
COMPARING = frozenset({*COMPARISONS, "isin"})


def needs_typing(step: Step, inputs: Iterable[Any]) -> bool:
    """Whether any input is text or untyped."""
    for given in inputs:
        if isinstance(given, list):
            if needs_typing(step, given):
                return True
        elif isinstance(given, int | float):
            if step.op.name == "isin":  # The elementwise ops take plain numbers as they are.
                return True
        elif (dtype := given.dtype).metadata or dtype.kind == "T":
            return True
    return False


def with_dtypes(ctx: ExecContext, step: Step, inputs: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the inputs as text or numbers. Strings that meet no number stay untyped."""
    known = dict(inputs)
    if any(map(holds_text, inputs.values())):
        known = {name: _strings_read(ctx, step, name, inputs) for name in inputs}
        meeting = [name for name in known if step.op.text and name in step.op.text.inputs]
        if any(holds_text(known[name]) for name in meeting):
            known |= {name: _beside_text(ctx, known[name], step.inputs[name]) for name in meeting}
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
    """Whether a fused chain compares untyped floats with a result whose dtype is not yet known."""
    is_alone = step.op.name in COMPARING and len(inputs) < len(step.inputs)
    return is_alone and any(map(is_untyped_floats, inputs.values()))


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
    return typed(given) if is_untyped_floats(given) else given
