"""The client's methods, run in the caller's own process."""

from __future__ import annotations

import json
from collections.abc import Hashable, Mapping
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any, Self

import numpy as np

from tensorwire._core.arguments import Written, bundled, operands, plain, plan_arguments
from tensorwire._core.errors import (
    TensorwireError,
    about,
)
from tensorwire._core.expressions import Input
from tensorwire._core.values import Value, with_decoded_text
from tensorwire._explanation import Explanation
from tensorwire._generated.sync_ops import Ops
from tensorwire._op_as_plan import as_plan, has_expression
from tensorwire._pipeline import PlanLike, origins_of, plan_text, with_origin
from tensorwire._tables import Tables

from ..engine.binding import canonical, missing_input
from ..engine.bound_step import by_name
from ..engine.executor import execute
from ..engine.parameters import as_parameter
from ..engine.prepared import CACHE, key_of
from ..engine.program import Call, single_op
from ..engine.replay import replayed
from ..ops.catalog import find_op
from ..resources.limits import Limits
from ..resources.machine import default_data_dir
from ..runtime.service import Service
from .embedded_tables import run_table_call

# Floats are left out, since 0.0 and -0.0 are equal.
_HASHED_KINDS = frozenset({bool, int, str, type(None)})


class Embedded(Ops):
    """Has the methods of `tensorwire.Client`, with no HTTP, no copy of inputs and no limits.

    As in NumPy, ops that only change a shape may return a view of their input.

    Args:
        data_dir: Where tables and pipelines are kept. By default, the user's data folder.
        threads: The most threads that one call uses. By default, the CPUs available.
    """

    def __init__(
        self, data_dir: str | PathLike[str] | None = None, threads: int | None = None
    ) -> None:
        folder = default_data_dir() if data_dir is None else Path(data_dir)
        self._service = Service(folder, threads, Limits())
        self._uncounted = self._service.new_context()
        self.tables = Tables(partial(run_table_call, self._service))
        self.pipelines = Pipelines(self._service)

    def __repr__(self) -> str:
        return f"Embedded({str(self._service.folder.root)!r}, threads={self._service.pool.threads})"

    def run(
        self,
        plan: PlanLike | str,
        params: Mapping[str, Any] | None = None,
        /,
        **inputs: Input | None,
    ) -> dict[str, Value]:
        """Run a `Pipeline`, a plan as a dict, or a stored pipeline by name; gives its outputs."""
        return self._run_plan(plan, params, inputs)

    def explain(
        self,
        plan: PlanLike | str,
        params: Mapping[str, Any] | None = None,
        /,
        **inputs: Input | None,
    ) -> Explanation:
        """Run a plan, and print each step's shapes, time and memory, and what was fused."""
        reply: dict[str, Any] = {}
        self._run_plan(plan, params, inputs, reply)
        explanation = Explanation(reply, origins_of(plan))
        print(explanation)
        return explanation

    def _run_plan(
        self,
        plan: PlanLike | str,
        params: Mapping[str, Any] | None,
        inputs: Mapping[str, Any],
        explanation: dict[str, Any] | None = None,
    ) -> dict[str, Value]:
        try:
            return self._execute(self._plan_call(plan, plan_arguments(params, inputs), explanation))
        except TensorwireError as failure:
            raise with_origin(failure, plan) from None

    def _plan_call(
        self, plan: PlanLike | str, arguments: dict[str, Any], explanation: dict[str, Any] | None
    ) -> Call:
        ctx = self._uncounted
        if isinstance(plan, str):
            checked = self._service.pipeline(plan, ctx)
        else:
            checked = self._service.plan_in_text(plan_text(plan), ctx)
        inputs = {name: arguments.pop(name) for name in checked.inputs if name in arguments}
        for name, given in arguments.items():
            if given is None or isinstance(given, int | float | str | list | tuple):
                arguments[name] = given if type(given) is Written else plain(given)
            elif name in checked.parameters:
                arguments[name] = as_parameter(operands({name: given})[name], ctx)
        return Call(checked.program(arguments), operands(inputs), explanation)

    def info(self) -> dict[str, Any]:
        """The version, the devices and the limits in force."""
        return self._service.info() | {"limits": {}}

    def close(self) -> None:
        self._service.tables.wait_for_compactions()  # A short program would never finish one.
        self._service.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _call(
        self, op: str, inputs: Mapping[str, Any], attributes: Mapping[str, Any], bundle: Any = None
    ) -> Any:
        # A method names its attributes in one order. Their types count, since 1 and True are equal.
        kinds = [*map(type, values := attributes.values())]
        key = (op, *values, *kinds) if _HASHED_KINDS.issuperset(kinds) else _spelled(op, attributes)
        # With no limits and no tables, the executor would add only time to a prepared step: it
        # would double that of a tiny call. A call that fails goes there for its full message.
        if (program := CACHE.get(key)) and not self._service.scanner:
            try:
                if outputs := replayed(program, inputs, {}, self._uncounted, execute):
                    return bundled(outputs, bundle)
                prepared = CACHE.get(key_of(program.steps[0], inputs))
                if prepared and prepared.is_plain:
                    result = prepared.call(self._uncounted, inputs)
                    return (
                        result if type(result) is np.ndarray else bundled(by_name(result), bundle)
                    )
            except (TensorwireError, MemoryError):
                pass
        return bundled(self._run_op(op, inputs, attributes, key), bundle)

    def _run_op(
        self,
        name: str,
        inputs: Mapping[str, Any],
        attributes: Mapping[str, Any],
        key: Hashable = None,
    ) -> dict[str, Value]:
        if has_expression(inputs):
            plan, supplied = as_plan(name, inputs, attributes)
            return self._run_plan(plan, None, supplied)
        with about(name):
            if (program := CACHE.get(key)) is None:
                attributes = {each: plain(value) for each, value in attributes.items()}
                if (program := CACHE.get(key := key or f"{name}{attributes}")) is None:
                    CACHE.keep(key, program := single_op(find_op(name), attributes))
            converted = canonical(operands(inputs), program.aliases)
        return self._execute(Call(program, converted))

    def _execute(self, call: Call) -> dict[str, Value]:
        program, inputs = call.program, call.inputs
        for name, declared in program.inputs.items():
            if declared.required and name not in inputs:
                with about(program.title):
                    raise missing_input(program, name)
        outputs = self._service.execute(call, self._service.new_context())
        return {name: with_decoded_text(value) for name, value in outputs.items()}


def _spelled(op: str, attributes: Mapping[str, Any]) -> str | None:
    """A key for attributes that may also be floats, or lists of numbers such as axes."""
    for value in attributes.values():
        items = value if type(value) in (list, tuple) else (value,)
        if not all(type(each) is float or type(each) in _HASHED_KINDS for each in items):
            return None
    return f"{op}{attributes}"


def _document(plan: PlanLike) -> Any:
    """The plan goes through JSON, so that it means exactly what it means to a server."""
    return json.loads(plan_text(plan))


class Pipelines:
    """As `Client.pipelines`."""

    def __init__(self, service: Service) -> None:
        self._service = service

    def put(self, name: str, plan: PlanLike) -> None:
        """Check a plan and store it, or replace it."""
        try:
            self._service.put_pipeline(name, _document(plan))
        except TensorwireError as failure:
            raise with_origin(failure, plan) from None

    def get(self, name: str) -> dict[str, Any]:
        """The stored plan."""
        return dict(self._service.pipelines.get(name))

    def delete(self, name: str) -> None:
        """Remove a stored plan."""
        self._service.pipelines.delete(name)

    def list(self) -> list[str]:
        """The names of the stored plans."""
        return self._service.pipelines.names()
