"""What is generated is current, and what is packaged is whole."""

import json
import subprocess
import sys
import tomllib
import zipfile

import pytest

import generate
import tensorwire
from support.checks import ROOT


def project(folder):
    return tomllib.loads((ROOT / folder / "pyproject.toml").read_text())["project"]


def test_generated_files_are_current():
    stale = [name for name, text in generate.files().items() if (ROOT / name).read_text() != text]
    assert not stale, "run `make generate`"


def test_the_two_distributions_agree():
    whole, sdk = project("."), project("client")
    assert whole["version"] == sdk["version"] == tensorwire.__version__
    assert set(sdk["dependencies"]) < set(whole["dependencies"])


@pytest.mark.parametrize(
    ("folder", "packages"),
    [(".", ["client/tensorwire", "service/tensorwire_service"]), ("client", ["client/tensorwire"])],
)
def test_a_wheel_has_every_source_file(tmp_path, folder, packages):
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path]
    subprocess.run(build, cwd=ROOT / folder, check=True, capture_output=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        packed = {name for name in wheel.namelist() if ".dist-info/" not in name}
    assert packed == {
        str(path.relative_to((ROOT / package).parent))
        for package in packages
        for path in (ROOT / package).rglob("*")
        if path.suffix in (".py", ".typed")
    }


def test_the_sdk_loads_nothing_of_the_service():
    code = "import json, sys, tensorwire; print(json.dumps(list(sys.modules)))"
    loaded = json.loads(subprocess.check_output([sys.executable, "-c", code]))
    assert not {"tensorwire_service", "numba", "fastapi", "pydantic"} & set(loaded)
