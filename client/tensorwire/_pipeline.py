"""Builds a plan by calling ops."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from copy import deepcopy
from typing import Any, TypeAlias

from ._core.arguments import holds_times, operands, plain
from ._core.errors import TensorwireError, about, invalid_plan, label, listed
from ._core.expressions import Column, Expression, Param, Ref, with_transposing_folded
from ._core.formats.json import from_value
from ._core.numbers import json_number
from ._core.origins import Origin, caller
from ._core.values import Several, as_value
from ._generated.pipeline_ops import Ops
from ._references import Slices, results_of

_NO_DEFAULT: Any = object()


class Pipeline(Ops):
    """Steps to run in one request. It has a method for each op, which adds a step.

    Operators and indexing on what those return add steps too, once their result is used.

    ```python
    p = Pipeline()
    rows = column("items", "embedding")[p.input("history")]
    p.output(user=p.mean(rows, axis=1))
    tw.run(p, history=history)["user"]
    ```
    """

    # The plan as JSON, from a run until the next change.
    _text = ""

    def __init__(self) -> None:
        self._steps: list[dict[str, Any]] = []
        self._outputs: dict[str, Any] = {}
        self._defaults: dict[str, Any] = {}
        self._input_names: dict[str, None] = {}
        # The inputs and parameters that the plan names.
        self._used: set[str] = set()
        # The step that each expression has become.
        self._expressions: dict[object, str] = {}
        # Apart from the plan, so that the same steps are the same plan wherever they were written.
        self._origins: dict[str, Origin] = {}

    def __copy__(self) -> Pipeline:
        """One that shared its steps could change them unnoticed."""
        return deepcopy(self)

    def __repr__(self) -> str:
        return (
            f"<Pipeline of {len(self._steps)} step{'s' * (len(self._steps) != 1)}; "
            f"inputs: {listed(self._input_names)}; outputs: {listed(self._outputs)}>"
        )

    def input(self, name: str) -> Ref:
        """A value that each run supplies under this name."""
        if not name or name.startswith("@"):
            raise invalid_plan(f"{label(name)} is no input name; for a table, use column()")
        self._input_names[name] = None
        return Ref(name, self)

    def param(self, name: str, default: Any = _NO_DEFAULT) -> Param:
        """An attribute or a small input that each run supplies by name, or else its default."""
        if default is not _NO_DEFAULT:
            self._defaults[name], self._text = self._attribute(default), ""
            self._used.add(name)
        return Param(name)

    def output(self, **outputs: Ref | Column) -> None:
        """Name the values that a run returns, in order."""
        for name, value in outputs.items():
            if not isinstance(value, Ref | Column) or isinstance(value, Param):
                raise invalid_plan(f"the output {name} is a {type(value).__name__}, not one value")
            self._outputs[name], self._text = self._source(name, value), ""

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
        if op == "matmul":
            inputs, attributes = with_transposing_folded(inputs, attributes)
        step = self._add_step(op, inputs, attributes, caller())
        return results_of(Ref(step, self), bundle, outputs)

    def _add_step(
        self, op: str, inputs: Mapping[str, Any], attributes: Mapping[str, Any], origin: Origin
    ) -> str:
        with about(op):
            sources = {n: self._source(n, x) for n, x in inputs.items() if x is not None}
            attrs = {name: self._attribute(value) for name, value in attributes.items()}
        step = f"{op.replace('.', '_')}_{len(self._steps) + 1}"
        self._steps.append({"id": step, "op": op, "inputs": sources, "attrs": attrs})
        self._origins[step], self._text = origin, ""
        return step

    def _step_of(self, expression: Expression) -> str:
        """Adds it if it is new, after its operands. A long sum would be too deep for recursion."""
        known, pending = self._expressions, [expression]
        while pending:
            last = pending[-1]
            parts = [x for x in last._operands() if isinstance(x, Expression)]
            if parts := [x for x in parts if x._key not in known]:
                pending += reversed(parts)
            elif pending.pop()._key not in known:
                try:
                    known[last._key] = self._add_step(
                        last._op, last._inputs, last._attributes, last._origin
                    )
                except TensorwireError as failure:
                    raise _made_at(last._origin, failure) from None
        return known[expression._key] + expression._output

    def _source(self, name: str, given: Any) -> Any:
        if isinstance(given, Several):
            return [self._source(name, each) for each in given]
        if isinstance(given, Expression):
            return self._step_of(given)
        if isinstance(given, Param):
            self._used.add(given._name)
            return {"param": given._name}
        if isinstance(given, str):
            return {"text": given}
        if isinstance(given, Ref):
            if given._owner is not self:
                raise invalid_plan(f"{name} belongs to another Pipeline")
            self._used.add(given._text)
            return given._text
        if isinstance(given, Slices) or (isinstance(given, tuple) and Ref in map(type, given)):
            raise invalid_plan(f"{name} is all the outputs of a step; choose one of them")
        if isinstance(given, Column):
            return str(given)
        operand = operands({name: given})[name]
        if not isinstance(operand, int | float):
            return from_value(as_value(operand))
        # A string would be a reference, so a number that JSON lacks is wrapped.
        return {"number": text} if isinstance(text := json_number(operand), str) else operand

    def _attribute(self, value: Any) -> Any:
        if isinstance(value, Ref | Column):
            source = self._source("an attribute", value)
            return f"${value._name}" if isinstance(value, Param) else {"ref": source}
        if isinstance(value, list | tuple) and not holds_times(value):
            return [self._attribute(each) for each in value]
        value = plain(value)
        return json_number(value) if isinstance(value, float) else value


PlanLike: TypeAlias = Pipeline | Mapping[str, Any]


def plan_text(plan: PlanLike) -> str:
    if not isinstance(plan, Pipeline):
        return _as_json(plan)
    plan._text = text = plan._text or _as_json(plan)
    return text


def _as_json(plan: PlanLike) -> str:
    try:
        document = plan._document() if isinstance(plan, Pipeline) else dict(plan)
        if isinstance(params := document.get("params"), Mapping):  # A list of times is one value.
            document["params"] = {n: plain(x) if holds_times(x) else x for n, x in params.items()}
        return json.dumps(document, separators=(",", ":"), default=plain)
    except (TypeError, ValueError) as cause:
        raise invalid_plan(f"a plan is a Pipeline, or a dict that JSON can hold: {cause}") from None


def origins_of(plan: object) -> Mapping[str, Origin]:
    return plan._origins if isinstance(plan, Pipeline) else {}


def with_origin(failure: TensorwireError, plan: object) -> TensorwireError:
    """If the failure names a step of a `Pipeline`, it then also says which line made that."""
    named = re.search(r"\bstep (\w+)", failure.detail)
    origin = named and origins_of(plan).get(named[1])
    return _made_at(origin, failure) if origin else failure


def _made_at(origin: Origin, failure: TensorwireError) -> TensorwireError:
    return type(failure)(failure.code, f"{failure.detail}\n  made at {origin}", failure.status)
