"""Lets `Embedded` call an op directly, on arrays just like those of an earlier call.

With no limits, no tables and no lane to change, all that the engine would add is the rule's
answer, which is known. A call that fails goes the usual way too, for its full message.
"""

from collections.abc import Callable, Hashable, Mapping
from typing import Any

import numpy as np

from tensorwire._core.arguments import bundled
from tensorwire._core.dtypes import NAMES, DType, Shape, Tensor, is_text
from tensorwire._core.errors import TensorwireError

from ..engine.bound_step import by_name
from ..engine.program import Program
from ..resources.budget import RequestBudget
from ..resources.buffers import SMALLEST_KEPT
from ..resources.context import ExecContext
from ..resources.limits import Limits
from ..resources.pool import Pool

SIMPLE_KINDS = frozenset({bool, int, str, type(None)})
_KEPT = 256


class _Uncounted(RequestBudget):
    def reserve(self, nbytes: int, purpose: str = "") -> None:
        pass

    def empty(self, shape: Shape, dtype: DType) -> Tensor:
        nbytes = dtype.itemsize
        for size in shape:
            nbytes *= size
        return np.empty(shape, dtype) if nbytes <= SMALLEST_KEPT else super().empty(shape, dtype)


def key_of(op: str, inputs: Mapping[str, Any], attributes: Mapping[str, Any]) -> Hashable | None:
    """All that the rule can tell of a call, or None if it has no shortcut."""
    # With their types, since 1 and True are equal.
    key: list[object] = [op, *attributes.values(), *map(type, attributes.values())]
    if not SIMPLE_KINDS.issuperset(key[1 + len(attributes) :]):
        return None
    for given in inputs.values():
        if type(given) is np.ndarray:
            key += given.dtype, given.shape
        elif given is None:
            key.append(None)
        elif type(given) in (int, float):
            key.append(repr(given))  # 0.0 and -0.0 are equal too.
        else:
            return None
    return tuple(key)


class Shortcuts:
    def __init__(self, pool: Pool) -> None:
        self._ctx = ctx = ExecContext(pool, Limits())
        ctx.budget = _Uncounted(ctx.limits, ctx.time_slice, None)
        self._calls: dict[Hashable, Callable[..., Any]] = {}

    def learn(self, key: Hashable, program: Program, inputs: Mapping[str, Any]) -> None:
        """From a call that has succeeded."""
        [step] = program.steps
        dtypes = [each.dtype for each in inputs.values() if type(each) is np.ndarray]
        has_aliases = not inputs.keys() <= step.op.inputs.keys()
        if not has_aliases and all(each in NAMES and not is_text(each) for each in dtypes):
            given = {name: each for name, each in inputs.items() if each is not None}
            if len(self._calls) >= _KEPT:
                self._calls.clear()
            if call := step.op.direct_call(self._ctx, given, step.attributes):
                self._calls[key] = call

    def take(self, key: Hashable, inputs: Mapping[str, Any], bundle: Any) -> Any:
        """The method's result, or None."""
        if (call := self._calls.get(key)) is None:
            return None
        try:
            result = call(**inputs)
        except (TensorwireError, MemoryError):
            return None
        return result if type(result) is np.ndarray else bundled(by_name(result), bundle)
