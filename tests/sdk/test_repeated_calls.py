"""`Embedded` skips the engine for a call like an earlier one. Nobody should be able to tell."""

from operator import attrgetter

import numpy as np
import pytest

from support.checks import assert_same, refused
from tensorwire_service.formats import json
from tensorwire_service.ops.catalog import OPS


@pytest.mark.parametrize("op", OPS.values(), ids=list(OPS))
def test_a_second_call_gives_what_the_first_did(local, op):
    inputs = {name: json.to_value(given) for name, given in op.example.inputs.items()}
    method = attrgetter(op.name)(local)
    first, second = (method(*inputs.values(), **op.example.attributes) for _ in range(2))
    assert type(first) is type(second)
    assert_same(second, first)


def test_bad_entries_in_a_known_shape_get_the_whole_message(local):
    x = np.arange(3.0)
    for _ in range(2):
        assert local.gather(x, np.array([2])).tolist() == [2]
    with refused("index_out_of_range", "gather: index 7", "x, float64 (3,)"):
        local.gather(x, np.array([7]))


def test_numbers_that_are_equal_are_still_told_apart(local):
    x = np.int8([1])
    for _ in range(2):
        assert [local.add(x, each).dtype for each in (1, 1.0)] == [np.int8, np.float64]
        signs = [np.signbit(local.multiply(np.ones(1), each))[0] for each in (0.0, -0.0)]
        assert signs == [False, True]
        assert local.topk(x, k=1).values.tolist() == [1]
        with refused("invalid_attribute"):
            local.topk(x, k=True)


def test_any_layout_of_a_known_shape(local):
    x = np.arange(6, dtype=np.float32).reshape(2, 3)
    unaligned = np.frombuffer(b"." + x.tobytes(), np.float32, offset=1).reshape(2, 3)
    for each in (x, x, np.asfortranarray(x), unaligned, x.astype(">f4"), x.astype(">f4")):
        assert local.sum(each, axis=1).tolist() == [3, 12]
