"""Memory that is used again never changes a result that somebody still holds."""

import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pytest

from support.checks import assert_same
from support.servers import eventually
from tensorwire_service.kernels.cpu.simd.addresses import address_of
from tensorwire_service.resources.buffers import Buffers

X = np.arange(600_000, dtype=np.float32)


@pytest.mark.parametrize(
    "hold",
    [lambda x: x, lambda x: x[5:].reshape(-1, 5).T, memoryview, pa.array, np.from_dlpack],
    ids=["itself", "a view", "memoryview", "Arrow", "DLPack"],
)
def test_a_result_that_is_held_in_any_way_stays_as_it_is(local, hold):
    held = hold(local.add(X, 1))
    for number in range(2, 5):
        local.add(X, number)
    assert_same(np.asarray(held), np.asarray(hold(X + 1)))


def test_memory_is_used_again_once_it_is_free_and_then_given_back():
    buffers = Buffers()
    first = buffers.empty(3 << 20)
    address, owner = address_of(first), weakref.ref(first.base)
    assert address == first.ctypes.data and address % 64 == 0
    assert address_of(buffers.empty(3 << 20)) != address
    del first
    again = [buffers.empty(3_100_000) for _ in range(2)]
    assert address in map(address_of, again)
    del again
    eventually(lambda: owner() is None)


def test_free_memory_of_another_size_goes_before_more_is_taken():
    buffers = Buffers()
    owner = weakref.ref(buffers.empty(3 << 20).base)
    assert len(buffers.empty(5 << 20)) == 5 << 20
    assert owner() is None


def test_callers_on_many_threads_get_their_own_results(local):
    def add_up(number):
        return all(
            local.sum(local.add(X[:, None] * 0, number)) == number * len(X) for _ in range(20)
        )

    with ThreadPoolExecutor(6) as pool:
        assert all(pool.map(add_up, range(6)))
