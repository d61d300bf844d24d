"""A prepared step is reused only for calls that its rule could not tell apart."""

import weakref

import numpy as np

from support.checks import assert_same, refused
from tensorwire import Pipeline, Ragged, pipeline
from tensorwire_service.engine import plan, prepared
from tensorwire_service.ops.framework.declaration import Op

X = np.arange(6, dtype=np.float32).reshape(2, 3)


def chain():
    p = Pipeline()
    x, y = p.input("x"), p.input("y")
    p.output(out=p.sum((x - y) * x + y, axis=-1))
    return p


def test_repeated_calls_and_plans_run_no_rule(local, monkeypatch):
    def call():
        return local.concat(X, X), local.run(chain(), x=X, y=2)["out"]

    prepared.CACHE.clear()
    first = call()
    monkeypatch.delattr(Op, "infer")
    for got, expected in zip(call(), first, strict=True):
        assert_same(got, expected)


def test_a_few_sequences_are_prepared_once_for_their_lengths(local, monkeypatch):
    @pipeline
    def bags(table, rows):
        return {"means": table[rows].mean(axis=1), "doubled": rows * 2 + 1}

    def check(rows):
        found = local.run(bags, table=X, rows=Ragged.from_rows(rows))
        assert found["means"].tolist() == [X[each].mean(axis=0).tolist() for each in rows]
        assert found["doubled"].tolist() == [[2 * x + 1 for x in each] for each in rows]

    check([[0, 1], [1]])
    check([[0], [1, 1]])
    monkeypatch.delattr(Op, "infer")
    check([[1, 1], [0]])
    check([[1], [0, 1]])


def test_a_prepared_step_keeps_nothing_of_its_request(local):
    buffer = np.array([0, 2, 3])
    local.sum(Ragged._trusted(X.T, buffer[:]), axis=1)
    freed = weakref.ref(buffer)
    del buffer
    assert freed() is None


def test_equal_numbers_of_other_kinds_are_told_apart(local):
    flags = np.array([True, False])
    for number in 2 * [1, True, 1.0]:
        assert_same(local.add(flags, number), flags + number)
    for zero in 2 * [0.0, -0.0]:
        assert np.signbit(local.multiply(X, zero)).all() == np.signbit(zero)
    local.topk(X, k=1)
    with refused("invalid_attribute", "k=True"):
        local.topk(X, k=True)


def test_a_new_value_of_a_parameter_prepares_nothing_anew(local, monkeypatch):
    @pipeline
    def scaled(x, *, a, row):
        return ((x * a)[row] > a) & (x[row] != a)

    local.run(scaled, x=X, a=0.5, row=0)
    monkeypatch.delattr(Op, "infer")
    monkeypatch.delattr(plan, "fused")
    for a in (2.0, -1.5, 1e300):
        with np.errstate(all="ignore"):
            expected = ((X * a)[0] > a) & (X[0] != a)
        assert_same(local.run(scaled, x=X, a=a, row=0)["out"], expected)


def test_integers_of_one_length_get_their_own_answers(local):
    small = np.array([-128, 0, 100, 127], np.int8)
    for number in (100, 127, 128, 200, -128, -127, -129, -200, 2**70, 2**70 + 1):
        assert_same(local.less(small, number), small < number)
        assert_same(local.clip(small, max=max(number, 0)), np.clip(small, None, max(number, 0)))
        assert local.less(number, 127) == (number < 127)
    for exponent in (2, 3):
        assert_same(local.power(X, exponent), X**exponent)
    local.add(small, 127)
    with refused("invalid_input", "int8 cannot hold", "128"):
        local.add(small, 128)


def test_a_chain_follows_which_of_its_inputs_are_one_array(local):
    p = chain()
    for y in (X, X + 1, X, X[:1], 3):
        assert_same(local.run(p, x=X, y=y)["out"], ((X - y) * X + y).sum(axis=-1))


def test_a_repeated_call_keeps_its_errors_and_aliases(local):
    for _ in range(2):
        assert_same(local.paddle.gather(X, np.array([1])), X[[1]])
        assert_same(local.gather(X, np.array([1])), X[[1]])
    with refused("index_out_of_range", "gather", "float32 (2, 3)"):
        local.gather(X, np.array([2]))


def test_the_cache_is_bounded():
    cache = type(prepared.CACHE)()
    for key in range(10_000):
        cache.keep(key, object(), steps=10)
    assert 0 < len(cache) <= 410
