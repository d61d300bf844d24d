import json
from pathlib import Path

import pytest

from support.checks import python
from support.gpus import ENVIRONMENT, ON_HARDWARE


@pytest.mark.skipif(ON_HARDWARE, reason="they run on the hardware")
def test_the_reference_tests_pass_in_the_simulator():
    tests = ["tests/ops", "tests/engine", "--ignore=tests/engine/remote", "-k", "gpu"]
    status, output = python("-m", "pytest", "-q", *tests, ON_GPU="simulator", EXAMPLES="12")
    assert status == 0, output[-4000:]


def test_every_kernel_compiles_for_sm_90_and_uses_no_double_unasked():
    """A double where none was given also shows that Numba mixed int64 with uint64."""
    script = Path(__file__).with_name("compiling.py")
    dtypes = ["float32", "bfloat16", "uint64"]
    status, output = python("-P", script, *dtypes, NUMBA_ENABLE_CUDASIM="0")
    assert status == 0, output[-4000:]
    assert json.loads(output) == {
        "missed": [],
        "stray doubles": [],
        "on tensor cores": ["_scan1", "_scan4"],
    }


def test_every_operation_gives_the_cpus_answer_in_every_dtype():
    script = Path(__file__).with_name("formulas_on_device.py")
    status, output = python("-P", "-Wignore", script, **ENVIRONMENT)
    assert (status, output.strip()) == (0, "[]")
