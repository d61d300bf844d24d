import os

import httpx
import pytest
from hypothesis import HealthCheck, Phase, settings

from support.gpus import ON_GPU, with_gpu
from support.servers import Server, eventually
from support.tuning import TINY
from tensorwire import Client
from tensorwire_service import Embedded
from tensorwire_service.engine.prepared import CACHE
from tensorwire_service.resources.tuning import TUNING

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


@pytest.fixture
def tune(monkeypatch):
    """Sets fields of the service's `Tuning` for the length of a test."""

    def tune(**values):
        for name, value in values.items():
            monkeypatch.setattr(TUNING, name, value)
        CACHE.clear()  # A graph keeps the cuts that it was captured with.

    yield tune
    CACHE.clear()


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
    eventually(lambda: worker.is_up or worker.start_failure, 600)
    assert not worker.start_failure
    worker.fallbacks.clear()
    yield gpu_service
    assert not worker.fallbacks


@pytest.fixture(params=["gpu"] if ON_GPU else ["usual thresholds", "tiny thresholds"])
def tw(request, local, tune):
    if request.param == "gpu":
        return request.getfixturevalue("gpu")
    if request.param == "tiny thresholds":
        tune(**TINY)
    return local


@pytest.fixture(scope="session")
def _shared_server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("server")) as running:
        yield running


@pytest.fixture(scope="module")
def server(_shared_server):
    """A `put` keeps the key of the table that it replaces, so no file leaves tables to the next."""
    yield _shared_server
    with Client(_shared_server.url) as tw:
        for table in tw.tables.list():
            tw.tables.delete(table.name)


@pytest.fixture(scope="module")
def http(server):
    with httpx.Client(base_url=server.url, timeout=120) as client:
        yield client


@pytest.fixture(scope="module")
def remote(server):
    with Client(server.url) as client:
        yield client


@pytest.fixture(params=["embedded", "remote"])
def either(request):
    return request.getfixturevalue("local" if request.param == "embedded" else "remote")
