"""An open-addressing index from integer keys to their first positions."""

import secrets
from functools import partial

import numpy as np

from tensorwire._core.dtypes import INT64, Tensor

from ...resources.work import Work
from .intrinsics import bit_length
from .jit import Counts, CountsOut, helper, kernel

ABSENT = -1
# Secret, so that nobody can choose keys that all collide.
_SEED = secrets.randbits(63)
_PROBE_COST = 128


class KeyIndex:
    def __init__(self, work: Work, keys: Tensor) -> None:
        """`keys` is contiguous int64."""
        self._keys = keys
        self._slots = work.budget.empty((1 << (len(keys) * 3 // 2 + 1).bit_length(),), INT64)
        self._slots.fill(ABSENT)
        work.lane.spend(len(keys) * _PROBE_COST)
        _insert(work, keys, _SEED, self._slots)

    def find(self, work: Work, ids: Tensor) -> Tensor:
        """The position of each id, or ABSENT."""
        out = work.budget.empty(ids.shape, INT64)
        task = partial(_find, work, self._keys, _SEED, self._slots, ids.ravel(), out.ravel())
        work.split(task, ids.size, ids.size * _PROBE_COST)
        return out


@helper
def _slot(keys: Counts, seed: int, slots: Counts, key: int) -> int:
    """The slot that holds the key, or the free one where it belongs."""
    mixed = np.uint64(key ^ seed) * np.uint64(0x9E3779B97F4A7C15)
    mixed = (mixed ^ (mixed >> np.uint64(32))) * np.uint64(0xD6E8FEB86659FD93)
    slot = int(np.int64(mixed >> np.uint64(64 - bit_length(len(slots) - 1))))
    while slots[slot] != ABSENT and keys[slots[slot]] != key:
        slot = (slot + 1) & (len(slots) - 1)
    return slot


@kernel(warm=["int64"])
def _insert(keys: Counts, seed: int, slots: CountsOut) -> None:
    for position in range(len(keys) - 1, -1, -1):  # Backwards, so that the first one stays.
        slots[_slot(keys, seed, slots, keys[position])] = position


@kernel(warm=["int64"])
def _find(
    keys: Counts, seed: int, slots: Counts, ids: Counts, out: CountsOut, start: int, stop: int
) -> None:
    for i in range(start, stop):
        out[i] = slots[_slot(keys, seed, slots, ids[i])]
