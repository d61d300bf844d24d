"""Prepared steps: what is fixed once a step's attributes and its inputs' types are known.

A tiny call would spend most of its time in its op's rule, so the answers are kept. Single ops,
plans and fused chains share one cache, whether they are served or embedded.
"""

from collections.abc import Hashable, Iterable, Mapping
from functools import partial
from typing import Any

import numpy as np

from tensorwire._core.dtypes import Tensor
from tensorwire._core.nulls import Nullable
from tensorwire._core.ragged import Ragged

from ..kernels.drivers import NumberPlaceholder
from ..kernels.recording import Recorded
from ..ops.framework.declaration import Role
from ..ops.framework.stored import StoredColumn
from ..ops.framework.tensor_type import FEW_SEQUENCES, TensorType
from ..resources.context import ExecContext
from .program import Step
from .untyped import needs_typing

_MAX_CACHED_STEPS = 4096
_MAX_KEYED_TENSORS = 16
_NUMBERS = frozenset({bool, int, float, NumberPlaceholder})


class _Cache(dict[Hashable, Any]):
    """The cache is emptied when full, so a hit is one lookup with no lock or order to update."""

    _steps = 0

    def keep(self, key: Hashable | None, prepared: object, steps: int = 1) -> None:
        """An entry must not hold a value or a plan's literals, since no budget counts it."""
        if key is None:
            return
        self._steps += steps
        if self._steps > _MAX_CACHED_STEPS:
            self.clear()
            self._steps = steps
        self[key] = prepared


CACHE = _Cache()


class PreparedStep:
    """The rule's answer, and the op's function with its attributes filled in."""

    __slots__ = ("_converted", "_details", "_function", "inferred", "is_plain", "needs_typing")

    def __init__(
        self, step: Step, inputs: Mapping[str, Any], stored: Iterable[str], ctx: ExecContext
    ) -> None:
        op = step.op
        if NumberPlaceholder in map(type, inputs.values()):
            inputs = {name: _for_rule(step, name, inputs) for name in inputs}
        self.inferred = inferred = op.infer(inputs, step.attributes, ctx, [*stored])
        self._function = partial(op.function, **step.attributes)
        if step.is_condition and op.is_elementwise:
            inferred.details = inferred.details._replace(is_condition=True)
        self._details = (inferred.details,) * op.takes_details
        self.needs_typing = needs_typing(step, inputs.values())
        self._converted = [op.inputs[n] for n, x in inputs.items() if op.inputs[n].converts(x)]
        # A caller can use `call` by itself if there is no search, conversion or alias to handle.
        self.is_plain = not (self.needs_typing or op.role is Role.SEARCH or op.input_aliases)

    def call(
        self, ctx: ExecContext, inputs: Mapping[str, Any], columns: Mapping[str, StoredColumn] = {}
    ) -> Any:
        """What the op's function returns. `columns` names the inputs that are stored columns."""
        for slot in self._converted:
            name = slot.name
            inputs = {**inputs, name: slot.for_op(inputs[name], ctx, columns.get(name))}
        return self._function(ctx, *self._details, **inputs)


def prepare(
    step: Step, inputs: Mapping[str, Any], stored: Iterable[str], ctx: ExecContext
) -> PreparedStep:
    """Inputs may be values or their types. Raises what the op's rule refuses."""
    key = key_of(step, inputs, stored)
    prepared: PreparedStep | None = CACHE.get(key)
    if prepared is None:
        prepared = PreparedStep(step, inputs, stored, ctx)
        CACHE.keep(key, prepared)
    return prepared


def key_of(step: Step, inputs: Mapping[str, Any], stored: Iterable[str] = ()) -> Hashable | None:
    """All that the step's rule can tell of these inputs, or None if that is too much to keep."""
    key: list[Hashable] = [step.op, step.key, *stored]
    for name, given in inputs.items():
        if type(given) is np.ndarray and not (dtype := given.dtype).metadata:
            key += name, dtype, given.shape
        elif type(given) in (int, float) and _only_casts(step, name, inputs):
            key += name, kind_of_number(given)
        elif given is not None:
            if (signature := _signature(given)) is None:
                return None
            key += name, signature
    return tuple(key) if step.key else None


def kind_of_number(number: float) -> Hashable:
    """Integers of one sign and length fit the same dtypes, and so do all floats."""
    return type(number) is int and (number < 0, max(number, ~number).bit_length())


def _for_rule(step: Step, name: str, inputs: Mapping[str, Any]) -> Any:
    given = inputs[name]
    is_sampled = type(given) is NumberPlaceholder and _only_casts(step, name, inputs)
    return given.sample if is_sampled else given


def _only_casts(step: Step, name: str, inputs: Mapping[str, Any]) -> bool:
    """Whether the rule asks of this number only which dtypes hold it.

    A parameter differs from call to call, and must not prepare its step anew each time.
    """
    op = step.op
    if op.inputs[name].kind != "operand":
        return True
    if not op.is_elementwise or op.name == "power":
        return False
    # A comparison of two numbers is worked out by its rule.
    return len(inputs) == 1 or not _NUMBERS.issuperset(map(type, inputs.values()))


def _signature(given: Any) -> Hashable | None:
    kind: Any = type(given)
    if kind is int or kind is bool:  # 1 and True are equal.
        return kind, given
    if kind is float:  # So are 0.0 and -0.0.
        return kind, given.hex()
    if kind is Ragged:
        return _with_offsets(_signature(given.values), given.offsets)
    if kind is TensorType and (given.is_bound or given.is_stored):
        return None
    if kind is TensorType and given.ragged:
        values = TensorType(given.dtype, given.flat_shape)
        return _with_offsets(_signature(values), given.ragged.offsets)
    if kind in (TensorType, np.ndarray, Recorded) or hasattr(given, "download"):
        # Dtypes that differ only in a zone, or in being untyped, are equal.
        return given.dtype, given.shape, *(given.dtype.metadata or {}).items()
    if kind is Nullable:
        return (signature := _signature(given.value)) and (kind, signature)
    if isinstance(given, list) and len(given) <= _MAX_KEYED_TENSORS:
        signatures = tuple(map(_signature, given))
        return None if None in signatures else signatures
    return None


def _with_offsets(values: Hashable | None, offsets: Tensor | None) -> Hashable | None:
    """A rule reads the lengths. Those of many sequences would hardly ever come again."""
    if values is None or offsets is None or len(offsets) > FEW_SEQUENCES + 1:
        return None
    return values, offsets.tobytes()
