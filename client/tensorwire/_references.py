"""What a `Pipeline`'s methods pass to one another."""

from dataclasses import dataclass
from typing import TypeAlias

from ._core.errors import invalid_plan
from ._core.expressions import Input, Ref
from ._core.lazy import Lazy
from ._core.parameters import Param


@dataclass(frozen=True, eq=False)
class Slices(Lazy):
    """The outputs of `unstack`, whose number is known only at run time. Index it to use one."""

    _step: Ref

    def __getitem__(self, position: int) -> Ref:
        if position < 0:
            raise invalid_plan("slices are counted from 0; their number is not known yet")
        return Ref(f"{self._step._text}.out{position}", self._step._owner)


StepInput: TypeAlias = Ref | Param | Input
