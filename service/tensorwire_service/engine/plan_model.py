"""The JSON form of a plan, and errors for a document that is not in it."""

import re
from collections.abc import Mapping
from typing import Annotated, Any, NamedTuple

from pydantic import BaseModel, ConfigDict, Discriminator, Field, Tag, ValidationError

from tensorwire._core.errors import error, invalid_plan, label, shown

from ..ops.framework.declaration import Op
from ..resources.limits import Limits


class Origin(NamedTuple):
    """Where in an `expr` something was written."""

    # The id of the step that has the text.
    step: str
    line: int
    column: int
    # The text there, cut short if it is long.
    fragment: str

    def title(self, op: str = "") -> str:
        place = f"line {self.line}, column {self.column}: {shown(self.fragment)}"
        return f"step {label(self.step)} ({op}{op and ' '}at {place})"


class OpStep(NamedTuple):
    """A step of one op, with its inputs and attributes still in their JSON form."""

    id: str
    op: Op
    inputs: dict[str, Any]
    attrs: Mapping[str, Any]
    origin: Origin | None = None

    @property
    def title(self) -> str:
        name = self.op.name
        return self.origin.title(name) if self.origin else f"step {label(self.id)} ({name})"


class StepModel(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, title="Step")

    id: str = Field(description="Unique, and without a dot.")
    op: str
    inputs: dict[str, Any] = Field(
        {}, description='References, lists of them, literals, or {"param": "k"}.'
    )
    attrs: dict[str, Any] = Field(
        {}, description='"$k" takes the query parameter k, and {"ref": "n"} the value of n.'
    )


class TextStepModel(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, title="TextStep")

    id: str = Field(description="Unique, and without a dot.")
    expr: str = Field(
        description="In Python's syntax, with ops for functions: topk(q @ items.embedding.T, k=k)"
    )


def _kind_of(step: Any) -> str:
    return "expr" if isinstance(step, dict) and "expr" in step else "op"


_Step = Annotated[
    Annotated[StepModel, Tag("op")] | Annotated[TextStepModel, Tag("expr")], Discriminator(_kind_of)
]


class PlanModel(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, title="Plan")

    steps: list[_Step]
    outputs: dict[str, str] = Field(min_length=1, description="A reference for each result.")
    params: dict[str, Any] = Field({}, description="The defaults of parameters.")


def parsed(document: Any, limits: Limits) -> PlanModel:
    if not isinstance(document, dict):
        raise invalid_plan(f"a plan is an object with steps and outputs, not {shown(document)}")
    for key, limit in (("steps", limits.max_steps), ("outputs", limits.max_outputs)):
        if isinstance(items := document.get(key), list | dict) and len(items) > limit:
            raise error("limit_exceeded", f"{len(items):,} {key} exceed max_{key}, {limit:,}")
    try:
        return PlanModel.model_validate(document)
    except ValidationError as failure:
        # A misspelt key also makes one go missing; the misspelling says more.
        fault = min(failure.errors(), key=lambda each: each["type"] != "extra_forbidden")
    path = [label(str(part)) for part in fault["loc"]]
    subject, keys = "the plan", "steps, outputs and params"
    if len(fault["loc"]) > 1 and path[0] == "steps":
        step = document["steps"][fault["loc"][1]]
        name = step.get("id") if isinstance(step, dict) else None
        subject = f"step {label(name)}" if isinstance(name, str) else f"steps[{fault['loc'][1]}]"
        keys = "id and expr" if _kind_of(step) == "expr" else "id, op, inputs and attrs"
        path = path[3:]  # The third is the step's kind.
    reason = {
        "missing": "is missing",
        "extra_forbidden": f"is not one of {keys}",
        "model_type": f"should be an object with {keys}",
    }.get(fault["type"]) or re.sub(r"^\w+ ", "", fault["msg"])
    raise invalid_plan(f"{subject}: {'.'.join(path) or 'it'} {reason}")
