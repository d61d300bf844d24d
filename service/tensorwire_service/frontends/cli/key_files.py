"""The file of `tables delete-rows --file`: one key a line, or any format that tables have."""

import json
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from tensorwire import TensorwireError
from tensorwire._core.errors import shown

from ... import formats
from .common import UsageError

_HEAD_BYTES = 1024
_INTEGER = re.compile(r"-?[0-9]+")


@contextmanager
def row_keys_in(path: Path) -> Iterator[Path | list[str]]:
    if path.is_dir():
        yield path
        return
    with path.open("rb") as file:
        head = file.read(_HEAD_BYTES)
        if not _is_table(head):
            yield _lines(path, head + file.read())
        elif path.is_file():
            yield path
        else:  # A pipe can be read only once.
            with tempfile.TemporaryDirectory() as folder:
                (copy := Path(folder, path.name)).write_bytes(head + file.read())
                yield copy


def _is_table(head: bytes) -> bool:
    """A lone number is valid JSON, but is read as a file with one key."""
    with suppress(TensorwireError):
        text = head.decode(json.detect_encoding(head), "replace").lstrip()
        return formats.detect(memoryview(head)) is not formats.JSON or text.startswith(("[", "{"))
    return False


def _lines(path: Path, data: bytes) -> list[str]:
    try:
        text = data.decode(json.detect_encoding(data))
    except UnicodeError as cause:
        raise UsageError(f"{path}: {cause}; save the keys as UTF-8, one a line") from None
    keys = []
    for number, line in enumerate(re.split(r"\r\n?|\n", text), 1):
        key = line.strip()
        # A wrong guess about quotes or spaces could remove another row, or none.
        is_padded = key and key != line and not _INTEGER.fullmatch(key)
        if is_padded or key.startswith('"') or re.search("[,;\t]", key):
            raise UsageError(
                f"{path}: line {number}, {shown(line)}, has quotes, a separator or spaces at an "
                "end; write one bare key a line, or a JSON list if they are part of the key"
            )
        keys.append(key)
    return list(filter(None, keys))
