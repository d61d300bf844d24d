"""A plan's parameters, as its builder refers to them."""

from dataclasses import dataclass


@dataclass(frozen=True, repr=False)
class Param:
    """An attribute or an input whose value each run may choose; see `Pipeline.param`."""

    _name: str

    def __repr__(self) -> str:
        return f"Param({self._name!r})"
