"""Fuses the elementwise steps that lead to one result into one formula.

A chain may end in a reduction, which then computes that formula a tile at a time.
"""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from tensorwire._core.dtypes import is_float, is_time
from tensorwire._core.errors import TensorwireError
from tensorwire._core.nulls import Nullable
from tensorwire._core.values import Value

from ...kernels.drivers import deferred
from ...kernels.formula import Formula, FormulaBuilder, Refused, Term, operand
from ...ops.framework.declaration import Role
from ...ops.framework.elementwise import Elementwise
from ...ops.framework.inference import Inferred
from ...resources.context import ExecContext
from ..bound_step import BoundStep, run_checked
from ..prepared import CACHE, PreparedStep, key_of, prepare
from ..program import FromStep, Fusion, Source, Step, steps_of

# A chain that ends in a reduction may keep so many results waiting, if all but one are light.
_MOST_HELD = 16


def joined(schedule: list[Step | Fusion], outputs: Iterable[Source]) -> list[Step | Fusion]:
    """Makes chains of the steps that no other fusion has taken.

    A step joins a chain if nothing outside that reads it. It then runs when the last one does.
    """
    readers: dict[Source, list[Step | None]] = defaultdict(list)
    for source in outputs:
        readers[source].append(None)
    for node in schedule:
        for source in node.also_reads if isinstance(node, Fusion) else ():
            readers[source].append(None)
    for step in (step for node in schedule for step in steps_of(node)):
        for source in step.sources:
            readers[source].append(None if source in step.references else step)
    steps = (node for node in schedule if isinstance(node, Step))
    candidates = [step for step in steps if step.op.is_elementwise or _reduces(step)]
    held, light = _results_held(candidates, readers), _light_results(schedule)

    last_of: dict[Step | None, Step] = {}
    # How many other nodes run after each candidate.
    others_after, others = {}, 0
    for node in reversed(schedule):
        if not (isinstance(node, Step) and node in held):
            others += 1
            continue
        others_after[node], last_of[node] = others, node
        if _reduces(node):
            others_after[node] = others = others + 1
            continue
        last, *rivals = {last_of.get(each) for each in readers[node.result]} or [None]
        if not last or rivals:
            continue
        # Putting off a step that frees several results would hold more memory in the meantime.
        spares_light = _reduces(last) and len(held[node]) <= _MOST_HELD
        if (
            len(held[node] - light if spares_light else held[node]) <= 1
            or others_after[last] == others
        ):
            last_of[node] = last

    chains: dict[Step, list[Step]] = defaultdict(list)
    for step in candidates:
        chains[last_of[step]].append(step)
    rewritten: list[Step | Fusion] = []
    for node in schedule:
        if not (isinstance(node, Step) and node in held):
            rewritten.append(node)
        elif chain := chains.get(node):
            rewritten.append(_fused(chain))
    return rewritten


def _reduces(step: Step) -> bool:
    role = step.op.role
    return role in (Role.REDUCTION, Role.STATISTIC) or step.op.name in ("argmax", "argmin")


def _fused(chain: list[Step]) -> Step | Fusion:
    if len(chain) == 1:
        return chain[0]
    return Fusion(tuple(chain), attempt, [_fused(chain[:-1])] if _reduces(chain[-1]) else ())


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
        if step.op.is_elementwise and members.issuperset(readers[step.result]):
            behind[step.result] = held[step]
    return held


def _light_results(schedule: list[Step | Fusion]) -> set[Source]:
    """The results of reductions, and views of those or of what no step has built."""
    light: set[Source] = set()
    for step in (step for node in schedule for step in steps_of(node)):
        x = step.inputs.get("x") if step.op.cuda == "views" else None
        if _reduces(step) or (x and (not isinstance(x, FromStep) or x in light)):
            light.add(step.result)
    return light


def attempt(ctx: ExecContext, chain: list[BoundStep]) -> dict[str, Value] | str:
    held = ctx.budget.held
    try:
        return _prepared(ctx, chain).run(ctx, chain)
    except Refused:
        pass
    except TensorwireError as failure:
        if failure.code != "invalid_input":
            raise
    # An earlier step may refuse an entry too. Running them one by one shows which is first.
    ctx.budget.release_to(held)
    return "a step of its chain is refused"


def _prepared(ctx: ExecContext, chain: list[BoundStep]) -> "_PreparedChain":
    key = tuple([key_of(bound.step, bound.inputs, bound.columns) for bound in chain])
    prepared: _PreparedChain | None = CACHE.get(key)
    if prepared is None:
        prepared = _PreparedChain(ctx, chain)
        CACHE.keep(None if None in key else key, prepared, len(chain))
    return prepared


