"""A served search waits for its scan with no thread, and goes on after its op."""

import threading

import numpy as np
import pytest

from support.checks import assert_same
from support.searching import best_of, stored
from tensorwire import Pipeline
from tensorwire_service.engine.plan import Plan
from tensorwire_service.engine.prepared import PreparedStep
from tensorwire_service.engine.program import Call
from tensorwire_service.kernels.cpu.search import passes
from tensorwire_service.resources.limits import Limits
from tensorwire_service.resources.time_slice import SchedulingClass, WouldBlock

TABLE = np.random.default_rng(0).standard_normal((300, 9), np.float32)
QUERIES = TABLE[:2]
WANT = best_of(QUERIES, TABLE, k=3)[1]


@pytest.mark.parametrize(
    ("build", "want"),
    [
        (lambda p, q, t: p.search(q, t, k=3).indices, WANT),
        (
            lambda p, q, t: p.topk(p.matmul(q, t, transpose_y=True) * 2, k=3).indices,
            WANT.values.reshape(2, 3),
        ),
        (lambda p, q, t: t[p.search(q[0], t, k=3).indices], TABLE[WANT[0]]),
    ],
    ids=["search", "matmul and topk", "a column is read afterwards"],
)
def test_no_op_runs_twice(tiny, monkeypatch, build, want):
    p, service = Pipeline(), tiny._service
    p.output(out=build(p, p.input("q"), stored(tiny, TABLE)))
    called, call, scan, may_scan = [], PreparedStep.call, passes.scan, threading.Event()

    def counted(step, *rest):
        called.append(step._function.func.__name__)
        return call(step, *rest)

    monkeypatch.setattr(PreparedStep, "call", counted)
    tiny.run(p, q=QUERIES)
    uninterrupted, called[:] = [*called], []
    monkeypatch.setattr(passes, "scan", lambda *given: may_scan.wait(60) and scan(*given))

    ctx = service.new_context()
    ctx.time_slice.enter(SchedulingClass.LIGHT)
    advance = service.begin(Call(Plan(p.to_dict(), Limits()).program({}), {"q": QUERIES}), ctx)
    with pytest.raises(WouldBlock) as wait:
        advance()
    may_scan.set()
    wait.value.future.result(60)
    assert_same(advance()["out"], want)
    assert called == uninterrupted != []
