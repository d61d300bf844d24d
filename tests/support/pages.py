"""Reads the code blocks of the docs. As a script, it runs one page's: `pages.py PAGE PORT`.

A page's blocks run in order in one folder and one Python session, as a reader would copy them.
Only the server's port is changed.
"""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

from tensorwire import Client

# A shell block is skipped if it has one of these commands. They install, deploy or run for ever.
NOT_RUN = ("docker", "kubectl", "make", "pip", "ray", "serve", "tensorwire serve")
# A shell block that has one of these is skipped where that program is not installed.
OPTIONAL = ("java", "node")
# Blocks in these languages show output, pictures or a piece of a config file.
NOT_CODE = ("text", "mermaid", "yaml")
# Without --fail-with-body, curl would succeed whatever the server answered.
_STRICT = 'set -euo pipefail; curl() { command curl -sS --fail-with-body "$@"; }; '
# A block that follows the words "as `NAME`:" is a file for later blocks.
_BLOCK = re.compile(r"(?:\bas\s`([\w.]+)`:\n\n)?^( *)```(\w*)\n(.*?)^\2```$", re.DOTALL | re.M)


class Block(NamedTuple):
    language: str
    code: str
    line: int
    file_name: str | None

    @property
    def is_skipped(self):
        commands = (*NOT_RUN, *(name for name in OPTIONAL if not shutil.which(name)))
        return self.language == "sh" and any(
            re.search(rf"^(\w+=\S* )*{command}\b", self.code, re.MULTILINE) for command in commands
        )


def code_blocks(page):
    text = page.read_text()
    return [
        Block(
            language=match[3],
            code=re.sub(f"(?m)^{match[2]}", "", match[4]),
            line=text.count("\n", 0, match.start(4)),
            file_name=match[1],
        )
        for match in _BLOCK.finditer(text)
        if match[3] not in NOT_CODE
    ]


def run(page, port):
    names = {"__name__": "__main__"}
    for block in code_blocks(page):
        if block.is_skipped:
            continue
        print(f"\n--- {page.name}:{block.line}", flush=True)
        code = re.sub(r"(localhost|127\.0\.0\.1):8000", rf"\1:{port}", block.code)
        if block.file_name:
            Path(block.file_name).write_text(code)
        if block.language == "python":
            # The blank lines make a traceback name the page's own line.
            exec(compile("\n" * block.line + code, page, "exec"), names)
        elif block.language == "sh":
            # Unlike Python's time-out, this one also ends what the block has started.
            subprocess.run(["timeout", "180", "bash", "-c", _STRICT + code], check=True)
        elif block.language == "json":
            _check_json(json.loads(code), port)
        else:
            assert block.file_name, f"nothing runs a block of {block.language!r}"


def _check_json(document, port):
    if "steps" in document:
        with Client(f"http://127.0.0.1:{port}") as tw:
            tw.pipelines.put("checked", document)


if __name__ == "__main__":
    run(Path(sys.argv[1]), int(sys.argv[2]))
