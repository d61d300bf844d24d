"""What a `Pipeline`'s methods pass to one another."""

from dataclasses import dataclass
from typing import Any, TypeAlias

from ._core.arguments import bundled
from ._core.errors import invalid_plan
from ._core.expressions import Input, Ref
from ._core.lazy import Lazy


@dataclass(frozen=True, eq=False)
class Slices(Lazy):
    """The outputs of `unstack`, whose number is known only at run time. Index it to use one."""

    _step: Ref

    def __getitem__(self, position: int) -> Ref:
        if position < 0:
            raise invalid_plan("slices are counted from 0; their number is not known yet")
        return self._step._part(f"out{position}")


def results_of(step: Ref, bundle: Any, outputs: tuple[str, ...]) -> Any:
    """What an op's method returns for its step."""
    if bundle is list:
        return Slices(step)
    if len(outputs) < 2:
        return step
    return bundled({name: step._part(name) for name in outputs}, bundle)


StepInput: TypeAlias = Ref | Input
