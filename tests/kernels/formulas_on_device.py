"""Runs every operation, in every dtype, on the device and on the CPU. Prints those that differ."""

import json
from contextlib import suppress

import numpy as np

from tensorwire._core.dtypes import BOOL, DTYPES, FLOAT32, INT64, is_float
from tensorwire_service.kernels import cuda
from tensorwire_service.kernels.cpu.pointwise.interpreter import evaluate
from tensorwire_service.kernels.cpu.pointwise.operations import OPERATIONS
from tensorwire_service.kernels.cuda.memory import MEMORY
from tensorwire_service.kernels.cuda.operations import result_dtype
from tensorwire_service.kernels.cuda.runtime import IS_SIMULATED
from tensorwire_service.kernels.formula import (
    FROM_A_LIBRARY,
    FormulaBuilder,
    Refused,
    one_operation,
    operand,
)
from tensorwire_service.resources.context import ExecContext
from tensorwire_service.resources.limits import Limits
from tensorwire_service.resources.pool import Pool

CTX, COUNT = ExecContext(Pool(1), Limits()), 16 if IS_SIMULATED else 3000
FLOATS = [0, -0.0, 0.1, 0.5, -1, 1, 2.5, -3.5, 7, 127.9, -128.9, 255.5, 1e-7, 1e-42, 65520, 2**63]
rng = np.random.default_rng(0)


def entries(dtype, count):
    """Half of them are edge cases, and the others are any bits or usual floats."""
    if dtype == BOOL:
        return rng.integers(0, 2, count).astype(BOOL)
    if is_float(dtype):
        edges = np.array([*FLOATS, -(2.0**63), np.inf, -np.inf, np.nan]).astype(dtype)
    else:
        limits = np.iinfo(dtype)
        small = np.array([0, 1, 2, 3, 5, 15, 25, 100, -1, -2, -15]).astype(dtype)
        edges = np.append(small, np.array([limits.min, limits.max, limits.max // 2 + 1], dtype))
    anything = rng.integers(0, 256, count * dtype.itemsize, np.uint8).view(dtype)
    if is_float(dtype):
        anything[::2] = rng.normal(0, 3, len(anything[::2]))
    return np.where(rng.random(count) < 0.6, rng.choice(edges, count), anything)


def on_cpu(formula, operands, dtype):
    with suppress(Refused):
        return evaluate(CTX, formula, operands, operands[0].shape, dtype)


def on_device(formula, operands, dtype):
    result = np.asarray(cuda.evaluate(CTX, formula, operands, operands[0].shape, dtype))
    return None if MEMORY.refusals.take() else result


def agree(formula, operands, dtype, ulps=0):
    if (want := on_cpu(formula, operands, dtype)) is None:
        rows = ([x[at : at + 1] for x in operands] for at in range(len(operands[0])))
        is_kept = np.array([on_cpu(formula, row, dtype) is not None for row in rows])
        refused = np.flatnonzero(~is_kept)[: COUNT // 100 + 1]
        rows = ([x[at : at + 1] for x in operands] for at in refused)
        refuses = all(on_device(formula, row, dtype) is None for row in rows)
        return refuses and agree(formula, [x[is_kept] for x in operands], dtype)
    if (got := on_device(formula, operands, dtype)) is None:
        return False
    bits = [each.view(f"i{dtype.itemsize}") for each in (got, want)]
    return ((abs(bits[0] - bits[1].astype(INT64)) <= ulps) | ((got != got) & (want != want))).all()


def cases():
    for name, operation in OPERATIONS.items():
        is_for_int64 = operation.group in ("unsigned", "times")
        for dtype in filter(operation.takes, [INT64] if is_for_int64 else DTYPES.values()):
            operands = [entries(dtype, COUNT) for _ in range(operation.arity)]
            if name == "where":
                operands[0] = entries(BOOL, COUNT)
            if name == "nearest_multiple":
                operands[1] = rng.choice([10, 100], COUNT).astype(dtype)
            formula = one_operation(name, (dtype,) * operation.arity, dtype)
            ulps = 4 * (name in FROM_A_LIBRARY and is_float(dtype))
            yield f"{name} {dtype}", formula, operands, result_dtype(name, dtype), ulps
    for terms in (15, 40):  # The second holds more results than a thread has slots.
        builder = FormulaBuilder()
        total, *held = (builder.apply("square", FLOAT32, operand(n % 2)) for n in range(terms))
        for term in held:
            total = builder.apply("subtract", FLOAT32, term, total)
        yield f"{terms} terms", builder.formula, [*rng.random((2, 5), FLOAT32)], FLOAT32, 0


with np.errstate(all="ignore"):
    print(json.dumps([name for name, *case in cases() if not agree(*case)]))
