"""Reads the strings that stand for times, and runs the ops that move or order times on ticks."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from itertools import repeat
from typing import Any

import numpy as np

from tensorwire._core.dtypes import INT64, DType, Tensor
from tensorwire._core.errors import InvalidRequestError, about, invalid_attribute, shown
from tensorwire._core.nulls import Datum, Nullable, as_nullable, plain_value
from tensorwire._core.text import Text
from tensorwire._core.times import NAT, cast_times, parse_times, time_dtype, unit_of, zone_of
from tensorwire._core.values import Value, entries, is_untyped, map_entries

from ..kernels.drivers import evaluate
from ..kernels.formula import COMPARISONS, one_operation
from ..ops.framework.declaration import Op
from ..ops.framework.text import Treatment, holds_text, operands_by_title
from ..ops.framework.times import ELEMENTWISE_OPS, common_dtype, finest_unit, holds_times, refusal
from ..resources.context import ExecContext
from .nulls import Runner
from .program import Step, flattened

# These ops compare the times in `x`, and in `values` if they have it. Their outputs here are times.
_ORDERING: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(("sort", "max", "min", "segment_max", "segment_min"), ("out",)),
    **dict.fromkeys(("topk", "unique"), ("values",)),
    **dict.fromkeys(("argsort", "argmax", "argmin", "searchsorted", "isin"), ()),
}
# Parsing one string in Python takes this much time and memory.
_PARSING_COST, _PARSING_BYTES = 1 << 14, 96


def inputs_that_meet(op: Op) -> tuple[str, ...]:
    """The inputs whose entries are compared, joined or computed with each other."""
    if op.is_elementwise:
        return tuple(name for name in op.inputs if name != "condition")
    if op.name in _ORDERING:
        return tuple(name for name in ("x", "values") if name in op.inputs)
    return op.text.inputs if op.text else ()


def with_times_read(ctx: ExecContext, op: Op, given: Mapping[str, Any]) -> Mapping[str, Any]:
    """Untyped strings are times beside a time, and in arithmetic, which takes no text."""
    names = [name for name in inputs_that_meet(op) if name in given]
    model = next(filter(holds_times, flattened(given[name] for name in names)), None)
    if model is None and (op.text or op.name not in ELEMENTWISE_OPS):
        return given

    def read(name: str, operand: Any) -> Any:
        if isinstance(operand, list):
            return [read(name, each) for each in operand]
        if model is not None and hasattr(operand, "dtype") and not entries(operand).size:
            return map_entries(plain_value(operand), lambda x: np.empty(x.shape, model.dtype))
        if holds_text(operand) and is_untyped(operand):
            with suppress(InvalidRequestError) if model is None else about(name):
                return _parsed(ctx, operand)
        return operand

    inputs = {**given, **{name: read(name, given[name]) for name in names}}
    return _with_constants_cast(op, inputs, names) if op.is_elementwise else inputs


def _parsed(ctx: ExecContext, strings: Datum) -> Value:
    text, nulls = Text.of(entries(strings)), as_nullable(strings).nulls

    def each() -> Iterator[str | None]:
        marks = repeat(False) if nulls is None else nulls.flat
        for code, is_null in zip(text.codes.flat, marks, strict=False):
            ctx.time_slice.spend(_PARSING_COST)
            ctx.budget.reserve(_PARSING_BYTES)
            yield None if is_null else text.dictionary[code]

    return map_entries(plain_value(strings), lambda _: parse_times(each()).reshape(text.shape))


def _with_constants_cast(op: Op, inputs: dict[str, Any], names: list[str]) -> dict[str, Any]:
    """A constant is brought to the others' unit once, and not for each of their entries."""
    times = {name: inputs[name] for name in names if holds_times(inputs[name])}
    deciding = [each for each in times.values() if each.ndim or op.name not in COMPARISONS]
    for name, constant in times.items() if deciding else ():
        if not constant.ndim:
            # NaT is null, whatever its kind and zone.
            is_null = np.isnat(constant) and op.name not in ("add", "subtract")
            like = max(deciding, key=lambda each: each.ndim).dtype if is_null else constant.dtype
            unit = finest_unit(each.dtype for each in deciding)
            with suppress(InvalidRequestError):  # The formula then deals with it exactly.
                inputs[name] = cast_times(constant, time_dtype(like.kind, unit, zone_of(like)))
    return inputs


def run_on_ticks(ctx: ExecContext, step: Step, given: Mapping[str, Any], run: Runner) -> Any:
    """The step is not elementwise, and one of its inputs holds times."""
    op, use = step.op, step.op.text
    is_moving = use is not None and use.treatment in (Treatment.MOVED, Treatment.IGNORED)
    names = inputs_that_meet(op) if is_moving or op.name in _ORDERING else ()
    for name in given.keys() - set(names):
        if holds_times(given[name]):
            raise refusal(name)
    dtype = common_dtype(operands_by_title(given, names))
    # NaT is the least int64. One less wraps around to the greatest, so that NaT always comes last.
    shift = op.name in _ORDERING and op.name != "isin" and not _is_descending(step)

    def ticks(operand: Any) -> Any:
        if isinstance(operand, list):
            return list(map(ticks, operand))
        value = map_entries(operand, lambda x: _plus(ctx, _in_unit(ctx, x, dtype), -shift))
        if op.name != "isin":
            return value
        ctx.budget.reserve(entries(value).size)
        return Nullable(value, np.asarray(entries(value) == NAT))

    timed = _ORDERING.get(op.name)
    attribute = use.fill if use else "fill" if timed and "fill" in op.attributes else None
    if attribute:
        fill = _plus(ctx, _fill(attribute, step.attributes[attribute], dtype), -shift)
        step = replace(step, attributes={**step.attributes, attribute: fill.item()})
    outputs = run(step, {**given, **{name: ticks(given[name]) for name in names}})
    if timed is None:
        timed = (*(outputs.keys() - {"mask"}),) if use and use.treatment is Treatment.MOVED else ()
    for name in timed:
        outputs[name] = map_entries(outputs[name], lambda x: _plus(ctx, x, shift).view(dtype))
    return outputs


def _is_descending(step: Step) -> bool:
    attributes = step.attributes
    return bool("max" in step.op.name or attributes.get("descending") or attributes.get("largest"))


def _in_unit(ctx: ExecContext, times: Tensor, dtype: DType) -> Tensor:
    if unit_of(times.dtype) != unit_of(dtype):
        ctx.budget.reserve(3 * times.nbytes)
    return cast_times(times, dtype).view(INT64)


def _plus(ctx: ExecContext, ticks: Tensor, step: int) -> Tensor:
    formula, operands = one_operation("add", (INT64, INT64), INT64), (ticks, np.array(step, INT64))
    return evaluate(ctx, formula, operands, ticks.shape, INT64) if step else ticks


def _fill(name: str, given: object, dtype: DType) -> Tensor:
    """Padding, and the greatest of no times, are NaT unless a time is given."""
    if given is None or (type(given) is int and not given):
        return np.array(NAT)
    if not isinstance(given, str):
        raise invalid_attribute(f"{name}={shown(given)} is a number, but the entries are times")
    with about(name):
        return cast_times(parse_times([given]), dtype).view(INT64).reshape(())
