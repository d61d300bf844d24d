"""The GPU worker, in the simulator unless `make test-gpu` asks for the real thing."""

import os
from unittest import mock

from tensorwire_service import Embedded
from tensorwire_service.engine.remote.gpu.worker import GpuWorker

# With ON_GPU=simulator or ON_GPU=hardware, the reference tests run in the GPU worker.
ON_GPU = os.environ.get("ON_GPU")
ON_HARDWARE = ON_GPU == "hardware"
DEVICE = "cuda" if ON_HARDWARE else "cuda-simulator"
ENVIRONMENT = {"NUMBA_ENABLE_CUDASIM": str(int(not ON_HARDWARE))}


def with_gpu(folder, memory_limit=None):
    embedded = Embedded(folder, threads=2)
    with mock.patch.dict(os.environ, ENVIRONMENT):
        embedded._service.use_gpu(GpuWorker(folder, memory_limit, always=True))
    return embedded
