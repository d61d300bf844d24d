"""JSON that is parsed a run at a time means what it would mean if parsed at once."""

import json
import tracemalloc

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from support.checks import assert_same, refused
from support.files import context_within, read, typed_list
from tensorwire import Ragged, TensorwireError
from tensorwire._core.values import is_untyped
from tensorwire_service.formats import json_documents
from tensorwire_service.formats.json_text import JsonParser, expanded
from tensorwire_service.resources.tuning import TUNING


def outcome(action, run_bytes=None):
    with pytest.MonkeyPatch.context() as patch:
        if run_bytes:
            patch.setattr(TUNING, "short_json_bytes", 0)
            patch.setattr(TUNING, "json_run_bytes", run_bytes)
        try:
            return action()
        except TensorwireError as failure:
            return failure


words = st.text('a\\",:[]{} é', max_size=5)
documents = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | words,
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(words, inner, max_size=3),
)
edits = st.lists(st.tuples(st.integers(0, 99), st.sampled_from(["", *'[]{},:"\\ 1'])), max_size=2)


@settings(max_examples=150)
@given(documents, st.sampled_from([None, 1]), edits, st.integers(1, 12))
@example([[1], [2]], None, [(4, "")], 1)
@example([1, 2], None, [(4, "")], 2)
def test_any_text_sound_or_not(document, indent, changes, run_bytes):
    letters = list(json.dumps(document, indent=indent, ensure_ascii=False))
    for place, letter in changes:
        letters[place % len(letters)] = letter
    text = memoryview("".join(letters).encode())

    def parsed():
        return expanded(JsonParser(context_within()).parse(text))

    got, want = outcome(parsed, run_bytes), outcome(parsed)
    if isinstance(want, TensorwireError):
        assert isinstance(got, TensorwireError) and got.code == want.code
    else:
        assert repr(got) == repr(want)


strings = ["5", "-3", "NaN", "07", "é", str(2**53 + 1), str(2**63 + 1)]
leaves = st.sampled_from([1, -7, 300, 0.5, 1e22, 2**53 + 1, 10**19, True, None, *strings])
arrays = st.lists(leaves, min_size=1, max_size=2).flatmap(
    lambda few: st.recursive(st.sampled_from(few), lambda inner: st.lists(inner, max_size=3))
)


@settings(max_examples=150)
@given(
    arrays,
    st.sampled_from(["", "data", "rows"]),
    st.sampled_from([None, "uint64", "bfloat16", "string"]),
    st.integers(1, 12),
)
@example([[[1, 2]], [], [[3, 4], [5, 0.5]]], "", None, 6)
@example([[], [[]], [1]], "", None, 3)
@example([["1", "2"], ["3"]], "", None, 4)
@example(["1", "2", "07"], "", None, 4)
@example(["1", "2", None], "", None, 4)
@example([None, None, True, None, False], "", None, 4)
@example([None, None, [1, None], None, [0.5, 2]], "", None, 9)
@example([None, ["a"], [None, None], None], "rows", None, 4)
@example(["1", "2", "NaN"], "", None, 4)
@example([str(2**53 + 1), "2", "NaN"], "", None, 4)
@example(["1", "2", str(2**63)], "", None, 4)
@example(["-1", "2", str(2**63)], "", None, 4)
def test_any_array_usable_or_not(array, key, dtype, run_bytes):
    value = {key: array, **({"dtype": dtype} if dtype else {})} if key else array
    text = json.dumps({"x": value}).encode()
    got, want = outcome(lambda: read(text), run_bytes), outcome(lambda: read(text))
    if isinstance(want, TensorwireError):
        assert isinstance(got, TensorwireError) and got.code == want.code
    else:
        assert_same(got, want)
        assert str(typed_list(got)) == str(typed_list(want))
        assert is_untyped(got) == is_untyped(want)


def test_short_rows_take_little_more_memory_than_their_value():
    rows = 150_000
    text = b"[%b[2,3]]" % (b"[1],[]," * rows)
    tracemalloc.start()
    try:
        value = read(text)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert_same(value, Ragged.from_lengths(np.r_[[1] * rows, 2, 3], [1, 0] * rows + [2]))
    assert peak < value.nbytes + 2 * len(text) + (6 << 20)  # As lists, they take 24 MB.


def test_what_would_become_too_many_objects_is_refused():
    keys = b"{%b}" % b",".join(b'"%d":1' % key for key in range(140_000))
    with refused("limit_exceeded", "keys", "max_json_bytes"):
        read(keys)
    with refused("limit_exceeded", "max_json_bytes"):
        expanded(JsonParser(context_within()).parse(memoryview(b"[%b1]" % (b"[[[]]]," * 50_000))))
    with refused("limit_exceeded", "max_request_bytes"):
        read(b"[%b1]" % (b"1," * 500_000), limit=4 << 20)
    with refused("unreadable_body", "too deeply"):
        read(b"[" * 200_000 + b"]" * 200_000)


def test_the_texts_of_one_request_share_the_allowance_for_parsing_at_once():
    parser, text = JsonParser(context_within()), memoryview(b"[%b[]]" % (b"[]," * 50_000))
    assert [isinstance(parser.parse(text), list) for _ in range(2)] == [True, False]


@given(documents)
@example({"rows": [[0.5]] * 9000, "data": [*range(70_000)]})
def test_stored_documents(document):
    text = json_documents.dumps(document)
    assert text == json.dumps(document, separators=(",", ":")).encode()
    assert json_documents.loads(text) == document


def test_a_plan_lists_only_so_many_inputs(local):
    step = {"id": "a", "op": "stack", "inputs": {"xs": [1] * 70_000}}
    with refused("limit_exceeded", "65,536 inputs"):
        local.run({"steps": [step], "outputs": {"a": "a"}})
