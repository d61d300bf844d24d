"""Lists of one length, as one user's JSON has them, serve wherever a ragged value does."""

import numpy as np
import pytest

from support.calls import random_call
from tensorwire import Ragged, TensorwireError
from tensorwire._core.values import Several, entries, map_entries
from tensorwire_service.formats.json import to_value
from tensorwire_service.ops.catalog import OPS
from tensorwire_service.ops.framework.text import Treatment

CALLS = 150


def as_words(value):
    """0 is the empty string, as it is for padding."""
    word = np.vectorize(lambda number: f"w{number:g}" if number else "", otypes=[object])
    return map_entries(value, lambda tensor: word(tensor).astype("T"))


def outcome(tw, op, inputs, attributes):
    """Its outputs, or None for a refusal. Any other failure is raised."""
    try:
        return tw._run_op(op.name, inputs, attributes)
    except TensorwireError as failure:
        assert failure.status == 422, failure
        return None


def as_lists(outputs):
    return outputs and {name: repr(value.tolist()) for name, value in outputs.items()}


def each_of(given, function):
    return Several(map(function, given)) if isinstance(given, list) else function(given)


@pytest.mark.parametrize("op", [op for op in OPS.values() if op.text], ids=lambda op: op.name)
def test_text_of_any_shape_gives_what_numbers_give(local, op):
    rng, answered = np.random.default_rng(0), 0
    schemas = op.attributes.model.model_json_schema()["properties"]

    def integers(x):
        return np.asarray(1) if np.isscalar(x) else map_entries(x, lambda t: t.astype(np.int64))

    for _ in range(CALLS):
        inputs, attributes = random_call(rng, op, schemas)
        if op.text.fill:
            attributes[op.text.fill] = 0
        given = inputs.keys() & op.text.inputs
        numbers = inputs | {name: each_of(inputs[name], integers) for name in given}
        words = inputs | {name: each_of(numbers[name], as_words) for name in given}
        want = outcome(local, op, numbers, attributes)
        if want and op.text.treatment is Treatment.MOVED:
            want = {name: x if x.dtype == bool else as_words(x) for name, x in want.items()}
        elif want and op.name == "unique":
            want["values"] = as_words(want["values"])
        assert as_lists(outcome(local, op, words, attributes)) == as_lists(want)
        answered += bool(want)
    assert answered


RAGGED_EXAMPLES = [
    op
    for op in OPS.values()
    if any(isinstance(to_value(each), Ragged) for each in op.example.inputs.values())
    and not any(slot.variadic for slot in op.inputs.values())
]


@pytest.mark.parametrize("op", RAGGED_EXAMPLES, ids=lambda op: op.name)
def test_one_row_of_plain_lists_gives_what_a_ragged_row_gives(local, op):
    example = {name: to_value(each) for name, each in op.example.inputs.items()}
    batch = next(len(each) for each in example.values() if isinstance(each, Ragged))
    ragged = {}
    for name, value in example.items():
        is_by_row = value.ndim and len(value) == batch and name not in ("keys", "values", "table")
        is_ragged = isinstance(value, Ragged)
        ragged[name] = (
            Ragged.from_rows([value[0]]) if is_ragged else value[:1] if is_by_row else value
        )
    attributes = dict(op.example.attributes)
    variants = [(ragged, attributes)]
    if op.text:
        words = {name: as_words(ragged[name]) for name in op.text.inputs}
        variants.append((ragged | words, attributes | ({op.text.fill: 0} if op.text.fill else {})))
    for inputs, attributes in variants:
        want = local._run_op(op.name, inputs, attributes)
        plain = {n: x.tolist() if entries(x).size else x for n, x in inputs.items()}
        assert as_lists(local._run_op(op.name, plain, attributes)) == as_lists(want)
