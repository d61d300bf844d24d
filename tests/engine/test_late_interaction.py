import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.fusing import assert_agrees_unfused, explained, peak_memory
from support.strategies import indices, raggeds, tensors
from tensorwire import Pipeline, Ragged, column
from tensorwire._core.dtypes import DTYPES


@given(
    raggeds((3,), tame=True) | tensors((4, 5, 3), tame=True) | tensors((4, 3), tame=True),
    st.sampled_from([(2, 3), (5, 3), (3,), (0, 3), (2, 4)]).flatmap(
        lambda shape: tensors(shape, tame=True)
    ),
    st.sampled_from(["max", "max", "min", "mean"]),
    st.sampled_from([1, 1, 1, -1]),
    st.sampled_from([1, 1, None]),
    st.data(),
)
def test_it_agrees_with_its_steps(tw, documents, query, how, axis, fill, data):
    p, inputs = Pipeline(), {"documents": documents, "query": query}
    tokens = p.input("documents")
    if len(documents) and data.draw(st.booleans()):
        margin = data.draw(st.sampled_from([0, 0, 0, 1]))
        inputs["candidates"] = data.draw(indices(6, len(documents), margin))
        tokens = tokens[p.input("candidates")]
    matches = tokens @ p.input("query").T
    p.output(best=getattr(p, how)(matches, axis=axis, fill=fill, keepdims=data.draw(st.booleans())))
    assert_agrees_unfused(tw, p, {"matches": matches}, **inputs)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("is_gathered", [False, True])
def test_tokens_times_queries_are_not_built(local, dtype, is_gathered):
    rng = np.random.default_rng(3)
    lengths = [*rng.integers(0, 200, 2000), 0, 100_000, 0]
    values = rng.normal(size=(sum(lengths), 16)).astype(DTYPES[dtype])
    values[[5, -20_000]] = np.nan
    local.tables.put("documents", {"tokens": Ragged.from_lengths(values, lengths)})
    p, query = Pipeline(), values[10:138]
    tokens = column("documents")
    tokens = p.gather(tokens, rng.permutation(len(lengths))) if is_gathered else tokens
    matches = tokens @ p.input("query").T
    best = p.max(matches, axis=1, fill=float("-inf"))
    p.output(best=best, scores=p.sum(best, axis=1))
    assert len(explained(local, p, "matmul", query=query)["fused_with"]) == 1 + is_gathered
    built = len(values) * len(query) * values.itemsize
    assert peak_memory(lambda: local.run(p, query=query)) < built / 5
    assert_agrees_unfused(local, p, {"matches": matches}, query=query)


def test_another_reduction_has_a_reason(local):
    p = Pipeline()
    p.output(out=p.max(p.input("documents") @ np.ones((4, 64)), axis=2))
    reason = explained(local, p, "matmul", documents=np.ones((50, 20, 4)))["reason"]
    assert reason == "the reduction is not a max or min on axis 1"
