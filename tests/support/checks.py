import io
import os
import re
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

from tensorwire import Ragged, TensorwireError
from tensorwire._core.dtypes import is_float, is_text
from tensorwire._core.values import with_decoded_text

ROOT = Path(__file__).parents[2]
DATA = ROOT / "tests/data"
_TOLERANCES = {"float16": 2e-3, "bfloat16": 2e-2, "float32": 1e-5, "float64": 1e-12}


def assert_same(got, want, match="bits"):
    """`match` is `bits`, `value` (any NaN or zero equals another) or `close`."""
    if isinstance(want, dict):
        assert list(got) == list(want)
        got, want = list(got.values()), list(want.values())
    if isinstance(want, list | tuple):
        assert len(got) == len(want)
        for pair in zip(got, want, strict=True):
            assert_same(*pair, match)
        return
    got, want = (with_decoded_text(x) if hasattr(x, "dtype") else x for x in (got, want))
    assert isinstance(got, Ragged if isinstance(want, Ragged) else np.ndarray)
    if isinstance(want, Ragged):
        assert got.offsets.tolist() == want.offsets.tolist()
        got, want = got.values, want.values
    want = np.asarray(want)
    assert (got.dtype, got.shape) == (want.dtype, want.shape)
    if is_text(want.dtype):
        assert got.tolist() == want.tolist()
        return
    if match == "bits" or not is_float(want.dtype):
        bits = f"u{want.itemsize}"
        np.testing.assert_array_equal(got.view(bits), want.view(bits))
        return
    tolerance = _TOLERANCES[want.dtype.name] * (match == "close")
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(got.astype(float), want.astype(float), tolerance, tolerance)


@contextmanager
def refused(code, *words):
    with pytest.raises(TensorwireError, match=".*".join(map(re.escape, words)) or None) as caught:
        yield
    assert caught.value.code == code
    assert not re.search(r"<\w+(\[\d+\])?>", caught.value.detail), "a placeholder was left"


def assert_problem(reply, status, code, *words):
    assert reply.status_code == status, reply.text[:500]
    assert reply.headers["content-type"] == "application/problem+json"
    problem = reply.json()
    assert (problem["status"], problem["code"]) == (status, code), problem
    for word in words:
        assert word in problem["detail"]


def python(*arguments, **env):
    """Run another interpreter; gives its status and all its output."""
    done = subprocess.run(
        [sys.executable, *arguments], env=os.environ | env, cwd=ROOT, capture_output=True, text=True
    )
    return done.returncode, done.stdout + done.stderr


def npy_bytes(array):
    file = io.BytesIO()
    np.save(file, array)
    return file.getvalue()


def npz_bytes(save=np.savez, /, **arrays):
    file = io.BytesIO()
    save(file, **arrays)
    return file.getvalue()


def arrow_bytes(columns, new=pa.ipc.new_stream, rows=None, **options):
    table, sink = pa.table(columns), io.BytesIO()
    with new(sink, table.schema, options=pa.ipc.IpcWriteOptions(**options)) as writer:
        writer.write_table(table, rows)
    return sink.getvalue()
