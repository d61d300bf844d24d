"""Builds a plan by calling ops."""

import json
from collections.abc import Mapping
from copy import deepcopy
from typing import Any, TypeAlias

from ._core.arguments import Several, bundled, operands, plain
from ._core.errors import about, invalid_plan, label
from ._core.formats.json import from_value
from ._core.numbers import spelled
from ._core.values import Column, as_value
from ._generated.pipeline_ops import Ops
from ._references import Param, Ref, Slices

_NO_DEFAULT: Any = object()


class Pipeline(Ops):
    """Steps to run in one request. It has a method for each op, which adds a step.

    ```python
    p = Pipeline()
    rows = p.gather(column("items", "embedding"), p.input("history"))
    p.output(user=p.mean(rows, axis=1))
    tw.run(p, history=history)["user"]
    ```
    """

    def __init__(self) -> None:
        self._steps: list[dict[str, Any]] = []
        self._outputs: dict[str, Any] = {}
        self._defaults: dict[str, Any] = {}

    def input(self, name: str) -> Ref:
        """A value that each run supplies under this name."""
        if not name or name.startswith("@"):
            raise invalid_plan(f"{label(name)} is no input name; for a table, use column()")
        return Ref(name, self)

    def param(self, name: str, default: Any = _NO_DEFAULT) -> Param:
        """An attribute that each run supplies under this name, unless it has a default."""
        if default is not _NO_DEFAULT:
            self._defaults[name] = _attribute(default)
        return Param(name)

    def output(self, **outputs: Ref | Column) -> None:
        """Name the values that a run returns, in order."""
        for name, value in outputs.items():
            if not isinstance(value, Ref | Column):
                raise invalid_plan(f"the output {name} is a {type(value).__name__}, not one value")
            self._outputs[name] = self._source(name, value)

    def to_dict(self) -> dict[str, Any]:
        """The plan, ready for `json.dump`."""
        return deepcopy(self._document())

    def _document(self) -> dict[str, Any]:
        params = {"params": self._defaults} if self._defaults else {}
        return {"steps": self._steps, "outputs": self._outputs, **params}

    def _call(
        self,
        op: str,
        inputs: Mapping[str, Any],
        attributes: Mapping[str, Any],
        bundle: Any = None,
        outputs: tuple[str, ...] = (),
    ) -> Any:
        step = f"{op.replace('.', '_')}_{len(self._steps) + 1}"
        with about(op):
            sources = {n: self._source(n, x) for n, x in inputs.items() if x is not None}
            attrs = {name: _attribute(value) for name, value in attributes.items()}
        self._steps.append({"id": step, "op": op, "inputs": sources, "attrs": attrs})
        if bundle is list:
            return Slices(Ref(step, self))
        if len(outputs) < 2:
            return Ref(step, self)
        return bundled({name: Ref(f"{step}.{name}", self) for name in outputs}, bundle)

    def _source(self, name: str, given: Any) -> Any:
        if isinstance(given, Several):
            return [self._source(name, each) for each in given]
        if isinstance(given, Ref):
            if given._owner is not self:
                raise invalid_plan(f"{name} belongs to another Pipeline")
            return given._text
        if isinstance(given, Slices) or (isinstance(given, tuple) and Ref in map(type, given)):
            raise invalid_plan(f"{name} is all the outputs of a step; choose one of them")
        operand = operands({name: given})[name]
        if isinstance(operand, Column):
            return str(operand)
        if not isinstance(operand, int | float):
            return from_value(as_value(operand))
        # A string would be a reference, so a number that JSON lacks is wrapped.
        return {"number": text} if isinstance(text := spelled(operand), str) else operand


PlanLike: TypeAlias = Pipeline | Mapping[str, Any]


def _attribute(value: Any) -> Any:
    if isinstance(value, Param):
        return f"${value._name}"
    if isinstance(value, list | tuple):
        return [_attribute(each) for each in value]
    value = plain(value)
    return spelled(value) if isinstance(value, float) else value


def plan_text(plan: PlanLike) -> str:
    try:
        document = plan._document() if isinstance(plan, Pipeline) else dict(plan)
        return json.dumps(document, separators=(",", ":"), default=plain)
    except (TypeError, ValueError) as cause:
        raise invalid_plan(f"a plan is a Pipeline, or a dict that JSON can hold: {cause}") from None
