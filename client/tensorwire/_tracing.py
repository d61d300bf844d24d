"""`@pipeline`: calls a function on references, and keeps what it did as a plan."""

import dis
import inspect
from collections.abc import Callable, Container, Mapping
from types import CodeType
from typing import Any

from ._core.errors import invalid_plan
from ._core.expressions import IS_TRACING, Column, Param, Ref
from ._numpy.support import at_least
from ._pipeline import Pipeline


def pipeline(function: Callable[..., Any]) -> Pipeline:
    """Make a `Pipeline` of a function written for NumPy arrays. The function is called once, now.

    Its positional arguments are inputs. Those that are keyword-only, or have a default, are
    parameters. It returns a dict of outputs, a tuple (`out0`, `out1`, ...) or one value (`out`).

    ```python
    @pipeline
    def standardise(x, *, eps=1e-6):
        return (x - x.mean(axis=0)) / (x.std(axis=0) + eps)

    tw.run(standardise, x=[[1, 2], [3, 8]], eps=0)["out"]
    ```
    """
    plan, signature = Pipeline(), inspect.signature(function)
    arguments = {name: _argument(plan, each) for name, each in signature.parameters.items()}
    if code := getattr(inspect.unwrap(function), "__code__", None):
        _refuse_identity_tests(code, arguments)
    call = inspect.BoundArguments(signature, arguments)
    token = IS_TRACING.set(True)
    try:
        outputs = _by_name(function(*call.args, **call.kwargs))
    finally:
        IS_TRACING.reset(token)
    for name, value in outputs.items():
        is_reference = isinstance(value, Ref | Column) and not isinstance(value, Param)
        plan.output(**{name: value if is_reference else at_least(value, 0)})
    for name, value in arguments.items():
        if name not in plan._used:
            plan.size(value)  # The step is never run, but with it a call may give the argument.
    return plan


def _argument(plan: Pipeline, declared: inspect.Parameter) -> Ref:
    if declared.kind in (declared.VAR_POSITIONAL, declared.VAR_KEYWORD):
        raise invalid_plan(f"a pipeline's arguments need names, so it cannot take {declared}")
    if declared.default is not declared.empty:
        return plan.param(declared.name, declared.default)
    is_parameter = declared.kind is declared.KEYWORD_ONLY
    return plan.param(declared.name) if is_parameter else plan.input(declared.name)


def _by_name(result: Any) -> Mapping[str, Any]:
    if result is None:
        raise invalid_plan("the function returned nothing, so its pipeline has no output")
    if isinstance(result, tuple):
        names = getattr(result, "_fields", (f"out{place}" for place in range(len(result))))
        return dict(zip(names, result, strict=True))
    return result if isinstance(result, Mapping) else {"out": result}


def _refuse_identity_tests(code: CodeType, arguments: Container[str]) -> None:
    """Python answers `x is None` by itself, once and for all runs, so only the code shows it."""
    instructions = list(dis.get_instructions(code))
    for place, test in enumerate(instructions):
        operands = 2 if test.opname == "IS_OP" else int(test.opname.endswith("_NONE"))
        for load in instructions[place - operands : place]:
            loaded = load.argval if isinstance(load.argval, tuple) else (load.argval,)
            is_variable = load.opname.startswith(("LOAD_FAST", "LOAD_DEREF"))
            if is_variable and (name := next((n for n in loaded if n in arguments), None)):
                line = test.positions.lineno if test.positions else code.co_firstlineno
                raise invalid_plan(
                    f"{code.co_filename}:{line} tests {name} with `is`, which cannot see what a "
                    f"run gives; write {name}.is_null(), or {name}.fill_null(value)"
                )
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            _refuse_identity_tests(inner, [name for name in inner.co_freevars if name in arguments])
