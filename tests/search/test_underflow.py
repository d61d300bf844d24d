"""A caller's flush-to-zero setting changes no answer, and is left as it was."""

import ctypes
import platform
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from support.checks import assert_same
from support.searching import METRICS, best_of, stored
from tensorwire_service import Embedded

# Where the control register is in Linux's fenv_t, in 32-bit words, and its bits for flushing.
REGISTER = {"x86_64": (7, 0x8040), "aarch64": (0, 1 << 24)}.get(platform.machine())
SUBNORMAL = 5e-324

pytestmark = pytest.mark.skipif(sys.platform != "linux" or not REGISTER, reason="fenv_t differs")


def flush_to_zero():
    libc, environment, (word, bits) = ctypes.CDLL(None), (ctypes.c_uint32 * 32)(), REGISTER
    libc.fegetenv(environment)
    environment[word] |= bits
    libc.fesetenv(environment)


@pytest.mark.usefixtures("tiny")
@pytest.mark.parametrize("metric", METRICS)
def test_the_answers_are_those_of_gradual_underflow(tmp_path, metric):
    rng = np.random.default_rng(0)
    sizes = 2.0 ** rng.choice([-140, -130, -70, -48], (700, 1))
    table = (rng.normal(size=(700, 9)) * sizes).astype(np.float32)
    queries = rng.normal(size=(5, 9)) * 2.0 ** np.array([[-135], [-70], [-48], [-48], [0]])
    bias = np.float32(rng.normal(size=700) * 2.0**-140)
    options = [{"k": k, "metric": metric, "bias": b} for k in (5, 700) for b in (None, bias)]

    def search():
        # The pool's threads and the index's builder start here, and so inherit the setting.
        with Embedded(tmp_path / "flushed", threads=3) as tw:
            sources = stored(tw, table), table
            found = [[tw.search(queries, each, **given) for each in sources] for given in options]
        return found, SUBNORMAL + SUBNORMAL

    with ThreadPoolExecutor(1, initializer=flush_to_zero) as thread:
        found, afterwards = thread.submit(search).result()
    assert afterwards == 0
    for given, results in zip(options, found, strict=True):
        assert_same(results, [best_of(queries, table, **given)] * 2)
