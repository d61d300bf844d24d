"""One kernel runs any formula, so a new expression compiles nothing.

It is given a table of int64, which starts with the position of each of its programs. A program has
a header, the instructions, and a record for each operand that says where its entries are. A thread
keeps the bits of a few entries in each of its slots.
"""

from collections.abc import Sequence
from functools import lru_cache
from itertools import accumulate, chain
from math import nan, prod
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from tensorwire._core.dtypes import BOOL, FLOAT32, FLOAT64, INT64, DType, Shape

from ...resources.context import ExecContext
from ..cpu.pointwise.moves import merged_axes
from ..formula import COMPARISONS, Formula, FormulaBuilder, Instruction, PerSequence, Term, operand
from ..ordering import bits_of
from .addresses import load_four, store
from .counts import Counts, counts, multiples, quotient, segment_at
from .encoding import (
    FLOAT,
    FLOAT64_CODE,
    as_float,
    as_integer,
    dtype_code,
    flip_of,
    from_float,
    from_integer,
)
from .memory import MEMORY
from .operations import (
    CODES,
    FIRST_REFUSING,
    code_of,
    is_refused,
    may_refuse,
    on_floats,
    on_integers,
    result_dtype,
)
from .runtime import THREADS, Array, Pointer, address_of, cuda, device_function, kernel
from .tensor import AnyTensor, DeviceTensor, empty, fetched

Operand: TypeAlias = AnyTensor | PerSequence

# A thread has so many entries, which lie THREADS apart, and so many slots for them.
_ENTRIES, _SLOTS = 4, 16
_CELLS = _ENTRIES * _SLOTS
# These instructions move bits, whatever the dtype.
_LOAD, _SELECT = len(CODES), len(CODES) + 1
# Filters are mostly tests, which skip the conversions of other instructions. A test tells four
# cases apart, and has a bit with the answer to each in place of its result's dtype.
_TEST_BOOLEANS, _TEST_INTEGERS, _TEST_FLOAT32, _TEST_FLOAT64 = range(_SELECT + 1, _SELECT + 5)
_TESTS = {BOOL: _TEST_BOOLEANS, FLOAT32: _TEST_FLOAT32, FLOAT64: _TEST_FLOAT64}
_TESTS |= {np.dtype(f"i{size}"): _TEST_INTEGERS for size in (1, 2, 4, 8)}
_PREDICATES: dict[str, Any] = {**COMPARISONS, "logical_and": min, "logical_or": max}
_BOOLEAN_CASES, _NUMBER_CASES = [(0, 0), (1, 0), (0, 1), (1, 1)], [(nan, 0), (0, 1), (1, 0), (0, 0)]
# An instruction has a byte for its code, its dtype, its result's, and four slots. A load has its
# operand's number from the fifth byte on.
_CODE, _DTYPE, _RESULT_DTYPE, _TARGET, _X, _Y, _Z = range(0, 56, 8)
# A program's header says where its result goes, and how many instructions follow.
_OUT, _OUT_ITEMSIZE, _LENGTH, _HEADER = range(4)
# A record has these fields, and then the size and stride of each axis, from the fastest. The last
# axis is the slowest's or the sequences'. A constant has item size 0, and its bits for address.
_ADDRESS, _ITEMSIZE, _IS_PER_SEQUENCE, _AXES, _FIRST_AXIS = range(5)


class _Code(NamedTuple):
    # The last instruction leaves the result in its target.
    instructions: list[int]
    slots: int
    may_refuse: bool


class Job(NamedTuple):
    formula: Formula
    operands: Sequence[Operand]
    dtype: DType


def evaluate(
    ctx: ExecContext, formula: Formula, operands: Sequence[Operand], shape: Shape, dtype: DType
) -> DeviceTensor:
    """An entry that is refused gets some result, and is noted in `MEMORY.refusals`."""
    return evaluate_together(ctx, [Job(formula, operands, dtype)], shape)[0]


