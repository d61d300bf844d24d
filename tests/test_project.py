"""What is generated is current, and what is packaged is whole."""

import json
import re
import subprocess
import sys
import tomllib
import zipfile

import pytest

import generate
import tensorwire
from support.checks import ROOT
from tensorwire._core.errors import CODES
from tensorwire_service.runtime.settings import Settings

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]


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


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_in_the_docs_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_the_docs_name_every_setting_and_error_code():
    operations, http = ((ROOT / f"docs/{name}.md").read_text() for name in ("operations", "http"))
    assert [name for name in Settings.model_fields if f"`{name}`" not in operations] == []
    assert [code for code, (status, _) in CODES.items() if status and f"`{code}`" not in http] == []


def test_the_readme_examples_run(remote, monkeypatch):
    monkeypatch.setattr(tensorwire, "Client", lambda *_: remote)
    names = {}
    for code in re.findall(r"```python\n(.*?)```", PAGES[0].read_text(), re.DOTALL):
        exec(code, names)
    assert [len(row) for row in names["items"]] == [10, 10]
