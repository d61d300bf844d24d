"""A plan's parameters, as its builder refers to them."""

from dataclasses import dataclass
from typing import Any

from .lazy import Lazy


@dataclass(frozen=True, repr=False, eq=False)
class Param(Lazy):
    """An attribute or an input whose value each run may choose; see `Pipeline.param`."""

    _name: str

    __array_ufunc__ = None
    __hash__ = Lazy.__hash__

    def __eq__(self, other: object) -> Any:
        if isinstance(other, Lazy) and not isinstance(other, Param):
            return NotImplemented  # The reference or column makes the comparison.
        raise TypeError(f"{self!r} has no value until the plan runs; compare it with p.equal(x, y)")

    def __repr__(self) -> str:
        return f"Param({self._name!r})"
