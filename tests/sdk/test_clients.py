import asyncio
import inspect
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings

import tensorwire
from support.checks import assert_same, refused
from support.strategies import values
from tensorwire import AsyncClient, Pipeline, Ragged, column
from tensorwire_service import AsyncEmbedded, Embedded
from tensorwire_service.formats.json import to_value
from tensorwire_service.ops.catalog import OPS


def call_example(tw, op):
    for name in op.name.split("."):
        tw = getattr(tw, name)
    return tw(*map(to_value, op.example.inputs.values()), **op.example.attributes)


@pytest.mark.parametrize("op", OPS.values(), ids=OPS)
def test_every_method_agrees_on_every_client(server, remote, local, tmp_path, op):
    async def run():
        async with AsyncClient(server.url) as tw, AsyncEmbedded(tmp_path) as embedded:
            return [await call_example(each, op) for each in (tw, embedded)]

    want = call_example(local, op)
    for got in (call_example(remote, op), *asyncio.run(run())):
        assert type(got) is type(want)
        assert_same(got, want)


def test_all_four_have_the_same_methods(local, remote, tmp_path):
    def methods(owner):
        names = [name for name in dir(owner) if not name.startswith("_") and "close" not in name]
        members = {name: getattr(owner, name) for name in names}
        assert all(member.__doc__ for member in members.values() if callable(member))
        return {n: inspect.signature(m) if callable(m) else methods(m) for n, m in members.items()}

    assert methods(remote) == methods(local) == methods(AsyncClient())
    assert methods(remote) == methods(AsyncEmbedded(tmp_path))


@settings(max_examples=60)
@given(values())
def test_what_is_sent_comes_back(remote, local, x):
    got = remote.expand_dims(x, -1)
    assert_same(got, local.expand_dims(x, -1))
    entries = got.values if isinstance(got, Ragged) else got
    assert entries.flags.writeable and entries.flags.aligned


class OnlyDLPack:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


@pytest.mark.parametrize(
    ("given", "want"),
    [
        (np.array([[1, 2]], ">i4").T, np.int32([[1], [2]])),
        (OnlyDLPack(np.float32([1, 2, 3])[::2]), np.float32([1, 3])),
        (((1, 2), [3, 4.5]), np.array([[1, 2], [3, 4.5]])),
        (range(2), np.array([0, 1])),
        ([np.float32(1), np.float32(2)], np.float32([1, 2])),
        ([np.int8([1]), np.int8([2])], np.int8([[1], [2]])),
        ([[], np.int8([1])], Ragged(np.int8([1]), [0, 0, 1])),
        ([[np.int8([1, 2])], []], Ragged(np.int8([[1, 2]]), [0, 1, 1])),
        (pa.array([[9], [1, 2], []])[1:], Ragged([1, 2], [0, 2, 2])),
        (pd.Series([np.int8([1]), np.int8([2, 3])]), Ragged(np.int8([1, 2, 3]), [0, 1, 3])),
        (pd.Series([1.5]), np.array([1.5])),
        (np.float32(2), np.array(2, np.float32)),
    ],
)
def test_inputs_of_many_kinds(either, given, want):
    assert_same(either.astype(given, want.dtype), want)
    assert either.expand_dims(given, -1).dtype == want.dtype


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ("text", "takes no text"),
        (np.array(["a"]), "takes no text"),
        (np.zeros(1, complex), "complex"),
        ([np.zeros((1, 2)), np.zeros((1, 3))], "row 1"),
        (object(), "dtype 'object'"),
    ],
)
def test_inputs_that_are_refused(either, given, words):
    with refused("invalid_input", "sort: x", words):
        either.sort(given)


@pytest.mark.parametrize("given", [np.ma.masked_equal([1, 2], 2), [1, None]])
def test_an_op_that_takes_no_null_names_it(either, given):
    with refused("invalid_input", "sort: this op takes no null", "fill_null"):
        either.sort(given)


def test_numpy_values_serve_as_attributes(either):
    assert either.topk([1, 2], k=np.int64(1), largest=np.False_).values.tolist() == [1]
    assert either.reshape([1, 2], (np.int8(2), 1)).shape == (2, 1)
    assert either.astype([1], np.float16).dtype == np.float16
    with refused("invalid_attribute", "k=1.5"):
        either.topk([1, 2], k=np.float32(1.5))


