"""The docs' examples run, their links lead somewhere, and they name what exists."""

import os
import re
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from support import pages
from support.checks import ROOT
from support.servers import Server
from tensorwire import Client
from tensorwire._core.errors import CODES
from tensorwire_service.runtime.settings import Settings

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
WITH_CODE = [page for page in PAGES if pages.code_blocks(page)]


@pytest.fixture(scope="module")
def own_server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("docs")) as running:
        yield running


@pytest.fixture
def empty_server(own_server):
    """No page may lean on what another has stored."""
    with Client(own_server.url) as tw:
        for table in tw.tables.list():
            tw.tables.delete(table.name)
        for name in tw.pipelines.list():
            tw.pipelines.delete(name)
    return own_server


def follow(page, server, folder):
    """Run a page's code in a process of its own, with no access to the user's data folder."""
    env = {name: value for name, value in os.environ.items() if not name.startswith("TENSORWIRE_")}
    env["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{env['PATH']}"
    env["TENSORWIRE_DATA_DIR"] = env["XDG_DATA_HOME"] = str(folder / "data")
    return subprocess.run(
        [sys.executable, "-P", pages.__file__, page, str(server.port)],
        cwd=folder,
        env=env,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        errors="replace",
    )


@pytest.mark.parametrize("page", WITH_CODE, ids=lambda page: page.name)
def test_the_code_on_a_page_runs(page, empty_server, tmp_path):
    runnable = [b for b in pages.code_blocks(page) if b.language in ("python", "sh")]
    assert any(not block.is_skipped for block in runnable), "the page has code, but none can run"
    result = follow(page, empty_server, tmp_path)
    assert result.returncode == 0, result.stdout


@pytest.mark.parametrize(
    ("block", "cause"),
    [
        ("python\nlogits", "NameError"),
        ("sh\ncurl localhost:8000/v1/tables/absent\ntrue", "not_found"),
        ('json\n{"steps": [{"id": "a", "op": "absent"}], "outputs": {"a": "a"}}', "absent"),
        ("bash\ntrue", "nothing runs"),
    ],
    ids=["python", "curl", "plan", "language"],
)
def test_a_broken_example_is_noticed(block, cause, own_server, tmp_path):
    page = tmp_path / "page.md"
    page.write_text(f"```{block}\n```\n")
    result = follow(page, own_server, tmp_path)
    assert result.returncode != 0
    assert cause in result.stdout


def test_no_two_pages_use_one_table():
    naming = r'(?:tables\.put\(\s*"|/v1/tables/|tensorwire tables put )([\w-]+)'
    pages_using = Counter(
        name
        for page in WITH_CODE
        for name in set(re.findall(naming, "".join(b.code for b in pages.code_blocks(page))))
    )
    assert pages_using["items"] == 1
    assert [name for name, count in pages_using.items() if count > 1] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_every_setting_and_error_code_is_named():
    operations, http = ((ROOT / f"docs/{name}.md").read_text() for name in ("operations", "http"))
    assert [name for name in Settings.model_fields if f"`{name}`" not in operations] == []
    assert [code for code, (status, _) in CODES.items() if status and f"`{code}`" not in http] == []
