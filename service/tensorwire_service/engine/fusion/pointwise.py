"""Elementwise steps that lead to one result, run as one formula."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from tensorwire._core.dtypes import Tensor
from tensorwire._core.errors import TensorwireError
from tensorwire._core.values import Value

from ...kernels.drivers import evaluate, is_in_gpu_worker
from ...kernels.formula import FormulaBuilder, PerSequence, Refused, Term, operand
from ...ops.framework.elementwise import Elementwise
from ...ops.framework.inference import Inferred
from ...resources.context import ExecContext
from ..bound_step import BoundStep, held_to
from ..program import FromStep, Fusion, Source, Step, steps_of


def joined(schedule: list[Step | Fusion], outputs: Iterable[Source]) -> list[Step | Fusion]:
    """Makes chains of the steps that no other fusion has claimed.

    A step joins a chain if nothing outside that reads it. It then runs when the last one does.
    """
    readers: dict[Source, list[Step | None]] = defaultdict(list)
    for source in outputs:
        readers[source].append(None)
    for fusion in filter(None, (n if isinstance(n, Fusion) else n.rewrite for n in schedule)):
        for source in fusion.also_reads:
            readers[source].append(None)
    for step in (step for node in schedule for step in steps_of(node)):
        for source in step.sources:
            readers[source].append(None if source in step.references else step)
    candidates = [node for node in schedule if isinstance(node, Step) and node.op.is_elementwise]
    held = _results_held(candidates, readers)

    last_of: dict[Step | None, Step] = {}
    # How many other nodes run after each candidate.
    others_after, others = {}, 0
    for node in reversed(schedule):
        if not (isinstance(node, Step) and node in held):
            others += 1
            continue
        others_after[node], last_of[node] = others, node
        last, *rivals = {last_of.get(each) for each in readers[node.result]} or [None]
        # Putting off a step that frees several results would hold more memory in the meantime.
        if last and not rivals and (len(held[node]) <= 1 or others_after[last] == others):
            last_of[node] = last

    chains: dict[Step, list[Step]] = defaultdict(list)
    for step in candidates:
        chains[last_of[step]].append(step)
    rewritten: list[Step | Fusion] = []
    for node in schedule:
        if not (isinstance(node, Step) and node in held):
            rewritten.append(node)
        elif chain := chains.get(node):
            rewritten.append(Fusion(tuple(chain), attempt) if len(chain) > 1 else node)
    return rewritten


def _results_held(
    candidates: list[Step], readers: dict[Source, list[Step | None]]
) -> dict[Step, set[Source]]:
    """The results that must be kept until each step runs, if it takes in all the steps it can."""
    held: dict[Step, set[Source]] = {}
    behind: dict[Source, set[Source]] = {}
    members = set(candidates)
    for step in candidates:
        results = (source for source in step.sources if isinstance(source, FromStep))
        held[step] = {each for source in results for each in behind.get(source, [source])}
        if members.issuperset(readers[step.result]):
            behind[step.result] = held[step]
    return held


def attempt(ctx: ExecContext, chain: list[BoundStep]) -> dict[str, Value] | str:
    if is_in_gpu_worker(ctx):
        return "the GPU worker runs elementwise steps one by one"
    held = ctx.budget.held
    try:
        return _Chain(ctx, chain).run()
    except Refused:
        pass
    except TensorwireError as failure:
        if failure.code != "invalid_input":
            raise
    # An earlier step may refuse an entry too. Running them one by one shows which is first.
    ctx.budget.release_to(held)
    return "a step of its chain is refused"


class _Chain:
    """Only shapes show which steps to build after all: one that is broadcast is computed once."""

    def __init__(self, ctx: ExecContext, chain: list[BoundStep]) -> None:
        self._ctx = ctx
        self._steps = {bound.step.result: bound for bound in chain}
        self._forecasts: dict[FromStep, Inferred[Any]] = {}
        # For each step, the earlier steps behind its inputs, by name.
        self._inner: dict[FromStep, dict[str, FromStep]] = {}
        self._built: dict[FromStep, Value] = {}
        for result, bound in self._steps.items():
            inner = self._inner[result] = {
                name: source
                for name, source in bound.step.inputs.items()
                if isinstance(source, FromStep) and source in self._steps
            }
            tensor_types = {name: self._forecasts[source].out for name, source in inner.items()}
            self._steps[result] = bound = bound.with_inputs(**tensor_types)
            self._forecasts[result] = bound.infer(ctx)

    def run(self) -> dict[str, Value]:
        for *skipped, result in self._passes():
            if skipped:
                self._built[result] = self._in_one_pass([*skipped, result])
            else:
                bound = self._steps[result]
                inputs = {name: self._built[source] for name, source in self._inner[result].items()}
                alone = BoundStep(bound.step, {**bound.inputs, **inputs}, bound.columns)
                self._built[result] = alone.run(self._ctx)["out"]
        return {"out": self._built[result]}

    def _passes(self) -> list[list[FromStep]]:
        """The steps of each pass, in order. Only the last of each is built."""
        # The passes that read each step; None for one that cannot take it in.
        wanted_by: dict[FromStep, set[FromStep | None]] = defaultdict(set)
        passes: dict[FromStep, list[FromStep]] = defaultdict(list)
        for result in reversed(self._steps):
            last, *rivals = wanted_by[result] or [None]
            last = result if last is None or rivals else last
            passes[last].append(result)
            for name, source in self._inner[result].items():
                wanted_by[source].add(last if self._fills(source, result, name) else None)
        return [steps[::-1] for steps in reversed(passes.values())]

    def _fills(self, source: FromStep, reader: FromStep, name: str) -> bool:
        """Whether each entry of the source is read just once, for the same entry of the reader."""
        own, theirs = self._forecasts[source].details, self._forecasts[reader].details
        if not (isinstance(own, Elementwise) and isinstance(theirs, Elementwise)):
            return False
        if theirs.out.ragged is None:
            return own.out.ragged is None and own.out.size == theirs.out.size
        follows = theirs.alignment.following[theirs.names.index(name)]
        return follows.padded_shape is None and own.out.size == theirs.out.size

    def _in_one_pass(self, results: list[FromStep]) -> Value:
        ctx, builder = self._ctx, FormulaBuilder()
        terms: dict[FromStep, Term] = {}
        # By identity, so that a value that is used twice is fetched once.
        operands: dict[int, tuple[Term, Tensor | PerSequence]] = {}

        def term_for(result: FromStep, position: int, name: str) -> Term:
            source = self._inner[result].get(name)
            if source in terms:
                return terms[source]
            given = self._built[source] if source else self._steps[result].inputs.get(name)
            tensor = self._forecasts[result].details.for_formula(ctx, position, given)
            return operands.setdefault(id(tensor), (operand(len(operands)), tensor))[0]

        for result in results:
            details: Elementwise = self._forecasts[result].details
            with self._steps[result].named_in_errors():
                sources = [term_for(result, *each) for each in enumerate(details.names)]
            terms[result] = builder.inline(details.formula, sources)

        inferred, tensors = self._forecasts[result], [each for _, each in operands.values()]
        out, cost = inferred.out, sum(self._forecasts[each].cost or 0 for each in results)

        def compute() -> Value:
            return out.holding(evaluate(ctx, builder.formula, tensors, out.flat_shape, out.dtype))

        with self._steps[result].named_in_errors():
            return held_to(replace(inferred, cost=cost), ctx, compute)["out"]
