"""What --device auto sends to the GPU."""

from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest

from tensorwire import Pipeline, Ragged, column
from tensorwire._core.values import ColumnName
from tensorwire_service.engine.plan import Plan
from tensorwire_service.engine.program import Call, single_op
from tensorwire_service.engine.remote.gpu import placement
from tensorwire_service.engine.remote.gpu.rates import Rates, Speeds
from tensorwire_service.engine.remote.gpu.scanner import GpuScanner
from tensorwire_service.ops.catalog import OPS
from tensorwire_service.resources.context import ExecContext
from tensorwire_service.resources.limits import Limits
from tensorwire_service.resources.pool import Pool

TABLE = column("items")
CTX = ExecContext(Pool(4), Limits())
# These are made up: four cores that move 30 GB a second, and a card that moves 1,000.
RATES = Rates(
    cpu=Speeds(1e-5, 1 / 30e9, 1 / 30e9, 5e-5, 1 / 30e9, 1 / 400e9),
    gpu=Speeds(1e-4, 1 / 1e12, 1 / 5e12, 4e-4, 1 / 1e12, 1 / 50e12),
    cost_on_one_thread=1 / 10e9,
    hand_over=2e-4,
    byte=1 / 4e9,
    byte_in_new_memory=1 / 1e9,
)


def worker(rates=RATES):
    return SimpleNamespace(rates=rates, always=False, is_up=True, scans=True, memory_limit=8 << 30)


def floats(*shape):
    return np.broadcast_to(np.float32(0), shape)


def goes(program, inputs, table, rates=RATES):
    snapshot = SimpleNamespace(column=lambda _: SimpleNamespace(value=table, datum=table))
    with mock.patch.object(placement, "Snapshot", lambda *_: snapshot):
        return placement.goes_to_gpu(worker(rates), Call(program, inputs), None, CTX)


def program_of(build):
    p = Pipeline()
    p.output(out=build(p, p.input("x")))
    return Plan(p.to_dict(), Limits()).program({})


def nearest(p, x, table=TABLE):
    return p.argmax(p.matmul(x, table, transpose_y=True), axis=1)


def bags(p, x):
    return p.sum(p.gather(TABLE, x), axis=1)


def ids(count, length):
    return Ragged.from_lengths(np.zeros(count * length, int), [length] * count)


@pytest.mark.parametrize(
    ("build", "x", "rows", "is_sent"),
    [
        (nearest, floats(1, 128), 1_000_000, True),
        (nearest, floats(256, 128), 50_000, True),
        (nearest, floats(1, 128), 5000, False),
        (nearest, floats(1, 128), 100_000_000, False),  # It would not fit.
        (lambda p, x: nearest(p, floats(1, 128), x), floats(1_000_000, 128), 1, False),
        (lambda p, x: p.matmul(x, TABLE, transpose_y=True), floats(64, 128), 1_000_000, False),
        (bags, ids(4096, 64), 1_000_000, True),
        (bags, ids(2, 64), 1_000_000, False),
        (lambda p, x: p.gather(TABLE, x), np.zeros(1_000_000, int), 1_000_000, False),
        (lambda p, x: p.argmax(TABLE, axis=0), None, 1_000_000, True),
        (lambda p, x: p.topk(x, k=5).values, floats(256, 50_000), 1, False),
        (lambda p, x: p.add(x, 1), floats(256, 50_000), 1, False),
        # Its scores would come back for a step that has no kernel, and go out again.
        (lambda p, x: p.argmax(p.cumsum(x @ TABLE.T), axis=1), floats(64, 128), 1_000_000, False),
        (lambda p, x: p.cumsum(p.sum(x @ TABLE.T, axis=1)), floats(64, 128), 1_000_000, True),
        (lambda p, x: p.softmax(TABLE @ x) @ TABLE, floats(128), 1_000_000, True),
        # Only their scans go, so that callers share them.
        (lambda p, x: p.topk(x @ TABLE.T * 2, k=1).values, floats(64, 128), 1_000_000, False),
        (lambda p, x: p.search(p.sum(TABLE, axis=0), TABLE, k=1).values + x, 1, 1_000_000, False),
    ],
)
def test_only_work_that_outweighs_its_transfer_goes(build, x, rows, is_sent):
    assert goes(program_of(build), {"x": x}, floats(rows, 128)) == is_sent


@pytest.mark.parametrize(("dtype", "is_sent"), [("int8", False), ("float16", True)])
def test_a_product_goes_only_if_the_device_can_multiply_its_dtype(dtype, is_sent):
    program = program_of(lambda p, x: p.topk(x @ TABLE.T, k=1).values)
    table = np.broadcast_to(np.zeros((), dtype), (1_000_000, 128))
    assert goes(program, {"x": table[:8]}, table) == is_sent


def test_a_dialect_and_a_single_op_are_weighed_by_their_rules():
    def is_sent(name, **attributes):
        return goes(
            single_op(OPS[name], attributes), {"data": ColumnName("items")}, floats(10**6, 128)
        )

    assert is_sent("mxnet.argmax", axis=0)
    assert not is_sent("mxnet.topk", axis=0, ret_typ="mask")  # The mask has to come back.


def test_the_measured_rates_decide():
    arguments = program_of(bags), {"x": ids(4096, 64)}, floats(10**6, 128)
    assert not goes(*arguments, RATES._replace(hand_over=0.1))
    assert not goes(*arguments, RATES._replace(gpu=RATES.cpu))
    assert GpuScanner(worker()).takes_formulas(10**7, 128)
    assert not GpuScanner(worker()).takes_formulas(10**5, 128)
    assert not GpuScanner(worker(RATES._replace(gpu=RATES.cpu))).takes_formulas(10**7, 128)
