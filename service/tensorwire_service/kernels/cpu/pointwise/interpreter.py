"""Runs a formula a block at a time. What one instruction leaves is in the cache for the next.

A slot is where a block is: the first ones are the operands', the next is the result's, and the
rest hold what instructions give. Each has a buffer, though contiguous memory is used in place.
"""

from collections.abc import Sequence
from functools import lru_cache
from math import prod
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from tensorwire._core.dtypes import INT64, DType, Shape, Tensor

from ....resources.context import ExecContext
from ....resources.tuning import TUNING
from ...formula import Formula, PerSequence, Refused, Term
from ...layout import NO_ROWS
from ..jit import Counts, CountsOut, kernel
from ..parallel.regions import parallel_for
from ..simd.addresses import address_of, copy_bytes, finish_streaming, start_of, word_array
from ..simd.emitting import CACHE_LINE
from ..simd.loops import call_loop
from .loops import GRAIN, MOST_OPERANDS, address_of_loop
from .moves import address_of_move
from .operands import (
    IS_CONTIGUOUS,
    ITEMSIZE,
    LENGTH,
    PERIOD,
    Listed,
    View,
    gather,
    seek,
    walk_for,
)
from .operations import OPERATIONS

# A formula with many slots gets shorter blocks, so that a thread's buffers stay near this size.
_BUFFER_BYTES = 256 << 10
_WIDEST_ITEM = 8
# An entry that is first copied into a buffer may come from a cache line of its own.
_GATHER_COST = 16
# An instruction is its loop's address, its operands' slots, and its result's.
_INSTRUCTION_FIELDS = MOST_OPERANDS + 2
# Each cache of what is derived from a formula holds this many.
_FORMULAS_KEPT = 256
# A program is an int64 array: these fields, the instructions, and then the operands' walks.
_SLOTS, _BLOCK, _BUFFER, _RESULT_SIZE, _WALKS, _INSTRUCTIONS = range(6)

Operands: TypeAlias = Sequence[Tensor | PerSequence | Listed]


class Prepared(NamedTuple):
    """A formula made ready for operands of certain shapes and strides."""

    program: Tensor
    block: int
    scratch_words: int
    cost: int
    # The operands and the result have this many bytes.
    touched: int


_cache: dict[tuple[object, ...], Prepared] = {}


def evaluate(
    ctx: ExecContext, formula: Formula, operands: Operands, shape: Shape, dtype: DType
) -> Tensor:
    """Gives the formula's result, which has this dtype, for operands that broadcast to `shape`."""
    out = ctx.budget.empty(shape, dtype)
    evaluate_into(ctx, formula, operands, out)
    return out


def evaluate_into(ctx: ExecContext, formula: Formula, operands: Operands, out: Tensor) -> None:
    """`out` is contiguous."""
    if not out.size:
        return
    prepared, addresses, offsets = prepare(ctx, formula, operands, out.shape, out.itemsize)
    program, block, words, cost, touched = prepared
    if parallel_for(
        ctx,
        interpret,
        (program, addresses, offsets, address_of(out), touched >= TUNING.streamed_bytes),
        out.size,
        cost + offsets.nbytes,
        height=block,
        scratch=(words, INT64),
    ):
        raise Refused


def prepare(
    ctx: ExecContext, formula: Formula, operands: Operands, shape: Shape, itemsize: int
) -> tuple[Prepared, Tensor, Tensor]:
    """Also gives the `addresses` and `offsets` that `interpret` takes. The result is not empty."""
    offsets, addresses = NO_ROWS, []
    views: list[Any] = []
    for each in operands:
        kind = type(each)
        if isinstance(each, tuple):
            each, offsets = each
        views.append((each.shape, each.strides, each.itemsize, kind))
        addresses.append(address_of(each, is_read_only=True))
    key = (formula, shape, TUNING.formula_block, TUNING.instruction_block, *views)
    prepared = _cache.get(key)
    if prepared is None:
        if len(_cache) >= _FORMULAS_KEPT:
            _cache.clear()
        prepared = _prepared(ctx, formula, [View(*each) for each in views], shape, itemsize)
        _cache[key] = prepared
    return prepared, word_array(addresses), offsets


@lru_cache(_FORMULAS_KEPT)
def cost_of_an_entry(formula: Formula) -> int:
    return sum(OPERATIONS[name].cost(dtype, len(sources)) for name, dtype, sources in formula)


