import os

import httpx
import pytest
from hypothesis import HealthCheck, Phase, settings

from support.gpus import ON_GPU, with_gpu
from support.servers import Server, eventually
from tensorwire import Client
from tensorwire_service import Embedded
from tensorwire_service.engine.fusion import matmul_topk
from tensorwire_service.kernels import layout
from tensorwire_service.kernels.cpu.indexing import segments
from tensorwire_service.kernels.cpu.matmul import integers, products, tiles
from tensorwire_service.kernels.cpu.parallel import split as chunks
from tensorwire_service.kernels.cpu.pointwise import copying, interpreter
from tensorwire_service.kernels.cpu.pointwise import drivers as elementwise
from tensorwire_service.kernels.cpu.reduction import bags
from tensorwire_service.kernels.cpu.reduction import loops as reducing
from tensorwire_service.kernels.cpu.softmax import drivers as lanes
from tensorwire_service.kernels.cpu.softmax import transposed
from tensorwire_service.kernels.cpu.sort import buckets, sorting
from tensorwire_service.kernels.cpu.topk import masked
from tensorwire_service.kernels.cpu.topk import selection as topk
from tensorwire_service.resources import work

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    # The inputs are small already, and shrinking one can take minutes.
    phases=[Phase.explicit, Phase.generate],
    report_multiple_bugs=False,
    deadline=None,
    max_examples=int(os.environ.get("EXAMPLES", "60")),
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

# With these, inputs of a dozen entries take every path that is meant for millions.
TINY_THRESHOLDS = [
    (work, "SPLIT_COST", 8),
    (sorting, "BATCH_ITEMS", 8),
    (sorting, "SHARED_FIBER", 3),
    (topk, "HEAP_SHARE", 1),
    (topk, "LONGEST_PIECE", 3),
    (topk, "SMALL_MATRIX", 0),
    (elementwise, "SMALLEST_TILED", 1),
    (copying, "TILE_BYTES", 40),
    (copying, "TRANSPOSED_LINES", 5),
    (copying, "TRANSPOSED_BYTES", 24),
    (reducing, "PIECE_ITEMS", 4),
    (reducing, "PIECE_ROWS", 2),
    (reducing, "TILE_COLUMNS", 2),
    (layout, "STRETCH", 5),
    (chunks, "COSTLIEST_CHUNK", 64),
    (chunks, "WIDEST_TILE", 2),
    (chunks, "COLUMN_GROUP", 1),
    (segments, "BAND_ROWS", 2),
    (buckets, "LONGEST_BUCKET", 8),
    (buckets, "BIN_BITS", 4),
    (topk, "LARGEST_HEAP", 3),
    (masked, "SMALL_HEAP", 2),
    (integers, "FLOAT_SIDE", 2),
    (integers, "SMALLEST_ROUTED", 1),
    (bags, "TILE_ITEMS", 4),
    (bags, "TILE_ROWS", 2),
    (tiles, "TILE_ITEMS", 4),
    (tiles, "TILE_SIDE", 2),
    (tiles, "FLOAT_MULTIPLICATIONS", 16),
    (interpreter, "BLOCK", 5),
    (interpreter, "LONE_BLOCK", 3),
    (lanes, "TILE_COLUMNS", 3),
    (lanes, "TILE_ITEMS", 8),
    (lanes, "LONGEST_TILE", 4),
    (transposed, "SHORT_FIBER", 3),
    (transposed, "FEW_COLUMNS", 4),
    (transposed, "TILE_ITEMS", 12),
    (transposed, "LARGEST_TILE", 10),
    (products, "FLIP_RATIO", 1),
    (matmul_topk, "LEAST_SAVING", 0),
]


@pytest.fixture
def local(tmp_path):
    with Embedded(tmp_path / "data", threads=3) as embedded:
        yield embedded


@pytest.fixture(scope="session")
def gpu_service(tmp_path_factory):
    with with_gpu(tmp_path_factory.mktemp("gpu")) as embedded:
        yield embedded


@pytest.fixture
def gpu(gpu_service):
    """Runs every op that it can in the GPU worker, and fails if the CPU had to step in."""
    worker = gpu_service._service.gpu
    eventually(lambda: worker.is_up, 600)
    worker.fallbacks.clear()
    yield gpu_service
    assert not worker.fallbacks


@pytest.fixture(params=["gpu"] if ON_GPU else ["usual thresholds", "tiny thresholds"])
def tw(request, local, monkeypatch):
    if request.param == "gpu":
        return request.getfixturevalue("gpu")
    if request.param == "tiny thresholds":
        for module, name, value in TINY_THRESHOLDS:
            monkeypatch.setattr(module, name, value)
    return local


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("server")) as running:
        yield running


@pytest.fixture(scope="session")
def http(server):
    with httpx.Client(base_url=server.url, timeout=120) as client:
        yield client


@pytest.fixture(scope="session")
def remote(server):
    with Client(server.url) as client:
        yield client


@pytest.fixture(params=["embedded", "remote"])
def either(request):
    return request.getfixturevalue("local" if request.param == "embedded" else "remote")
