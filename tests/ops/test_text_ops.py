"""Ops on text give what they give on numbers that stand for it."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.checks import assert_same, refused
from tensorwire import Pipeline, Ragged
from tensorwire._core.values import entries, map_entries
from tensorwire._requests import _FILLS
from tensorwire_service.formats.json import to_value
from tensorwire_service.ops.catalog import OPS
from tensorwire_service.ops.framework.text import Treatment

# Alike but for a NUL, a case, a normal form, or one byte beyond those that are hashed at once.
AWKWARD = ["", "a", "a\0", "a\0b", "A", "é", "e\u0301", "7", "07", "𝄞", "x" * 15, "x" * 14 + "y"]
words = st.sampled_from(AWKWARD)


def text(data):
    return np.array(data, "T")


def rows(*lists):
    return Ragged.from_rows(lists, str)


def spelled(value):
    """Each number as a word; 0 is the empty string, as it is for padding, and NaN is null."""

    def words(tensor):
        word = np.vectorize(lambda number: f"w{number:g}" if number else "", otypes=[object])
        is_nan = np.isnan(tensor)
        return np.where(is_nan, None, word(tensor)) if is_nan.any() else word(tensor).astype("T")

    return map_entries(value, words)


def example_of(op):
    inputs = {name: to_value(each) for name, each in op.example.inputs.items()}
    several = next((name for name, slot in op.inputs.items() if slot.variadic), None)
    return inputs, several


def run(tw, op, inputs, several, attributes):
    if several:
        return {"out": getattr(tw, op.name)(list(inputs.values()), **attributes)}
    return tw._run_op(op.name, inputs, attributes)


@pytest.mark.parametrize("op", [op for op in OPS.values() if op.text], ids=lambda op: op.name)
def test_an_op_that_takes_text_agrees_with_itself_on_numbers(tw, op):
    (inputs, several), attributes = example_of(op), dict(op.example.attributes)
    want = run(tw, op, inputs, several, attributes)
    if op.text.treatment is Treatment.MOVED:
        want = {name: x if x.dtype == bool else spelled(x) for name, x in want.items()}
    elif op.name == "unique":
        want["values"] = spelled(want["values"])
    inputs = {n: spelled(x) if several or n in op.text.inputs else x for n, x in inputs.items()}
    if op.text.fill in attributes:
        attributes[op.text.fill] = spelled(np.array(attributes[op.text.fill])).item()
    assert_same(run(tw, op, inputs, several, attributes), want)


@pytest.mark.parametrize("op", OPS.values(), ids=lambda op: op.name)
def test_every_other_input_refuses_text_by_name(local, op):
    inputs, several = example_of(op)
    for name in inputs if not several else ():
        if not (op.text and name in op.text.inputs):
            with refused("invalid_input", op.name, f"{name}, string", "is text"):
                words = spelled(map_entries(inputs[name], np.nan_to_num))
                local._run_op(op.name, inputs | {name: words}, op.example.attributes)


def test_the_sdk_knows_which_attributes_may_be_text():
    assert {op.text.fill for op in OPS.values() if op.text} == {None, *_FILLS}


@given(st.lists(words, max_size=30), st.lists(st.lists(words, max_size=4), min_size=1, max_size=4))
def test_strings_are_equal_only_if_their_bytes_are(tw, keys, lists):
    ids, known = rows(*lists), text(keys)
    found = [[keys.index(each) for each in row if each in keys] for row in lists]
    assert tw.lookup(known, ids, missing="drop").tolist() == found
    assert tw.isin(ids, known).tolist() == [[each in keys for each in row] for row in lists]
    flat = entries(ids).tolist()
    is_same = [[each == key for key in keys] for each in flat]
    assert tw.equal(entries(ids)[:, None], known).tolist() == is_same
    assert (~tw.not_equal(known, entries(ids)[:, None])).tolist() == is_same


@given(st.lists(words, min_size=1, max_size=4), words)
def test_a_few_of_many_words_are_compared_and_joined(tw, few, other):
    many = [*AWKWARD, *map(str, range(100, 200))]
    p = Pipeline()
    picked = p.input("many")[[many.index(each) for each in few]]
    p.output(
        same=picked == other,
        joined=p.concat([picked, text([other]), picked]),
        chosen=p.where(picked != other, picked, "none"),
        found=p.lookup(picked, picked),
    )
    assert {name: x.tolist() for name, x in tw.run(p, many=text(many)).items()} == {
        "same": [each == other for each in few],
        "joined": [*few, other, *few],
        "chosen": ["none" if each == other else each for each in few],
        "found": [few.index(each) for each in few],
    }


def test_strings_with_no_dtype_are_what_they_meet(either):
    big = 2**63 + 1
    assert either.lookup(text(["7", "07", "NaN"]), ["NaN", "7"]).tolist() == [2, 0]
    assert either.lookup(["5", "7"], ["7", "x"], missing="drop").tolist() == [1]
    assert either.lookup(np.uint64([7, big]), [str(big), "7"]).tolist() == [1, 0]
    assert either.equal([7, 8], "7").tolist() == either.equal(text(["7", "8"]), "7").tolist()
    assert either.isin(text(["a"]), []).tolist() == [False]
    assert either.lookup(text(["a"]), [[], []]).shape == (2, 0)
    assert_same(either.gather(["007", "7"], [1, 0]), text(["7", "007"]))
    assert_same(either.gather(["8", "7"], [1, 0]), text(["7", "8"]))
    with refused("invalid_input", "ids, string (1,), is text", "keys, int64 (1,), is not"):
        either.lookup([7], text(["7"]))
    with refused("invalid_input", "x, string (1,), is text", "the number 7"):
        either.equal(text(["7"]), 7)
    with refused("invalid_input", "id 'b' at row 1, entry 0 of ids"):
        either.lookup(["a"], [["a"], ["b", "a"]])


@pytest.mark.parametrize("given", ["7", "1.50", "null", '"a"', "[1]", "True", " 7", "", "é&="])
def test_a_parameter_that_is_or_meets_text_keeps_its_characters(either, given):
    p = Pipeline()
    x, named = p.input("x"), p.param("named", "books")
    p.output(
        meets=x == p.param("any"),
        alone=p.expand_dims(named, axis=0),
        padded=p.unpack([[], ["a"]], padding_value=named).data,
    )
    got = either.run(p, {"any": given, "named": given}, x=text([given, "a", "1.5"]))
    assert got["meets"].tolist() == [True, False, False]
    assert (got["alone"].tolist(), got["padded"].tolist()) == ([given], [[given], ["a"]])


def test_a_parameter_with_a_lone_surrogate_is_refused(either):
    p = Pipeline()
    p.output(same=p.input("x") == p.param("word"))
    with refused("invalid_input", "word", "surrogate"):
        either.run(p, {"word": "\ud800"}, x=["a"])


def test_literals_and_fused_comparisons(either):
    p = Pipeline()
    kind, price = p.input("kind"), p.input("price")
    p.output(
        wanted=((kind == "7") | (kind == "books")) & (price <= "5"),
        listed=p.isin(kind, ["7"]),
        renamed=p.where(price > 5, "dear", kind) == "dear",
    )
    inputs = {"kind": text(["7", "books", "07", "7"]), "price": [1, 5, 1, 9]}
    assert {name: x.tolist() for name, x in either.run(p, **inputs).items()} == {
        "wanted": [True, True, False, False],
        "listed": [True, False, False, True],
        "renamed": [False, False, False, True],
    }
    assert "string" in str(either.explain(p, **inputs))


def test_fills(either):
    x = rows(["a"], [])
    assert either.unpack(x).data.tolist() == [["a"], [""]]
    assert either.sequence_last(x, fill="0").tolist() == ["a", "0"]
    assert np.isnan(either.sequence_last([[1.0], []], fill="NaN")[1])
    with refused("invalid_attribute", "fill=7", "quotes"):
        either.sequence_last(x, fill=7)
    with refused("invalid_attribute", "fill='a'"):
        either.sequence_last([[1], []], fill="a")


def test_a_plan_with_text_stays_on_the_host(local):
    class Worker:
        always = True

        def run(self, *_):
            pytest.fail("text was sent to the GPU")

        def close(self):
            pass

    local._service.gpu = Worker()
    p = Pipeline()
    p.output(out=p.gather(text(["a", "b"]), p.argmax(p.input("x"))))
    assert local.run(p, x=[1, 2])["out"] == local.gather(["a", "b"], 1) == "b"
