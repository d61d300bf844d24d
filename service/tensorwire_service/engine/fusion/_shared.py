from typing import Protocol

from ...ops._declaration import Role
from ..program import Step


class Producer(Protocol):
    def __call__(self, step: Step, name: str, role: Role) -> Step | None:
        """The step behind this input, if its op has that role and runs for this step alone."""
