"""One op's call as a plan, which it has to be if an input is an expression on columns."""

from collections.abc import Mapping
from operator import attrgetter
from typing import Any

from ._core.errors import invalid_input
from ._core.expressions import ColumnExpression, OnColumns
from ._core.values import Several, is_weak
from ._pipeline import Pipeline
from ._references import Slices


def has_expression(inputs: Mapping[str, Any]) -> bool:
    for given in inputs.values():
        kind = type(given)
        if kind is ColumnExpression or (kind is Several and ColumnExpression in map(type, given)):
            return True
    return False


def as_plan(
    op: str, inputs: Mapping[str, Any], attributes: Mapping[str, Any], *, any_output: bool = False
) -> tuple[Pipeline, dict[str, Any]]:
    """The plan and its inputs. Its outputs are the op's, unless `any_output` will do."""
    pipeline, supplied = Pipeline(), {}

    def operand(name: str, given: Any) -> Any:
        if isinstance(given, Several):
            return [operand(f"{name}{place}", each) for place, each in enumerate(given)]
        if given is None or is_weak(given) or isinstance(given, OnColumns | str):
            return given
        supplied[name] = given
        return pipeline.input(name)

    operands = {name: operand(name, given) for name, given in inputs.items()}
    result = attrgetter(op)(pipeline)(**operands, **attributes)
    if isinstance(result, Slices):
        if not any_output:
            raise invalid_input(f"{op} takes an expression only in a Pipeline")
        result = result[0]
    pipeline.output(**result._asdict() if hasattr(result, "_asdict") else {"out": result})
    return pipeline, supplied
