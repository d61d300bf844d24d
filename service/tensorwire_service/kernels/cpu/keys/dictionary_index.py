"""An open-addressing index from strings to their first codes."""

import secrets
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from tensorwire._core.dtypes import INT64, Tensor
from tensorwire._core.text import CODE, Dictionary

from ....resources.context import ExecContext
from ..jit import Counts, CountsOut, Items, ItemsOut, inline, kernel
from ..simd.addresses import int64_at, on_stack
from ..simd.intrinsics import prefetch_items
from .byte_strings import bytes_as_number, common_bytes
from .hashing import ABSENT, KeyIndex, home_slot

# A word misses the cache three times, for its slot, its offsets and its bytes.
WORD_COST = 256
# Each byte is hashed and then compared.
BYTE_COST = 8
# The deadline is checked after this much work.
_COST_AT_ONCE = 1 << 24
# A string is a polynomial with a secret argument, modulo this prime. Two strings of n bytes then
# collide for at most n arguments, so nobody can choose strings that all do.
_PRIME = (1 << 61) - 1
_RECENT_CODES = 1 << 11
_AT_ONCE, _PREFETCHED_BYTES = 32, 32


class DictionaryIndex(NamedTuple):
    """The index skips codes beyond its words, which a later version of them may have added."""

    dictionary: Dictionary
    # The slots are contiguous int32, and their number is a power of two.
    slots: Tensor
    # The seed is one secret int64.
    seed: Tensor

    @staticmethod
    def slots_for(count: int) -> int:
        return KeyIndex.slots_for(count)

    @classmethod
    def empty(cls, ctx: ExecContext, dictionary: Dictionary, capacity: int) -> "DictionaryIndex":
        """Makes an index with room for `capacity` words, and adds none yet."""
        index = cls(
            dictionary, ctx.budget.empty((cls.slots_for(capacity),), CODE), np.empty(1, INT64)
        )
        index.clear(ctx)
        return index

    def clear(self, ctx: ExecContext) -> None:
        self.seed[0] = secrets.randbelow(_PRIME)
        ctx.split(lambda a, b: self.slots[a:b].fill(ABSENT), len(self.slots), self.slots.nbytes)

    def add(self, ctx: ExecContext, start: int = 0) -> Tensor:
        """Add the words from this code on. Gives, for each, the first code of its string."""
        assert len(self.dictionary) < len(self.slots)
        firsts = ctx.budget.empty((len(self.dictionary) - start,), CODE)
        for first, stop in runs(ctx, self.dictionary, start):
            self._probe(
                ctx, self.dictionary, first, firsts[first - start : stop - start], adds=True
            )
        return firsts

    def fill(self, ctx: ExecContext) -> None:
        """Set the slots and the seed from the words."""
        self.clear(ctx)
        for first, stop in runs(ctx, self.dictionary):
            self._probe(ctx, self.dictionary, first, np.empty(stop - first, CODE), adds=True)

    def find(self, ctx: ExecContext, sought: Dictionary) -> Tensor:
        """Gives the code here of each of these words, or ABSENT."""
        found = ctx.budget.empty((len(sought),), CODE)
        for first, stop in runs(ctx, sought):
            self._probe(ctx, sought, first, found[first:stop], adds=False)
        return found

    def _probe(
        self, ctx: ExecContext, sought: Dictionary, first: int, out: Tensor, *, adds: bool
    ) -> None:
        index = (self.dictionary.offsets, self.dictionary.data, self.slots, self.seed.item())
        # `_add` writes to the slots, so it cannot be handed those of a read-only file.
        if adds:
            pairs = min(2 << len(out).bit_length(), _RECENT_CODES)
            recent = np.full(2 * pairs, ABSENT, INT64)
            _add(ctx, *index, first, recent, out)
        else:
            _find(ctx, *index, sought.offsets[first:], sought.data, out)


