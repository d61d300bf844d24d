"""Writes everything that derives from the op declarations. Run it with `make generate`."""

import subprocess
import sys
from pathlib import Path

import async_twin
import op_reference
import sdk_source

ROOT = Path(__file__).parent.parent
GENERATED = "client/tensorwire/_generated"
NOTICE = "# Written by `make generate`. Do not edit.\n"


def _tidied(path: str, source: str) -> str:
    for command in (["check", "--fix-only", "--select=I,F401"], ["format"]):
        ruff = [sys.executable, "-m", "ruff", *command, "--quiet", "--stdin-filename", path]
        done = subprocess.run(ruff, input=source, capture_output=True, encoding="utf-8", cwd=ROOT)
        if done.returncode:
            raise SystemExit(f"{path}: {done.stderr}")
        source = done.stdout
    return source


def files() -> dict[str, str]:
    sources = {
        "results.py": sdk_source.results(),
        "sync_ops.py": sdk_source.ops("sync"),
        "async_ops.py": sdk_source.ops("async"),
        "pipeline_ops.py": sdk_source.ops("pipeline"),
    }
    paths = {f"{GENERATED}/{name}": source for name, source in sources.items()}
    paths["client/tensorwire/ops.py"] = sdk_source.functions()
    for module in ("client", "tables"):
        blocking = (ROOT / f"client/tensorwire/_{module}.py").read_text("utf-8")
        paths[f"client/tensorwire/_async_{module}.py"] = async_twin.source_from(blocking)
    return {
        **{path: _tidied(path, NOTICE + source) for path, source in paths.items()},
        "docs/ops.md": op_reference.page(),
    }


if __name__ == "__main__":
    for path, text in files().items():
        (ROOT / path).write_text(text, "utf-8")
