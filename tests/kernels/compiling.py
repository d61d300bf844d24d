"""Compiles, for sm_90, each kernel that the worker's warm-up would launch. It needs no GPU."""

import json
import re
import sys
from types import SimpleNamespace

import numpy as np
from cuda.core import Program, ProgramOptions
from numba import cuda as numba_cuda
from numba.cuda import dispatcher

sys.modules["cupy"] = np  # Host arrays stand in for the device's; no kernel runs.
np.empty = np.zeros
np.cuda = SimpleNamespace(Device=lambda: SimpleNamespace(compute_capability="90"))
dispatcher.get_current_device = lambda: SimpleNamespace(compute_capability=(9, 0))

from tensorwire_service.engine.remote.gpu.warmup import compile_kernels  # noqa: E402
from tensorwire_service.kernels import cuda  # noqa: E402
from tensorwire_service.kernels.backend import DeviceContext  # noqa: E402
from tensorwire_service.kernels.cuda import memory, runtime  # noqa: E402
from tensorwire_service.resources.limits import Limits  # noqa: E402
from tensorwire_service.resources.pool import Pool  # noqa: E402

compiled = {}


def compile_instead(kernel, _ctx, _threads, *arguments):
    signature = tuple(map(runtime.numba_type, arguments))
    if (kernel, signature) not in compiled:
        ptx, _ = numba_cuda.compile_ptx(kernel.function(), signature, cc=(9, 0))
        assert Program(ptx, "ptx", ProgramOptions(arch="sm_90")).compile("cubin").code
        compiled[kernel, signature] = ptx


def new_context():
    ctx = DeviceContext(Pool(1), Limits())
    ctx.backend = cuda
    return ctx


runtime.Kernel.__call__ = compile_instead
memory.copy_to_device = memory.copy_to_host = np.copyto
compile_kernels(new_context, sys.argv[1:])
report = {
    "missed": [each.name for each in runtime.KERNELS if each not in dict(list(compiled))],
    "stray doubles": [
        f"{kernel.name}{signature}"
        for (kernel, signature), ptx in compiled.items()
        if re.search(r"\.f64", ptx)
        and "float64" not in str(signature)
        and kernel.name != "_interpret"
        and ".search." not in kernel.function().__module__
    ],
    "on tensor cores": [kernel.name for (kernel, _), ptx in compiled.items() if "mma.sync" in ptx],
}
print(json.dumps(report))
