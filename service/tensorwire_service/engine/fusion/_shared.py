from typing import Protocol

from ...kernels.drivers import is_in_gpu_worker
from ...ops.framework.declaration import Role
from ...resources.context import ExecContext
from ..program import Step

LEFT_TO_THE_GPU = "the GPU has no kernel for the whole chain, and its steps fit in memory"


class Producer(Protocol):
    def __call__(self, step: Step, name: str, role: Role | None = None) -> Step | None:
        """The step behind this input, if it runs for this step alone, and has any role given."""


def is_left_to_the_gpu(ctx: ExecContext, built_bytes: int) -> bool:
    """For a chain that fuses only on the host: the GPU is faster even so, if it has the room."""
    return is_in_gpu_worker(ctx) and 2 * built_bytes <= ctx.budget.room
