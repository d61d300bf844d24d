"""Rewrites chains of steps so that their large intermediate is never built."""

from collections import Counter
from collections.abc import Iterable

from ...ops.framework.declaration import Role
from ..program import FromStep, Fusion, Source, Step
from . import filtered_search, gather_reduce, matmul_extreme, matmul_topk, pointwise
from .float32_scores import with_float32_scores

_REWRITES = (gather_reduce, matmul_extreme, matmul_topk, filtered_search)


def fused(steps: list[Step], outputs: Iterable[Source]) -> list[Step | Fusion]:
    outputs = list(outputs)
    uses = Counter([*(source for step in steps for source in step.sources), *outputs])
    # An intermediate can be skipped only if nothing else reads it.
    producers: dict[Source, Step] = {step.result: step for step in steps}
    private = {result: step for result, step in producers.items() if uses[result] == 1}

    def producer(step: Step, name: str, role: Role | None = None) -> Step | None:
        source = step.inputs.get(name)
        found = private.get(source) if isinstance(source, FromStep) else None
        return found if found and role in (None, found.op.role) else None

    schedule: dict[str, Step | Fusion] = {}
    for step in steps:
        schedule[step.id] = step
        for rewrite in _REWRITES:
            if chain := rewrite.chain_to(step, producer):
                for earlier in chain[:-1]:
                    del schedule[earlier.id]
                otherwise = pointwise.joined(list(chain[:-1]), step.sources)
                schedule[step.id] = Fusion(chain, rewrite.attempt, otherwise)
    return pointwise.joined([with_float32_scores(n, producers) for n in schedule.values()], outputs)