def runs(ctx: ExecContext, dictionary: Dictionary, start: int = 0) -> Iterator[tuple[int, int]]:
    """Gives ranges of codes that take a few milliseconds each. It spends their cost first."""
    offsets, count = dictionary.offsets, len(dictionary)
    cost = WORD_COST * (count - start) + BYTE_COST * int(offsets[-1] - offsets[start])
    ctx.time_slice.spend(cost)
    bounds = [start, count]
    if cost > _COST_AT_ONCE:
        by_bytes = offsets.searchsorted(
            np.arange(offsets[start], offsets[-1], _COST_AT_ONCE // BYTE_COST), "right"
        )
        by_count = range(start, count, _COST_AT_ONCE // WORD_COST)
        bounds = sorted({*by_bytes.tolist(), *by_count, count})
    for run in pairwise(bounds):
        ctx.deadline.check()
        yield run


@inline
def _times(a: np.uint64, b: np.uint64) -> np.uint64:
    """Gives a * b modulo the prime, below 2**61 + 8, for a below 2**62 and b below 2**61."""
    prime, low_31, low_30 = np.uint64(_PRIME), np.uint64(2**31 - 1), np.uint64(2**30 - 1)
    a_high, a_low, b_high, b_low = a >> np.uint64(31), a & low_31, b >> np.uint64(31), b & low_31
    middle = a_low * b_high + a_high * b_low
    # 2**61 is congruent to 1, so the bits from there up wrap around.
    total = np.uint64(2) * a_high * b_high + (middle >> np.uint64(30)) + a_low * b_low
    total += (middle & low_30) << np.uint64(31)
    return (total >> np.uint64(61)) + (total & prime)


@inline
def _is_at(offsets: Counts, data: Items, code: int, text: Items, start: int, stop: int) -> bool:
    """Tells whether the string with this code is `text[start:stop]`."""
    first, length = offsets[np.uint64(code)], stop - start
    is_as_long = offsets[np.uint64(code + 1)] - first == length
    return bool(is_as_long and common_bytes(data, first, text, start, length) == length)


@inline
def _home(slots: Items, seed: int, text: Items, start: int, stop: int) -> int:
    """Gives the first slot to try for `text[start:stop]`."""
    mixed = np.uint64(stop - start)
    for piece in range(start, stop, 7):  # Seven bytes are below the prime.
        digit = np.uint64(bytes_as_number(text, piece, min(stop - piece, 7)))
        mixed = _times(mixed + digit, np.uint64(seed))
    mixed *= np.uint64(0x9E3779B97F4A7C15)
    return int(np.int64(mixed >> np.uint64(32)) & (len(slots) - 1))


@inline
def _slot(
    offsets: Counts, data: Items, slots: Items, slot: int, text: Items, start: int, stop: int
) -> int:
    """From this one on, finds the slot that holds `text[start:stop]`, or the first free one."""
    while slots[slot] != ABSENT:
        if slots[slot] < len(offsets) - 1 and _is_at(offsets, data, slots[slot], text, start, stop):
            break
        slot = (slot + 1) & (len(slots) - 1)
    return int(slot)


@inline
def _recent_pair(recent: Counts, data: Items, start: int, stop: int) -> tuple[int, int]:
    """Gives the place of a string's pair, and its last bytes."""
    count = min(stop - start, 8)
    tail = bytes_as_number(data, stop - count, count) if count else 0
    return 2 * home_slot(0, len(recent) // 2, tail), tail


@kernel(warm=["uint8 int32 int32"])
def _add(
    offsets: Counts,
    data: Items,
    slots: ItemsOut,
    seed: int,
    first: int,
    recent: CountsOut,
    out: ItemsOut,
) -> None:
    """`recent` has pairs of a string's last bytes and its code, to hash a category only once.

    A few strings go through each stage together, so that their cache misses overlap.
    """
    waiting, homes = int64_at(on_stack(8 * _AT_ONCE)), int64_at(on_stack(8 * _AT_ONCE))
    for top in range(first, first + len(out), _AT_ONCE):
        count = 0
        for code in range(top, min(top + _AT_ONCE, first + len(out))):
            start, stop = offsets[np.uint64(code)], offsets[np.uint64(code + 1)]
            pair, tail = _recent_pair(recent, data, start, stop)
            known = out[code - first] = recent[pair + 1] if recent[pair] == tail else ABSENT
            if known == ABSENT or not _is_at(offsets, data, known, data, start, stop):
                waiting[count], homes[count] = code, _home(slots, seed, data, start, stop)
                prefetch_items(slots, homes[count], 1)
                count += 1
        for i in range(count):
            prefetch_items(offsets, slots[homes[i]], 2)
        for i in range(count):
            if 0 <= slots[homes[i]] < len(offsets):
                prefetch_items(data, offsets[slots[homes[i]]], _PREFETCHED_BYTES)
        for i in range(count):
            code = waiting[i]
            start, stop = offsets[np.uint64(code)], offsets[np.uint64(code + 1)]
            slot = _slot(offsets, data, slots, homes[i], data, start, stop)
            if slots[slot] == ABSENT:
                slots[slot] = code
            pair, tail = _recent_pair(recent, data, start, stop)
            recent[pair], recent[pair + 1], out[code - first] = tail, slots[slot], slots[slot]


@kernel(warm=["uint8 int32 uint8 int32"])
def _find(
    offsets: Counts,
    data: Items,
    slots: Items,
    seed: int,
    bounds: Counts,
    text: Items,
    out: ItemsOut,
) -> None:
    for i in range(len(out)):
        home = _home(slots, seed, text, bounds[i], bounds[i + 1])
        out[i] = slots[_slot(offsets, data, slots, home, text, bounds[i], bounds[i + 1])]