def test_ragged():
    x = Ragged.from_rows([[1, 2], [], [3]], "int8")
    assert x == Ragged.from_lengths([1, 2, 3], [2, 0, 1]) == pickle.loads(pickle.dumps(x))
    assert (x.shape, x.ndim, len(x), x.lengths.tolist()) == ((3, None), 2, 3, [2, 0, 1])
    assert x.tolist() == x.to_arrow().to_pylist() == [row.tolist() for row in x.to_rows()]
    assert_same(Ragged.from_arrow(pa.chunked_array([x.to_arrow()[:1], x.to_arrow()[1:]])), x)
    assert Ragged.from_arrow(pa.array([[1, 2]], pa.list_(pa.int8(), 2))).tolist() == [[1, 2]]
    assert (x[-1].tolist(), len(Ragged.from_rows([]))) == ([3], 0)
    with pytest.raises(ValueError, match="read-only"):
        x.offsets[1] = 99
    with refused("invalid_input", "int8 cannot hold 300"):
        Ragged.from_rows([np.array([300])], "int8")
    with refused("invalid_input", "row 0", "negative"):
        Ragged.from_lengths([1], [-1, 2])


def test_errors_form_a_tree_and_can_be_pickled(remote):
    with pytest.raises(tensorwire.InvalidRequestError) as caught:
        remote.gather([1], [5])
    copy = pickle.loads(pickle.dumps(caught.value))
    assert (copy.code, copy.status, str(copy)) == ("index_out_of_range", 422, caught.value.detail)
    with pytest.raises(tensorwire.NotFoundError):
        remote.tables.get("absent")
    with pytest.raises(tensorwire.LimitExceededError):
        remote.unpack([[1]], length=2**50)


def test_errors_name_the_callers_inputs(remote):
    p = Pipeline()
    p.output(out=p.add(p.input("history"), p.input("weights")))
    with pytest.raises(tensorwire.InvalidRequestError, match="weights") as caught:
        remote.run(p, history=[1])
    assert "t-0" not in caught.value.detail
    with pytest.raises(tensorwire.InvalidRequestError, match="weigths") as caught:
        remote.run(p, history=[1], weigths=[2])
    assert "t-1" not in caught.value.detail


@pytest.mark.parametrize("padding", [0, 3000], ids=["in the query", "multipart"])
def test_inputs_may_have_any_name(remote, padding):
    names = ["x", "x.values", "x.offsets", "x_values", "5", "NaN", "__metadata__", 'a,"b', "größe"]
    inputs = {name: np.array([place]) for place, name in enumerate(names)}
    inputs |= {"x": Ragged.from_rows([[0], []]), "five": 5, "nan": float("nan")}
    p = Pipeline()
    p.output(**{f"out{n}": p.multiply(p.input(name), 1) for n, name in enumerate(inputs)})
    p.output(padding=p.sum([0] * (padding + 1)))
    assert_same(list(remote.run(p, **inputs).values())[:-1], [*map(_as_result, inputs.values())])


def _as_result(x):
    return x if isinstance(x, Ragged) else np.asarray(x)


def test_concurrent_large_calls(server, remote):
    xs = [np.full(1_500_001, number, np.float32) for number in range(6)]
    with ThreadPoolExecutor(6) as pool:
        assert_same(list(pool.map(remote.sort, xs)), xs)

    async def run():
        async with AsyncClient(server.url) as tw:
            p = Pipeline()
            p.output(out=p.add(p.input("x"), column("async")))
            await tw.tables.put("async", np.float32(0))
            return await asyncio.gather(*(tw.run(p, x=x) for x in xs))

    assert_same([outputs["out"] for outputs in asyncio.run(run())], xs)


def test_embedded_copies_no_input_and_works_inside_an_event_loop():
    async def run():
        with Embedded() as tw:
            return tw.reshape(x, [2, 2]), tw.sort(x.astype(np.uint16))

    x = np.arange(4)
    view, ordered = asyncio.run(run())
    assert np.shares_memory(view, x)
    assert ordered.tolist() == [0, 1, 2, 3]
