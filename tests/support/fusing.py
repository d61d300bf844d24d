"""Compares a plan with the same one unfused, and tells what was fused."""

import tracemalloc

from support.checks import assert_same
from tensorwire import TensorwireError


def outcome(tw, p, **inputs):
    try:
        return tw.run(p, **inputs)
    except TensorwireError as failure:
        return failure.code, failure.detail


def assert_agrees_unfused(tw, p, intermediates, match="value", **inputs):
    """Keeping the intermediates as outputs stops the fusion."""
    fused = outcome(tw, p, **inputs)
    p.output(**intermediates)
    plain = outcome(tw, p, **inputs)
    if isinstance(plain, tuple) or isinstance(fused, tuple):
        assert fused == plain
    else:
        assert_same(fused, {name: plain[name] for name in fused}, match)


def explained(tw, p, op, **inputs):
    """What `explain` says of the first step with this op."""
    return next(step for step in tw.explain(p, **inputs)["steps"] if step["op"] == op)


def peak_memory(call):
    call()
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
