"""Chains of elementwise steps, against the same plan with every step kept as an output."""

import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.checks import assert_same, refused
from support.elementwise import ARITHMETIC, COMPARISONS, EXACT_UNARY, FLOORED, FUNCTIONS, LOGICAL
from support.strategies import dtypes, raggeds, seeds, shapes, sizes, tensors
from tensorwire import Pipeline, Ragged, TensorwireError
from tensorwire_service import Embedded
from tensorwire_service.engine.plan import Plan
from tensorwire_service.engine.program import steps_of
from tensorwire_service.resources.limits import Limits

ARITIES = {
    **dict.fromkeys([*EXACT_UNARY, *FUNCTIONS, "astype"], 1),
    **dict.fromkeys([*ARITHMETIC, *COMPARISONS, *LOGICAL, *FLOORED, "power"], 2),
    "where": 3,
    "clip": 3,
}


def scheduled(p):
    schedule = Plan(p.to_dict(), Limits()).program({}).schedule
    return [[step.op.name for step in steps_of(node)] for node in schedule]


@st.composite
def operands(draw):
    """Three that broadcast: dense, or with a ragged one first."""

    def narrowed(shape):
        return tuple(draw(st.sampled_from([n, n, n, 1])) for n in shape)

    tame, shape = draw(st.booleans()), draw(shapes(0, 3))
    if draw(st.booleans()):
        return [draw(tensors(narrowed(shape[i:]), tame=tame)) for i in (0, 0, 1)]
    lengths = draw(st.lists(sizes, max_size=4))
    ragged = st.builds(narrowed, st.just(shape)).flatmap(lambda e: raggeds(e, None, tame, lengths))
    dense = tensors((len(lengths), 1, *narrowed(shape)), tame=tame) | tensors(shape, tame=tame)
    return [draw(ragged), draw(ragged | dense), draw(dense)]


@given(operands(), seeds, dtypes)
def test_a_chain_gives_the_bits_and_the_errors_of_its_steps(tw, given_values, seed, dtype):
    rng, inputs = np.random.default_rng(seed), dict(zip("xyz", given_values, strict=True))
    for _ in range(4):
        p, steps = Pipeline(), []
        known = [p.input(name) for name in inputs]
        for name in rng.choice(list(ARITIES), rng.integers(2, 7)):
            choices = [*known, *steps, *steps, 2, 0.5]
            arguments = [choices[i] for i in rng.integers(len(choices), size=ARITIES[name])]
            if steps:  # So that every step is needed.
                arguments[rng.integers(len(arguments))] = steps[-1]
            steps.append(getattr(p, name)(*arguments, *[dtype] * (name == "astype")))
        p.output(out=steps[-1], **dict(zip(inputs, known, strict=True)))

        def outcome(p=p):
            try:
                return tw.run(p, **inputs)["out"]
            except TensorwireError as failure:
                return failure.code, failure.detail

        assert len(scheduled(p)) == 1
        fused = outcome()
        p.output(**{f"step{i}": step for i, step in enumerate(steps)})
        assert len(scheduled(p)) == len(steps)
        if isinstance(plain := outcome(), tuple):
            assert fused == plain
        else:
            assert_same(fused, plain)


def test_halves_are_rounded_after_each_step(local):
    p = Pipeline()
    p.output(out=(p.input("x") + 1) + 1)
    assert local.run(p, x=np.float16([2048]))["out"].tolist() == [2048]


def test_the_first_step_to_be_refused_is_named(local):
    p = Pipeline()
    p.output(out=p.floor_divide(6, p.input("x")) + p.input("y"))
    with refused("invalid_input", "(floor_divide)", "by zero, at entry 1 of y"):
        local.run(p, x=[1, 0], y=[1, 2, 3])
    with refused("invalid_input", "(floor_divide)", "by zero"):
        local.run(p, x=[1, 0], y=np.ones((0, 2)))
    with refused("invalid_input", "(add)", "x, int64 (2,), and y, int64 (3,), do not broadcast"):
        local.run(p, x=[1, 2], y=[1, 2, 3])


@pytest.mark.parametrize("is_ragged", [False, True])
def test_no_intermediate_is_built(is_ragged):
    rng = np.random.default_rng(0)
    x, mean = rng.random((999, 100, 7), np.float32), rng.random((999, 1, 7), np.float32)
    want = np.where((centred := x - mean * 2) > 0, centred * centred, -centred)
    if is_ragged:
        x, want = (Ragged.from_lengths(t.reshape(-1, 7), [100] * 999) for t in (x, want))
    p = Pipeline()
    centred = p.input("x") - p.input("mean") * 2
    p.output(out=p.where(centred > 0, centred * centred, -centred))
    with Embedded(threads=2) as tw:
        assert_same(tw.run(p, x=x, mean=mean)["out"], want)
        tracemalloc.start()
        tw.run(p, x=x, mean=mean)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < 1.2 * want.nbytes


def test_a_long_chain_that_uses_each_value_twice(local):
    p = Pipeline()
    total = p.input("x")
    for number in range(30):
        total = total + total + number
    p.output(out=total)
    start = sum(number << (29 - number) for number in range(30))
    assert_same(local.run(p, x=np.arange(3000))["out"], (np.arange(3000) << 30) + start)


def test_other_fusions_claim_their_steps_first():
    p = Pipeline()
    rows = p.gather(p.input("table"), p.input("ids"))
    p.output(out=p.tanh(p.sum(rows * p.exp(-p.input("age")), axis=1) / 2))
    want = [["negative", "exp"], ["gather", "multiply", "sum"], ["true_divide", "tanh"]]
    assert scheduled(p) == want


def test_a_chain_does_not_hold_more_results_than_its_steps_would():
    p = Pipeline()
    total = p.sort(p.input("x"))
    for _ in range(3):
        total = p.add(total, p.multiply(p.sort(p.input("x")), 2))
    p.output(out=total)
    assert scheduled(p) == [["sort"], *[["sort"], ["multiply", "add"]] * 3]
