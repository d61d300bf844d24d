"""Changes the keys of a `KeyIndex` in place, so that each still leads to its first position."""

import secrets
from typing import NamedTuple

import numpy as np

from tensorwire._core.dtypes import Tensor

from ....resources.context import ExecContext
from ....resources.tuning import TUNING
from ..jit import Counts, CountsOut, inline, kernel
from .hashing import ABSENT, home_slot, slot_of

_KEYS_AT_ONCE = 1 << 16


class ChangingKeys(NamedTuple):
    """A `KeyIndex` with its own copy of the keys, and room for more. All are contiguous int64."""

    bits: Tensor
    slots: Tensor
    seed: Tensor
    # The tally at a key's first position says how often it occurs.
    tallies: Tensor
    # This holds one number, which says how many of `bits` are in use.
    size: Tensor

    def clear(self) -> None:
        self.seed[0], self.size[0] = secrets.randbits(63), 0
        self.slots.fill(ABSENT)

    def assign(self, ctx: ExecContext, size: int, places: Tensor, keys: Tensor) -> None:
        """Keep at most `size` keys, and put these at `places`, which rise and leave no gap."""
        known = self.size.item()
        now = max(min(known, size), int(places[-1]) + 1 if len(places) else 0)
        assert now <= len(self.bits)
        if not self._assign(ctx, size, places, keys, TUNING.keys_scanned_per_probe * known):
            self.bits[places] = keys
            self.clear()
            for start in range(0, now, _KEYS_AT_ONCE):
                run = np.arange(start, min(start + _KEYS_AT_ONCE, now))
                self._assign(ctx, now, run, self.bits[run], 0)

    def _assign(
        self, ctx: ExecContext, size: int, places: Tensor, keys: Tensor, patience: int
    ) -> bool:
        ctx.deadline.check()
        index = self.bits, self.seed.item(), self.slots, self.tallies, self.size
        _assign(ctx, *index, size, places, keys, patience)
        return bool(self.size[0] >= 0)


@inline
def _vacate(bits: CountsOut, seed: int, slots: CountsOut, hole: int) -> None:
    """Later keys move back into the hole, if their probe would otherwise stop at it."""
    mask = len(slots) - 1
    slot = (hole + 1) & mask
    while slots[slot] != ABSENT:
        home = home_slot(seed, len(slots), bits[slots[slot]])
        if (slot - home) & mask >= (slot - hole) & mask:
            slots[hole], hole = slots[slot], slot
        slot = (slot + 1) & mask
    slots[hole] = ABSENT


@inline
def _remove(bits: CountsOut, seed: int, slots: CountsOut, tallies: CountsOut, place: int) -> int:
    """Gives how far it had to look for the key's next position."""
    slot = slot_of(bits, seed, slots, bits[place])
    first = slots[slot]
    tallies[first] -= 1
    if not tallies[first]:
        _vacate(bits, seed, slots, slot)
    elif first == place:
        first += 1
        while bits[first] != bits[place]:
            first += 1
        slots[slot], tallies[first] = first, tallies[place]
    return int(max(first - place, 0))


@kernel(warm=["int64"])
def _assign(
    bits: CountsOut,
    seed: int,
    slots: CountsOut,
    tallies: CountsOut,
    size: CountsOut,
    kept: int,
    places: Counts,
    keys: Counts,
    patience: int,
) -> None:
    """Once it has looked past more than `patience` keys, it gives up and sets the size to -1."""
    while size[0] > kept:
        size[0] -= 1
        _remove(bits, seed, slots, tallies, size[0])
    for i in range(len(places)):
        place, key = places[i], keys[i]
        if place >= size[0]:
            size[0] = place + 1
        elif bits[place] == key:
            continue
        else:
            patience -= _remove(bits, seed, slots, tallies, place)
            if patience < 0:
                size[0] = -1
                return
        bits[place] = key
        slot = slot_of(bits, seed, slots, key)
        other = slots[slot]
        first = place if other == ABSENT else min(other, place)
        slots[slot], tallies[first] = first, 1 if other == ABSENT else tallies[other] + 1
