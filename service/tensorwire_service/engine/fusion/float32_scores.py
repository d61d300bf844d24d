"""Ranks a float16 or bfloat16 product by its float32 scores, since rounding makes rows tie.

Every result keeps its dtype. If other steps read the product too, they get the rounded one, and
the product is computed a second time for the ranking.
"""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

from tensorwire._core.dtypes import FLOAT32, DType, is_float, is_half, promote
from tensorwire._core.values import Value

from ...kernels.drivers import contiguous
from ...ops.framework.declaration import Role
from ...ops.framework.operands import map_entries
from ...ops.framework.text import Treatment
from ...resources.context import ExecContext
from ..attribute_references import resolved
from ..bound_step import BoundStep
from ..pending_search import Outcome
from ..program import FromStep, Fusion, Source, Step, flattened, steps_of
from .scores import Scoring


def with_float32_scores(node: Step | Fusion, producers: Mapping[Source, Step]) -> Step | Fusion:
    """Wraps a node whose last step ranks a product. Dtypes are known only when it runs."""
    own = steps_of(node)
    if own[-1].op.role not in (Role.SELECTION, Role.RANKING):
        return node
    if not (scoring := _scoring_steps(own[-1], producers)):
        return node
    fusion = node if isinstance(node, Fusion) else Fusion(own, lambda *_: "its scores are wide")
    # A fused chain may start with the transposition of the product's operand.
    steps = (*(each for each in own[:1] if each.op.role is Role.TRANSPOSITION), *scoring, own[-1])
    results = {step.result for step in steps}
    sources = tuple({s: None for step in steps[:-1] for s in step.sources if s not in results})
    return fusion._replace(attempt=partial(_attempt, fusion, steps, sources), also_reads=sources)


def _scoring_steps(ranking: Step, producers: Mapping[Source, Step]) -> list[Step]:
    """The products whose entries reach the ranking, and the steps in between, in plan order."""
    behind = {ranking.inputs["x"]} if isinstance(ranking.inputs["x"], FromStep) else set()
    for result, step in reversed(list(producers.items())):
        if result in behind:
            behind.update(s for s in _carried(step) if isinstance(s, FromStep))
    scoring: dict[Source, Step] = {}
    for result, step in producers.items():
        is_product = step.op.role is Role.MATRIX_PRODUCT
        if result in behind and (is_product or any(s in scoring for s in _carried(step))):
            scoring[result] = step
    return list(scoring.values())


def _carried(step: Step) -> Iterator[Source]:
    """The sources whose entries a step adjusts or moves. Masks and positions are not among them."""
    if use := step.op.text:
        names = use.inputs if use.treatment is Treatment.MOVED else ()
    else:
        names = tuple(step.inputs) if step.op.is_elementwise else ()
    return flattened(step.inputs[name] for name in names if name in step.inputs)


def _attempt(
    fusion: Fusion,
    steps: tuple[Step, ...],
    sources: tuple[Source, ...],
    ctx: ExecContext,
    chain: list[BoundStep],
    *fetched: Any,
) -> Outcome | str:
    values: dict[Source, Any] = dict(zip(sources, fetched, strict=True))
    if steps[0].op.role is Role.TRANSPOSITION:
        values[steps[0].result] = chain[0].run(ctx)["out"]
        steps = steps[1:]
    if not any(_gives_halves(step, values) for step in steps):
        return fusion.attempt(ctx, chain)

    # The rules raise first, so that errors name the dtypes that the caller sees.
    ranking = Scoring(ctx, chain).topk if len(chain) > 1 else chain[0]
    ranking.infer(ctx)
    if not is_float(dtype := ranking.inputs["x"].dtype):
        return fusion.attempt(ctx, chain)

    if len(chain) > 1:
        for step in steps:
            if step not in fusion.steps:
                values[step.result] = _bound(ctx, step, values).run(ctx)["out"]
        steps = tuple(step for step in steps if step in fusion.steps)
        widened = [*(_bound(ctx, step, values) for step in steps[:-1]), chain[-1]]
        if isinstance(outputs := fusion.attempt(ctx, widened), dict):
            return _rounded(ctx, outputs, dtype)
    for step in steps[:-1]:
        values[step.result] = _bound(ctx, step, values).run(ctx)["out"]
    inputs = {**chain[-1].inputs, "x": values[steps[-2].result]}
    return _rounded(ctx, BoundStep(chain[-1].step, inputs).run(ctx), dtype)


def _gives_halves(step: Step, values: Mapping[Source, Any]) -> bool:
    if step.op.role is not Role.MATRIX_PRODUCT:
        return False
    operands = flattened(step.inputs.values())
    dtypes = [getattr(values.get(source), "dtype", FLOAT32) for source in operands]
    return any(map(is_half, dtypes)) and is_half(promote(dtypes))


def _bound(ctx: ExecContext, step: Step, values: Mapping[Source, Any]) -> BoundStep:
    """Binds the inputs at hand. A product of halves gets its smaller operand as float32."""
    inputs: dict[str, Any] = {}
    for name, source in step.inputs.items():
        if isinstance(source, list):
            inputs[name] = [values[each] for each in source]
        elif values.get(source) is not None:
            inputs[name] = values[source]
    if _gives_halves(step, values):
        name = min(inputs, key=lambda name: inputs[name].nbytes)
        inputs[name] = _cast(ctx, inputs[name], FLOAT32)
    return BoundStep(resolved(step, values.__getitem__) if step.references else step, inputs)


def _rounded(ctx: ExecContext, outputs: dict[str, Value], dtype: DType) -> dict[str, Value]:
    if "values" in outputs:
        outputs["values"] = _cast(ctx, outputs["values"], dtype)
    return outputs


def _cast(ctx: ExecContext, x: Value, dtype: DType) -> Value:
    return map_entries(x, lambda entries: contiguous(ctx, entries, dtype))
