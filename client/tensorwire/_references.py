"""What a `Pipeline`'s methods pass to one another."""

from dataclasses import dataclass, field
from typing import Any, TypeAlias

from ._core.errors import invalid_plan
from ._core.values import Input


@dataclass(frozen=True)
class Ref:
    """A value that a pipeline will have when it runs: an input, or a step's output."""

    _text: str
    _owner: Any = field(repr=False)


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


@dataclass(frozen=True)
class Param:
    """An attribute whose value each run may choose; see `Pipeline.param`."""

    _name: str


StepInput: TypeAlias = Ref | Input
