"""`matmul` then `topk` on a stored float32 column is a search, and keeps `topk`'s own rules."""

import numpy as np
import pytest

from support.checks import assert_same
from support.searching import MAKERS, hard_case, scores_of, stored
from tensorwire import Pipeline, Ragged, TensorwireError
from tensorwire._core.dtypes import FLOAT32


def _plan(table, **options):
    p = Pipeline()
    values, indices = p.topk(p.matmul(p.input("queries"), table, transpose_y=True), **options)
    p.output(values=values, indices=indices)
    return p


@pytest.mark.parametrize("maker", MAKERS, ids=lambda maker: maker.__name__.strip("_"))
def test_it_is_topk_of_the_exact_scores(tiny, maker):
    rng = np.random.default_rng(MAKERS.index(maker))
    table, queries = hard_case(rng, maker, FLOAT32, 300, 9, 9)
    with np.errstate(over="ignore"):
        queries = queries.astype(np.float32)
    column, scores = stored(tiny, table), scores_of(queries, table)
    exclude = Ragged.from_lengths(rng.integers(-300, 300, 360), range(0, 90, 10))
    for largest in (True, False):
        for options in ({"k": 1}, {"k": 7, "exclude": exclude}, {"k": 30}, {"k": 300}):
            got = tiny.run(_plan(column, **options, largest=largest), queries=queries)
            assert_same(got, tiny.topk(scores, **options, largest=largest)._asdict(), "value")


def test_it_does_not_differ_with_the_batch_or_the_copy(local):
    table = np.random.default_rng(0).standard_normal((5000, 128), np.float32)
    plan, queries = _plan(stored(local, table), k=9), table[:12]
    together = local.run(plan, queries=queries)
    assert_same(together["values"].ravel(), local.search(queries, table, k=9).values.values)
    assert_same(local.run(plan, queries=queries[3]), {n: each[3] for n, each in together.items()})
    nested = local.run(plan, queries=Ragged.from_lengths(queries, [5, 0, 7]))
    assert_same(nested, {n: Ragged.from_lengths(each, [5, 0, 7]) for n, each in together.items()})


@pytest.mark.parametrize(
    "options", [{"k": 6}, {"k": 4, "exclude": [[0], [1, 2]]}, {"k": 1, "exclude": [[0], [5]]}]
)
def test_its_errors_are_those_of_the_separate_steps(tiny, options):
    table, failures = np.ones((5, 2), np.float32), []
    for is_fused in (True, False):
        p = Pipeline()
        scores = p.matmul(p.input("queries"), stored(tiny, table), transpose_y=True)
        p.output(best=p.topk(scores, **options).indices, **{} if is_fused else {"scores": scores})
        with pytest.raises(TensorwireError) as caught:
            tiny.run(p, queries=table[:2])
        failures.append((caught.value.code, caught.value.detail))
    assert failures[0] == failures[1]
