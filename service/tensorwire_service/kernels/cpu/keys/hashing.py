"""An open-addressing index from integer keys to their first positions."""

import secrets
from typing import NamedTuple

import numpy as np

from tensorwire._core.dtypes import INT64, Tensor

from ....resources.context import ExecContext
from ..jit import Counts, CountsOut, inline, kernel
from ..parallel.regions import parallel_for
from ..simd.intrinsics import bit_length

ABSENT = -1
# A probe misses the cache twice, for the slot and for its key.
_PROBE_COST = 128
# A call inserts few keys, since each may be the first to touch a page of a mapped file.
_KEYS_AT_ONCE = 1 << 16


class KeyIndex(NamedTuple):
    """All three are contiguous int64."""

    keys: Tensor
    slots: Tensor
    # The seed is one secret number, so that nobody can choose keys that all collide.
    seed: Tensor

    @staticmethod
    def slots_for(keys: int) -> int:
        """Gives a power of two, of which at most two thirds are used."""
        return 1 << (keys * 3 // 2 + 1).bit_length()

    def fill(self, ctx: ExecContext) -> None:
        """Set the slots and the seed from the keys."""
        ctx.time_slice.spend(len(self.keys) * _PROBE_COST)
        self.seed[0] = seed = secrets.randbits(63)
        ctx.split(lambda a, b: self.slots[a:b].fill(ABSENT), len(self.slots), self.slots.nbytes)
        for stop in range(len(self.keys), 0, -_KEYS_AT_ONCE):
            ctx.deadline.check()
            _insert(ctx, self.keys, seed, self.slots, max(stop - _KEYS_AT_ONCE, 0), stop)

    def find(self, ctx: ExecContext, ids: Tensor) -> Tensor:
        """Gives the position of each id, or ABSENT."""
        out = ctx.budget.empty(ids.shape, INT64)
        arguments = self.keys, self.seed.item(), self.slots, ids.ravel(), out.ravel()
        parallel_for(ctx, _find, arguments, ids.size, ids.size * _PROBE_COST)
        return out


@inline
def home_slot(seed: int, slots: int, key: int) -> int:
    """Gives the slot at which the probe for a key starts."""
    mixed = np.uint64(key ^ seed) * np.uint64(0x9E3779B97F4A7C15)
    mixed = (mixed ^ (mixed >> np.uint64(32))) * np.uint64(0xD6E8FEB86659FD93)
    return int(np.int64(mixed >> np.uint64(64 - bit_length(slots - 1))))


@inline
def slot_of(keys: Counts, seed: int, slots: Counts, key: int) -> int:
    """Gives the slot that holds the key, or the free one where it belongs."""
    slot = home_slot(seed, len(slots), key)
    while slots[slot] != ABSENT and keys[slots[slot]] != key:
        slot = (slot + 1) & (len(slots) - 1)
    return slot


@kernel(warm=["int64"])
def _insert(keys: Counts, seed: int, slots: CountsOut, start: int, stop: int) -> None:
    # The first position is written last, and stays.
    for position in range(stop - 1, start - 1, -1):
        slots[slot_of(keys, seed, slots, keys[position])] = position


@kernel(warm=["int64"])
def _find(
    keys: Counts, seed: int, slots: Counts, ids: Counts, out: CountsOut, start: int, stop: int
) -> None:
    for i in range(start, stop):
        out[i] = slots[slot_of(keys, seed, slots, ids[i])]
