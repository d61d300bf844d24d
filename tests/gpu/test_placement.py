"""What --device auto sends to the GPU."""

import numpy as np
import pytest

from tensorwire import Pipeline, Ragged, column
from tensorwire_service.engine.gpu.placement import is_worth_it
from tensorwire_service.engine.plan import Plan
from tensorwire_service.engine.program import single_op
from tensorwire_service.ops._catalog import OPS
from tensorwire_service.resources.limits import Limits
from tensorwire_service.resources.pool import Pool
from tensorwire_service.resources.work import Work

TABLE = column("items")
WORK = Work(Pool(4), Limits())


def floats(*shape):
    return np.broadcast_to(np.float32(0), shape)


def nearest(p, x, table=TABLE):
    return p.topk(p.matmul(x, table, transpose_y=True), k=10).indices


def bags(p, x):
    return p.sum(p.gather(TABLE, x), axis=1)


def ids(count, length):
    return Ragged.from_lengths(np.zeros(count * length, int), [length] * count)


@pytest.mark.parametrize(
    ("build", "x", "rows", "goes"),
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
    ],
)
def test_only_work_that_outweighs_its_transfer_goes(build, x, rows, goes):
    p = Pipeline()
    p.output(out=build(p, p.input("x")))
    program = Plan(p.to_dict(), Limits()).program({})
    assert is_worth_it(program, {"x": x}, lambda _: floats(rows, 128), 8 << 30, WORK) == goes


def test_a_plan_that_searches_a_table_stays_where_scans_are_shared():
    p = Pipeline()
    p.output(out=nearest(p, p.input("x")), found=p.search(p.input("x"), TABLE, k=10).indices)
    program = Plan(p.to_dict(), Limits()).program({})
    assert not is_worth_it(
        program, {"x": floats(1, 128)}, lambda _: floats(10**6, 128), 8 << 30, WORK
    )


def test_a_dialect_and_a_single_op_are_weighed_by_their_rules():
    def goes(name, **attributes):
        program = single_op(OPS[name], attributes)
        return is_worth_it(program, {"data": TABLE}, lambda _: floats(10**6, 128), 8 << 30, WORK)

    assert goes("mxnet.argmax", axis=0)
    assert not goes("mxnet.topk", axis=0, ret_typ="mask")  # The mask has to come back.
