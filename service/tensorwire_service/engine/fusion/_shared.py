from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Protocol

import numpy as np

from tensorwire._core.dtypes import DType, Shape, Tensor, checked_shape
from tensorwire._core.errors import TensorwireError, about
from tensorwire._core.ragged import Ragged
from tensorwire._core.values import as_uniform

from ..program import Step


class Producer(Protocol):
    def __call__(self, step: Step, name: str, *ops: str) -> Step | None:
        """The step behind this input, if it runs one of `ops` for this step alone."""


def phantom(shape: Shape, dtype: DType) -> Tensor:
    """Stands for a skipped intermediate in checks and messages. It takes no memory."""
    return np.broadcast_to(np.zeros((), dtype), checked_shape(shape))


def dense(operand: Any) -> Tensor | None:
    if isinstance(operand, Ragged):
        return as_uniform(operand)
    return None if isinstance(operand, int | float) else operand


@contextmanager
def on_behalf_of(step: Step, inputs: Mapping[str, Any]) -> Iterator[None]:
    """Errors read as they would if the step had run by itself."""
    with about(step.title):
        try:
            yield
        except TensorwireError as failure:
            raise step.op.explained(failure, inputs) from None
