"""The image, built once, and the figures that the checks measure."""

import time
from contextlib import ExitStack

import pytest
from buildah_engine import BuildahImage
from docker_engine import DockerImage, docker_answers

_figures = []


@pytest.fixture(scope="session")
def report():
    return _figures.append


def pytest_terminal_summary(terminalreporter):
    if _figures:
        terminalreporter.section("measured")
        terminalreporter.write_line("\n".join(_figures))


@pytest.fixture(scope="session")
def image(report):
    started = time.monotonic()
    built = DockerImage() if docker_answers() else BuildahImage()
    seconds = time.monotonic() - started
    report(f"{type(built).__name__}: {built.size / 1e6:.0f} MB, built in {seconds:.0f} s")
    yield built
    built.remove()


@pytest.fixture
def start(image):
    """Starts containers that end with the test."""
    with ExitStack() as stack:

        def start(*arguments, **options):
            container = image.start(*arguments, **options)
            stack.callback(container.remove)
            stack.callback(lambda: print(container.log()[-4000:]))
            return container

        yield start
