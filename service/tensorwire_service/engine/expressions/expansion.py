"""Gives a plan's steps as steps of one op each."""

from tensorwire._core.errors import about, invalid_plan, label

from ...ops.catalog import find_op
from ...resources.context import ExecContext
from ...resources.limits import Limits
from ..plan_model import OpStep, PlanModel


def expand_steps(
    model: PlanModel, limits: Limits, ctx: ExecContext | None = None
) -> tuple[list[OpStep], dict[str, str]]:
    """The plan's steps and outputs. The work counts toward the request, if there is one."""
    steps: dict[str, OpStep] = {}
    for step in model.steps:
        if not step.id or "." in step.id or step.id.startswith("@"):
            raise invalid_plan(f"step {label(step.id)}: an id has no dot, and no @ in front")
        if step.id in steps:
            raise invalid_plan(f"two steps have the id {label(step.id)}")
        with about(f"step {label(step.id)}"):
            op = find_op(step.op, "invalid_plan")
        steps[step.id] = OpStep(step.id, op, step.inputs, step.attrs)
    return list(steps.values()), model.outputs
