"""The inner loops for each kind of CPU: compiled for all, and run wherever this machine can."""

import ctypes
import platform

import numpy as np
import pytest
from llvmlite import binding as llvm
from llvmlite import ir

from support.checks import python
from tensorwire_service.kernels.cpu.search import tiles

X86, ARM = "x86_64-unknown-linux-gnu", "aarch64-unknown-linux-gnu"
# The triple, the features, and an instruction that the int8 loop should come to.
CPUS = {
    "vnni": (X86, "+avx2,+fma,+avx512f,+avx512bw,+avx512vl,+avx512vnni", "vpdpbusd"),
    "avx512": (X86, "+avx2,+fma,+avx512f,+avx512bw,+avx512vl", "vpmaddubsw"),
    "avx2": (X86, "+avx2,+fma", "vpmaddubsw"),
    "sse2": (X86, "+sse2", "pmullw"),
    "arm": (ARM, "+neon", ".8h"),
}
LOOPS = [(is_coded, count) for is_coded in (True, False) for count in (1, tiles.GROUP)]


def _compiled(triple, features):
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    module, kind = ir.Module(), ir.FunctionType(ir.VoidType(), [ir.IntType(64)] * 7)
    for loop in [*LOOPS, None]:
        function = ir.Function(module, kind, f"loop {loop}")
        builder = ir.IRBuilder(function.append_basic_block())
        if loop:
            tiles.emit_tile(builder, features, *loop, *function.args)
        else:
            tiles.emit_transpose(builder, *function.args)
        builder.ret_void()
    module.triple = triple
    machine = llvm.Target.from_triple(triple).create_target_machine(features=features, jit=True)
    return llvm.parse_assembly(str(module)), machine


def _can_run(triple, features):
    here = llvm.get_host_cpu_features()
    return triple.startswith(platform.machine()) and all(
        here.get(e[1:]) for e in features.split(",")
    )


def _operands(rng, is_coded, count, steps, greatest):
    """A block's body, its queries and their products. The first rows and query are the extremes."""
    if not is_coded:
        rows, queries = (np.float32(rng.integers(-99, 99, (n, steps))) for n in (64, count))
        body = rows.reshape(4, 16, steps).swapaxes(1, 2)
        return body, np.pad(queries, [(0, 0), (1, 0)]), queries @ rows.T
    rows = rng.integers(-127, 128, (64, 4 * steps))
    queries = rng.integers(-greatest, greatest + 1, (count, 4 * steps))
    rows[0], rows[1], queries[0] = 127, -127, greatest * (-1) ** count
    starts = np.int32(-128 * queries.sum(1, keepdims=True))
    body = np.uint8(rows + 128).reshape(64, steps, 4).swapaxes(0, 1)
    return body, np.hstack([starts, np.int8(queries).view(np.int32)]), queries @ rows.T


@pytest.mark.parametrize("cpu", CPUS)
def test_the_loops(cpu):
    triple, features, instruction = CPUS[cpu]
    module, machine = _compiled(triple, features)
    assert instruction in machine.emit_assembly(module)
    if not _can_run(triple, features):
        return
    engine = llvm.create_mcjit_compiler(*_compiled(triple, features))
    engine.finalize_object()
    rng, greatest = np.random.default_rng(0), tiles.instructions_for(features).greatest_code
    for loop in LOOPS:
        address = engine.get_function_address(f"loop {loop}")
        multiply = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 7)(address)
        for steps in (1, 33, 8192 if loop[0] else 100):
            body, queries, want = map(np.ascontiguousarray, _operands(rng, *loop, steps, greatest))
            out = np.empty(want.shape, np.float32)
            multiply(steps, 4 * steps + 4, 0, *(e.ctypes.data for e in (body, queries, out)), 0)
            np.testing.assert_array_equal(out, np.float32(want))


SEARCHING = """
import sys
sys.path.append("tests")
import numpy as np
from support import searching
from support.checks import assert_same
from tensorwire_service.kernels import drivers
from tensorwire_service.search.params import score_dtype
from tensorwire_service.resources.context import Limits, Pool, ExecContext
from tensorwire_service.resources.tuning import TUNING
for name, value in searching.TINY_THRESHOLDS.items():
    setattr(TUNING, name, value)
rng, work = np.random.default_rng(0), ExecContext(Pool(2), Limits())
for maker in searching.MAKERS:
    for dtype in searching.TABLE_DTYPES[:3]:
        table, queries = searching.hard_case(rng, maker, dtype, 300, 67, 5)
        index = searching.index_of(work, table)
        for metric in searching.METRICS:
            rounded = drivers.contiguous(work, queries, score_dtype(dtype))
            want = searching.best_of(queries, table, k=9, metric=metric)
            for each in (index, None):
                assert_same(searching.searched(work, table, each, rounded, 9, metric), want)
"""


def test_the_same_bits_on_a_cpu_without_vector_extensions():
    """It has the portable loop, 7-bit queries, and no fused multiply-add."""
    plain = {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": "", "NUMBA_OPT": "1"}
    assert python("-c", SEARCHING, **plain) == (0, "")