def _prepared(
    ctx: ExecContext, formula: Formula, views: list[View], shape: Shape, itemsize: int
) -> Prepared:
    size = prod(shape)
    places, slots = _assigned_slots(formula, len(views))
    instructions: list[int] = []
    for position, (operation, dtype, sources) in enumerate(formula):
        padded = (*sources, *sources[:1] * MOST_OPERANDS)[:MOST_OPERANDS]
        instructions.append(address_of_loop(ctx, operation, dtype))
        instructions += (places[each] for each in (*padded, Term(False, position)))
    affordable = _BUFFER_BYTES // (slots * 2 * _WIDEST_ITEM * GRAIN) * GRAIN
    block = min(
        TUNING.formula_block if len(formula) > 1 else TUNING.instruction_block,
        max(affordable, GRAIN),
        size,
    )
    walks = [walk_for(each, shape, block, address_of_move(ctx, each.itemsize)) for each in views]
    gathered = sum(not (walk[IS_CONTIGUOUS] or walk[PERIOD]) for walk in walks)
    # A buffer has room for a block after any start within a period, whole vectors and a last line.
    buffer_bytes = 2 * -(-block // GRAIN) * GRAIN * _WIDEST_ITEM + CACHE_LINE
    fields = [field for walk in walks for field in walk]
    sizes = slots, block, buffer_bytes, itemsize, _INSTRUCTIONS + len(instructions)
    return Prepared(
        np.array((*sizes, *instructions, *fields), INT64),
        block,
        scratch_words=slots + len(fields) + (slots * buffer_bytes + CACHE_LINE) // 8,
        cost=size * (cost_of_an_entry(formula) + gathered * _GATHER_COST),
        touched=size * itemsize + sum(prod(each.shape) * each.itemsize for each in views),
    )


@lru_cache(_FORMULAS_KEPT)
def _assigned_slots(formula: Formula, operands: int) -> tuple[dict[Term, int], int]:
    """Gives each term's slot, and their number. A slot is reused after its last read."""
    last_reads = {term: i for i, instruction in enumerate(formula) for term in instruction.sources}
    places = {Term(True, position): position for position in range(operands)}
    count = operands + 1
    free: list[int] = []
    for position, instruction in enumerate(formula[:-1]):
        if not free:
            free, count = [count], count + 1
        places[Term(False, position)] = free.pop()
        finished = {term for term in instruction.sources if last_reads[term] == position}
        free += (places[term] for term in finished if not term.is_operand)
    places[Term(False, len(formula) - 1)] = operands
    return places, count


@kernel(warm=["int64"])
def interpret(
    program: Counts,
    addresses: Counts,
    offsets: Counts,
    origin: int,
    streams: bool,
    scratch: CountsOut,
    start: int,
    stop: int,
) -> bool:
    """Gives whether an entry was refused. The result's first entry would go to `origin`."""
    slot_count, block, buffer_bytes = program[_SLOTS], program[_BLOCK], program[_BUFFER]
    instructions, first_walks = program[_INSTRUCTIONS : program[_WALKS]], program[program[_WALKS] :]
    itemsize, result = program[_RESULT_SIZE], len(addresses)
    slots, walks = scratch, scratch[slot_count:]
    copy_bytes(start_of(walks), start_of(first_walks), 8 * len(first_walks))
    buffers = (start_of(walks) + 8 * len(first_walks) + CACHE_LINE - 1) & -CACHE_LINE
    for slot in range(slot_count):
        slots[slot] = buffers + slot * buffer_bytes

    position = start
    while position < stop:
        out, count = origin + position * itemsize, min(block, stop - position)
        if out % CACHE_LINE and stop - position > block:  # A short block aligns the result.
            count = min(count, -out % CACHE_LINE // itemsize)
        # Loops overrun a count that is not of whole vectors, which only a buffer has room for.
        is_whole = count % GRAIN == 0
        walk = walks
        for slot in range(result):
            buffer, size, period = buffers + slot * buffer_bytes, walk[ITEMSIZE], walk[PERIOD]
            if walk[IS_CONTIGUOUS]:
                slots[slot] = addresses[slot] + position * size
                if not is_whole:
                    copy_bytes(buffer, slots[slot], count * size)
                    slots[slot] = buffer
            else:
                if position == start:
                    seek(walk, addresses[slot], offsets, 0 if period else start)
                if position == start or not period:
                    gather(walk, offsets, buffer, block + period - 1 if period else count)
                if period > 1:
                    slots[slot] = buffer + position % period * size
            walk = walk[walk[LENGTH] :]

        slots[result] = out if is_whole else buffers + result * buffer_bytes
        for at in range(0, len(instructions), _INSTRUCTION_FIELDS):
            loop, sources = instructions[at], instructions[at + 1 :]
            x, y, z = slots[sources[0]], slots[sources[1]], slots[sources[2]]
            target = slots[sources[MOST_OPERANDS]]
            is_streamed = bool(streams) and target == out and out % CACHE_LINE == 0
            if call_loop(loop, (x, y, z, target, count, int(is_streamed))):
                return True
        if not is_whole:
            copy_bytes(out, slots[result], count * itemsize)
        position += count
    if streams:
        finish_streaming()
    return False
