"""What a `Pipeline`'s methods pass to one another."""

from dataclasses import dataclass
from typing import TypeAlias

from ._core.errors import invalid_plan
from ._core.expressions import Ref
from ._core.parameters import Param
from ._core.values import Input


@dataclass(frozen=True)
class Slices:
    """The outputs of `unstack`, whose number is known only at run time. Index it to use one."""

    _step: Ref

    def __getitem__(self, position: int) -> Ref:
        if position < 0:
            raise invalid_plan("slices are counted from 0; their number is not known yet")
        return Ref(f"{self._step._text}.out{position}", self._step._owner)

    # Without this, Python would iterate by indexing, and never stop.
    __iter__ = None


StepInput: TypeAlias = Ref | Param | Input