def evaluate_together(ctx: ExecContext, jobs: Sequence[Job], shape: Shape) -> list[DeviceTensor]:
    """Runs all in one launch, in which they read the same rows at the same time.

    The results have one shape, and if they are ragged, the same offsets.
    """
    results, programs, offsets, refuses = [], [], (multiples(0), 0), False
    uploads = []  # These must outlive the launch.
    for formula, operands, dtype in jobs:
        if (code := _compiled(formula)).slots > _SLOTS:
            results.append(_one_by_one(ctx, formula, operands, shape).view(dtype))
            continue
        results.append(out := empty(ctx, shape, dtype))
        program = [address_of(out.bits), out.itemsize, len(code.instructions), *code.instructions]
        first = len(program)
        program += [0] * len(operands)
        for number, each in enumerate(operands if out.size else ()):
            program[first + number] = len(program)
            if isinstance(each, np.ndarray) and each.size == 1:
                program += bits_of(each.reshape(())), 0
                continue
            is_per_sequence = isinstance(each, PerSequence)
            if isinstance(each, PerSequence):
                offsets = counts(each.offsets), len(each.offsets) - 1
                each = each.rows
            uploads.append(fetched(each))
            program += _record(uploads[-1], shape, is_per_sequence)
        programs.append(program)
        refuses |= code.may_refuse
    if programs and (count := prod(shape)):
        starts = accumulate(map(len, programs[:-1]), initial=len(programs))
        table = MEMORY.upload(np.array([*starts, *chain.from_iterable(programs)], INT64))
        threads = -(-count // (_ENTRIES * THREADS)) * THREADS * len(programs)
        flag = MEMORY.refusals.flag(is_needed=refuses)
        _interpret(ctx, threads, Pointer(table.bits), len(programs), count, *offsets, flag)
    return results


def computed(
    ctx: ExecContext, expression: Any, shape: Shape, dtype: DType, within: Any = None
) -> DeviceTensor:
    """Evaluates nested tuples of an operation and its operands, in `within` or else in `dtype`."""
    builder, wide = FormulaBuilder(), dtype if within is None else within
    operands: list[Operand] = []
    builder.cast(_term_of(expression, wide, builder, operands), wide, dtype)
    return evaluate(ctx, builder.formula, operands, shape, dtype)


def _term_of(part: Any, dtype: DType, builder: FormulaBuilder, operands: list[Operand]) -> Term:
    if type(part) is tuple:
        terms = [_term_of(each, dtype, builder, operands) for each in part[1:]]
        return builder.apply(part[0], dtype, *terms)
    operands.append(part := np.array(part, dtype) if isinstance(part, int | float) else part)
    own = part.rows.dtype if isinstance(part, PerSequence) else part.dtype
    return builder.cast(operand(len(operands) - 1), own, dtype)


@lru_cache(256)
def _compiled(formula: Formula) -> _Code:
    """An operand is loaded again for each instruction that reads it, which saves slots."""
    last_reads = {term: at for at, each in enumerate(formula) for term in each.sources}
    places: dict[Term, int] = {}
    instructions, most = [], 0

    def new_slot(term: Term) -> int:
        taken = set(places.values())
        return places.setdefault(term, next(n for n in range(len(taken) + 1) if n not in taken))

    for at, (operation, dtype, sources) in enumerate(formula):
        for term in dict.fromkeys(each for each in sources if each.is_operand):
            instructions.append(_LOAD | new_slot(term) << _TARGET | term.position << _X)
        if (most := max(most, len(places))) > _SLOTS:
            break
        slots = [places[each] for each in (*sources, *sources, *sources)[:3]]
        for term in set(sources):
            if term.is_operand or last_reads[term] == at:
                del places[term]
        result = result_dtype(operation, dtype)
        if operation.startswith("to_") and result == dtype and dtype.kind != "b":
            operation = "where"  # A choice between x and x keeps a NaN's bits.
        code, gives = (
            _SELECT if operation == "where" else code_of(operation, dtype),
            dtype_code(result),
        )
        if operation in _PREDICATES and dtype in _TESTS:
            code, cases = _TESTS[dtype], _BOOLEAN_CASES if dtype == BOOL else _NUMBER_CASES
            gives = sum(_PREDICATES[operation](*case) << n for n, case in enumerate(cases))
        fields = code, dtype_code(dtype), gives, new_slot(Term(False, at)), *slots
        instructions.append(int.from_bytes(bytes(fields), "little"))
    refuses = any(name != "where" and may_refuse(name, dtype) for name, dtype, _ in formula)
    return _Code(instructions, max(most, len(places)), refuses)


def _one_by_one(
    ctx: ExecContext, formula: Formula, operands: Sequence[Operand], shape: Shape
) -> DeviceTensor:
    """Runs a formula that holds more results at once than a thread has slots for."""
    results: list[DeviceTensor] = []
    for operation, dtype, sources in formula:
        given = [(operands if each.is_operand else results)[each.position] for each in sources]
        alone = Instruction(operation, dtype, tuple(map(operand, range(len(given)))))
        results.append(evaluate(ctx, (alone,), given, shape, result_dtype(operation, dtype)))
    return results[-1]


def _record(x: DeviceTensor, shape: Shape, is_per_sequence: bool) -> list[int]:
    own = [0 if size == 1 else step for size, step in zip(x.shape, x.bits.strides, strict=True)]
    strides, first = [0] * (len(shape) - len(own)) + own, int(is_per_sequence)
    axes = merged_axes(zip(shape[first:], strides[first:], strict=True))[::-1]
    if is_per_sequence or not axes:
        axes.append((1, strides[0] if is_per_sequence else 0))
    fields = [field for axis in axes for field in axis]
    return [address_of(x.bits), x.itemsize, is_per_sequence, len(axes), *fields]


@device_function
def _address_of_entry(table: Array, record: int, offsets: Counts, batch: int, at: int) -> Any:
    address, axis = table[record + _ADDRESS], record + _FIRST_AXIS
    for _ in range(table[record + _AXES] - 1):
        outer = quotient(at, table[axis])
        address += (at - outer * table[axis]) * table[axis + 1]
        at, axis = outer, axis + 2
    if table[record + _IS_PER_SEQUENCE]:
        at = segment_at(offsets, batch, at)
    return address + at * table[axis + 1]


@device_function
def _load(table: Array, record: int, offsets: Counts, batch: int, first: int, last: int) -> Any:
    """An entry past the last one is read as that one."""
    start, size = table[record + _ADDRESS], table[record + _ITEMSIZE]
    if not size:
        return start, start, start, start
    a, b = first, min(first + THREADS, last)
    c, d = min(b + THREADS, last), min(b + 2 * THREADS, last)
    if table[record + _AXES] == 1 and not table[record + _IS_PER_SEQUENCE]:
        step = table[record + _FIRST_AXIS + 1]
        a, b, c, d = start + a * step, start + b * step, start + c * step, start + d * step
    else:
        a = _address_of_entry(table, record, offsets, batch, a)
        b = _address_of_entry(table, record, offsets, batch, b)
        c = _address_of_entry(table, record, offsets, batch, c)
        d = _address_of_entry(table, record, offsets, batch, d)
    return load_four(size, a, b, c, d)


@device_function
def _result(code: int, dtype: int, result_dtype: int, x: Any, y: Any, z: Any) -> Any:
    """Gives the bits of one entry's result from its operands', and whether it is refused."""
    if code == _SELECT:
        return y if x else z, False
    if dtype >= FLOAT:
        a, b, c = as_float(x, dtype), as_float(y, dtype), as_float(z, dtype)
        return from_float(on_floats(code, a, b, c, dtype != FLOAT64_CODE), result_dtype)
    x, y, z, flip = as_integer(x, dtype), as_integer(y, dtype), as_integer(z, dtype), flip_of(dtype)
    bits = from_integer(on_integers(code, x, y, z, flip), flip != 0, result_dtype)
    return bits, code >= FIRST_REFUSING and is_refused(code, x, y, z, flip, bits)


@device_function
def _number_case(x: Any, y: Any) -> Any:
    return 1 if x < y else 2 if x > y else 3 if x == y else 0


@device_function
def _test(code: int, answers: int, slots: Array, target: int, x: int, y: int) -> None:
    for e in range(_ENTRIES):
        a, b = slots[np.uint64(x + e)], slots[np.uint64(y + e)]
        if code == _TEST_BOOLEANS:
            case = (1 if a else 0) + (2 if b else 0)
        elif code == _TEST_INTEGERS:
            case = _number_case(a, b)
        elif code == _TEST_FLOAT32:
            case = _number_case(np.int32(a).view(np.float32), np.int32(b).view(np.float32))
        else:
            case = _number_case(np.int64(a).view(np.float64), np.int64(b).view(np.float64))
        slots[np.uint64(target + e)] = answers >> case & 1


@kernel()
def _interpret(
    table: Array, programs: int, count: int, offsets: Counts, batch: int, flag: Array
) -> None:
    slots = cuda.local.array(_CELLS, np.int64)
    tile = quotient(cuda.blockIdx.x, programs)
    first = tile * (_ENTRIES * THREADS) + cuda.threadIdx.x
    if first >= count:
        return
    program = table[cuda.blockIdx.x - tile * programs]
    end = program + _HEADER + table[program + _LENGTH]
    entries, target = min(quotient(count - first + THREADS - 1, THREADS), _ENTRIES), 0
    for at in range(program + _HEADER, end):
        word = table[at]
        code, target = word & 0xFF, (word >> _TARGET & 0xFF) * _ENTRIES
        if code == _LOAD:
            record = program + table[end + (word >> _X)]
            items = _load(table, record, offsets, batch, first, count - 1)
            slots[target], slots[target + 1], slots[target + 2], slots[target + 3] = items
            continue
        dtype, result_dtype = word >> _DTYPE & 0xFF, word >> _RESULT_DTYPE & 0xFF
        x, y, z = word >> _X & 0xFF, word >> _Y & 0xFF, word >> _Z & 0xFF
        if code >= _TEST_BOOLEANS:
            _test(code, result_dtype, slots, target, x * _ENTRIES, y * _ENTRIES)
            continue
        for e in range(entries):
            a, b, c = slots[x * _ENTRIES + e], slots[y * _ENTRIES + e], slots[z * _ENTRIES + e]
            slots[target + e], is_refusal = _result(code, dtype, result_dtype, a, b, c)
            if is_refusal:
                flag[0] = 1
    out, itemsize = table[program + _OUT], table[program + _OUT_ITEMSIZE]
    for e in range(entries):
        store(itemsize, out + (first + e * THREADS) * itemsize, slots[target + e])
