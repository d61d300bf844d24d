"""Finds the steps that only give a search its filter, weight or bias, which a GPU can compute."""

from collections.abc import Callable

from ..ops.framework.declaration import Role
from ..search.params import COMPUTED
from .program import Fusion, Program, Source, Step, flattened


def steps_to_record(program: Program, scans_there: Callable[[Step], bool]) -> set[Step]:
    """Gives those steps, with their searches. `scans_there` is asked of each search."""
    needed: set[Source] = set((program.outputs or {}).values())
    needed.update(s for node in program.schedule if type(node) is Fusion for s in node.also_reads)
    chosen = set()
    for step in reversed(program.steps):
        op, passed_on = step.op, tuple[str, ...]()
        if op.role is Role.SEARCH:
            passed_on = COMPUTED if step.inputs.keys() & COMPUTED and scans_there(step) else ()
        elif step.result not in needed:
            passed_on = tuple(op.inputs) if op.is_elementwise else ("x",) * (op.name == "isin")
        if passed_on:
            chosen.add(step)
        others = (source for name, source in step.inputs.items() if name not in passed_on)
        needed.update(flattened(others), step.references)
    return chosen
