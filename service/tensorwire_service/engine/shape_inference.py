"""Runs the rules over a whole program, with no data."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from tensorwire._core.errors import TensorwireError
from tensorwire._core.nulls import Nullable
from tensorwire._core.numbers import Scalar
from tensorwire._core.ragged import Ragged
from tensorwire._core.values import ColumnName, Value, typed

from ..ops.framework.inference import Inferred, view
from ..resources.context import ExecContext
from . import weak_numbers
from .attribute_references import resolved
from .bound_step import step_error
from .prepared import prepare
from .program import Constant, FromCaller, FromParameter, FromStep, Program, Source, Step


class _CannotInfer(Exception):
    pass


class InferredProgram:
    """Each step's inferred outputs, from the shapes of the inputs and the columns.

    After a step whose sizes depend on entries, all sizes are bounds. A rule may refuse those and
    yet accept the real ones, so that step and the ones that read it are left out. Any other
    refusal is certain, and is raised as running the step would raise it.
    """

    def __init__(
        self,
        program: Program,
        inputs: Mapping[str, Any],
        read_column: Callable[[ColumnName], Value],
        ctx: ExecContext,
    ) -> None:
        self.steps: dict[str, Inferred[Any]] = {}
        self.columns: dict[ColumnName, Value] = {}
        # The sizes of these steps' outputs are only bounds.
        self.bounded: set[str] = set()
        # The results that are weak numbers. For a bounded step, only the number's kind is right.
        self._numbers: dict[str, Scalar] = {}
        self._program, self._inputs, self._read_column = program, inputs, read_column
        self._ctx = ctx
        for step in program.steps:
            try:
                self._add(step)
            except _CannotInfer:
                self.bounded.add(step.id)

    @property
    def is_complete(self) -> bool:
        return len(self.steps) == len(self._program.steps)

    @property
    def output_bytes(self) -> int:
        """The most bytes that the program returns. It must be `is_complete`."""
        if self._program.outputs is None:
            return self.steps[self._program.steps[-1].id].most_output_bytes
        return sum(getattr(self._fetch(s), "nbytes", 0) for s in self._program.outputs.values())

    def column_of(self, step: Step, name: str) -> Value | None:
        """The stored column that is this input, if one is."""
        given = self._given(step.inputs[name]) if name in step.inputs else None
        return self._fetch(given) if isinstance(given, ColumnName) else None

    def _add(self, step: Step) -> None:
        fetched = {name: self._fetch(source) for name, source in step.inputs.items()}
        inputs = {name: each for name, each in fetched.items() if each is not None}
        stored = [
            name for name, each in step.inputs.items() if isinstance(self._given(each), ColumnName)
        ]
        is_certain = all(
            source.step not in self.bounded for source in step.sources if type(source) is FromStep
        )
        if step.references:
            step = resolved(step, self._known_value)
        try:
            if step.id and weak_numbers.is_arithmetic(step.op, inputs):
                number = self._numbers[step.id] = weak_numbers.evaluate(step.op, inputs)
                inferred: Inferred[Any] = view(weak_numbers.type_of(number))
            else:
                inferred = prepare(step, inputs, stored, self._ctx).inferred
        except TensorwireError as failure:
            if not is_certain:
                raise _CannotInfer from None
            raise step_error(step, inputs, failure) from None
        self.steps[step.id] = inferred
        if step.id and step.op.weak_result == "always":
            is_certain &= type(inferred.details) is int
            self._numbers[step.id] = inferred.details if is_certain else 1
        if not is_certain or any(tensor_type.is_bound for tensor_type in inferred.distinct_outputs):
            self.bounded.add(step.id)

    def _known_value(self, source: Source) -> Any:
        if type(source) is FromStep and (
            source.step in self.bounded or source.step not in self._numbers
        ):
            raise _CannotInfer
        return self._fetch(source)

    def _given(self, source: Source | list[Source]) -> Any:
        return self._inputs.get(source.name) if isinstance(source, FromCaller) else source

    def _fetch(self, source: Source | list[Source]) -> Any:
        given = self._given(source)
        if isinstance(given, list):
            return [self._fetch(each) for each in given]
        if isinstance(given, FromStep):
            if given.step in self._numbers:
                return self._numbers[given.step]
            inferred = self.steps.get(given.step)
            if inferred is None or given.output not in inferred.named:
                raise _CannotInfer
            return inferred.named[given.output]
        if isinstance(given, ColumnName):
            if given not in self.columns:
                self.columns[given] = self._read_column(given)
            return self.columns[given]
        if isinstance(given, FromParameter):
            given = self._program.parameters[given]
        operand: Any = given.value if isinstance(given, Constant) else given
        return typed(operand) if isinstance(operand, np.ndarray | Ragged | Nullable) else operand