class _PreparedChain:
    """The passes over a chain, whose steps it knows by their positions.

    A step whose result is broadcast ends a pass, so that each of its entries is computed once.
    """

    def __init__(self, ctx: ExecContext, chain: list[BoundStep]) -> None:
        positions = {bound.step.result: at for at, bound in enumerate(chain)}
        # For each step, the earlier steps behind its inputs, by name.
        self._inner: list[dict[str, int]] = []
        self._inferred: list[Inferred[Any]] = []
        for at, bound in enumerate(chain):
            results = ((n, s) for n, s in bound.step.inputs.items() if isinstance(s, FromStep))
            self._inner.append({n: positions[s] for n, s in results if s in positions})
            self._inferred.append(self._with_types(chain, at).infer(ctx))
        self._passes = self._cut_into_passes()
        self._reduction: PreparedStep | None = None
        if self._defers(last := self._with_types(chain, at)):
            self._reduction = prepare(last.step, last.inputs, (), ctx)
        # Each pass keeps its formula, with the numbering of operands that it was built for.
        self._formulas: dict[int, tuple[list[int], Formula, Inferred[Any]]] = {}

    def _with_types(self, chain: list[BoundStep], at: int) -> BoundStep:
        types = {name: self._inferred[each].out for name, each in self._inner[at].items()}
        return chain[at].with_inputs(**types)

    def _defers(self, last: BoundStep) -> bool:
        """Whether the last step is a reduction that can compute the pass before it."""
        if not (_reduces(last.step) and len(self._inferred) > 1):
            return False
        terms = self._inferred[-2]
        moves_steps = terms.out.ragged and isinstance(last.step.attributes["axis"], list)
        is_plain = isinstance(terms.details, Elementwise) and not is_time(terms.out.dtype)
        return is_plain and not moves_steps

    def _cut_into_passes(self) -> list[list[int]]:
        """The steps of each pass, in order. Only the last of each builds its result."""
        # The passes that read each step. None stands for one that cannot take the step in.
        readers: dict[int, set[int | None]] = defaultdict(set)
        passes: dict[int, list[int]] = defaultdict(list)
        for at in reversed(range(len(self._inner))):
            last, *rivals = readers[at] or [None]
            last = at if last is None or rivals else last
            passes[last].append(at)
            for name, source in self._inner[at].items():
                readers[source].add(last if self._fills(source, at, name) else None)
        return [steps[::-1] for steps in reversed(passes.values())]

    def _fills(self, source: int, reader: int, name: str) -> bool:
        """Whether each entry of the source is read just once, for the same entry of the reader."""
        own, theirs = self._inferred[source].details, self._inferred[reader].details
        if not (isinstance(own, Elementwise) and isinstance(theirs, Elementwise)):
            return False
        if theirs.out.ragged is None:
            return own.out.ragged is None and own.out.size == theirs.out.size
        follows = theirs.alignment.following[theirs.names.index(name)]
        return follows.padded_shape is None and own.out.size == theirs.out.size

    def run(self, ctx: ExecContext, chain: list[BoundStep]) -> dict[str, Value]:
        built: dict[int, Value] = {}
        for steps in self._passes:
            if self._reduction and steps is self._passes[-2]:
                return self._run_pass(ctx, chain, steps, built, self._reduction)  # type: ignore[no-any-return]
            if len(steps) > 1:
                outputs = self._run_pass(ctx, chain, steps, built)
            else:
                inputs = {name: built[each] for name, each in self._inner[steps[0]].items()}
                outputs = chain[steps[0]].with_inputs(**inputs).run(ctx)
            built[steps[-1]] = outputs["out"]
        return {"out": built[steps[-1]]}

    def _run_pass(
        self,
        ctx: ExecContext,
        chain: list[BoundStep],
        steps: list[int],
        built: dict[int, Value],
        reduction: PreparedStep | None = None,
    ) -> Any:
        # Tensors are numbered by identity, so that one which is used twice is read once.
        numbers: dict[int, int] = {}
        tensors: dict[int, object] = {}
        operands: list[int] = []
        try:
            for at in steps:
                details, inner = self._inferred[at].details, self._inner[at]
                for position, name in enumerate(details.names):
                    if name not in inner or inner[name] in built:
                        given = built[inner[name]] if name in inner else chain[at].inputs.get(name)
                        tensor = details.for_formula(ctx, position, given)
                        tensors[id(tensor)] = tensor
                        operands.append(numbers.setdefault(id(tensor), len(numbers)))
            if (known := self._formulas.get(at)) is None or known[0] != operands:
                known = self._formulas[at] = operands, *self._joined(steps, operands)
            _, formula, inferred = known
            terms = formula, [*tensors.values()]
            if not reduction:
                return run_checked(inferred, ctx, details.result_of, ctx, *terms)
            at = len(chain) - 1
            ctx.time_slice.ensure_room(inferred.cost or 0)
            x = _without_mask(details.result_of(ctx, *terms, deferred))
            return run_checked(reduction.inferred, ctx, reduction.call, ctx, {"x": x})
        except TensorwireError as failure:
            raise self._with_types(chain, at).named(failure) from None

    def _joined(self, steps: list[int], operands: list[int]) -> tuple[Formula, Inferred[Any]]:
        builder, outer = FormulaBuilder(), map(operand, operands)
        terms: dict[int | None, Term] = {}
        for at in steps:
            details: Elementwise = self._inferred[at].details
            sources = map(self._inner[at].get, details.names)
            arguments = [terms[each] if each in terms else next(outer) for each in sources]
            terms[at] = builder.inline(details.formula, arguments)
        cost = sum(self._inferred[each].cost or 0 for each in steps)
        return builder.formula, replace(self._inferred[at], cost=cost)


def _without_mask(terms: Any) -> Any:
    """A null float is NaN. What another null means is for the reduction to say, on its own."""
    if type(terms) is not Nullable:
        return terms
    if not is_float(terms.dtype):
        raise Refused
    return terms.value
