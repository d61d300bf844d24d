"""Stored plans: one JSON file each."""

import hashlib
import os
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from tensorwire._core.errors import TensorwireError, error, suggestion
from tensorwire._core.info import checked_name, is_name

from ..formats import json_documents
from .conditions import ALWAYS, Condition
from .fs import files
from .fs.errors import read_errors, retry_stale, storage_errors
from .fs.files import names_in
from .fs.folder import DataFolder
from .fs.mapping import Stamp

FORMAT = 1
_stamp_of = retry_stale(Stamp.of)


class PipelineStore:
    def __init__(self, folder: DataFolder) -> None:
        self._folder = folder
        self._root = folder.root / "pipelines"

    def _path(self, name: str) -> Path:
        return self._root / f"{checked_name(name, 'pipeline')}.json"

    def _absent(self, name: str) -> TensorwireError:
        return error("not_found", f"there is no pipeline {name}{suggestion(name, self._names())}")

    def _names(self) -> Iterator[str]:
        with read_errors():
            for file in names_in(self._root):
                name, _, suffix = file.partition(".")
                if suffix == "json" and is_name(name):
                    yield name

    def names(self) -> list[str]:
        return sorted(self._names())

    def has(self, name: str) -> bool:
        with read_errors():
            return is_name(name) and retry_stale(self._path(name).exists)()

    def stamp(self, name: str) -> Stamp:
        """The stamp changes with the plan, and costs one stat. Take it before reading `text`."""
        try:
            return _stamp_of(f"{self._root}/{checked_name(name, 'pipeline')}.json")
        except (FileNotFoundError, NotADirectoryError):
            raise self._absent(name) from None
        except OSError:
            with read_errors():
                raise

    def get(self, name: str) -> Any:
        return plan_in(name, self.text(name))

    def text(self, name: str) -> bytes:
        if (text := self._text(name)) is None:
            raise self._absent(name)
        return text

    def _text(self, name: str) -> bytes | None:
        with read_errors(), suppress(FileNotFoundError, NotADirectoryError):
            return retry_stale(self._path(name).read_bytes)()
        return None

    def check(self, name: str, condition: Condition) -> None:
        """Refuse a write that the condition does not allow."""
        if condition != ALWAYS:
            with read_errors():
                names_in(self._root)  # A network volume may have cached an earlier file.
            text = self._text(name)
            condition.check(f"pipeline {name}", None if text is None else version_of(text))

    def put(self, name: str, plan: Any, condition: Condition = ALWAYS) -> str:
        """Return the new version."""
        path = self._path(name)
        text = json_documents.dumps({"format": FORMAT, "plan": plan})
        with storage_errors(), self._folder.staging() as staging:
            self._folder.write_durably(staging / path.name, text)
            # The kernel's own times are coarse, and inodes are reused, so stamps could repeat.
            os.utime(staging / path.name, ns=(time.time_ns(),) * 2)
            with self._folder.lock():
                self.check(name, condition)
                self._folder.make_subfolder(self._root)
                files.move_durably(staging / path.name, path)
        return version_of(text)

    def delete(self, name: str, condition: Condition = ALWAYS) -> None:
        self.check(name, condition)
        self.stamp(name)  # Taking the lock would create the data folder.
        with storage_errors(), self._folder.lock():
            self.check(name, condition)
            try:
                files.unlink_durably(self._path(name))
            except FileNotFoundError:
                raise self._absent(name) from None


def version_of(text: bytes) -> str:
    return hashlib.sha256(text).hexdigest()[:16]


def plan_in(name: str, text: bytes) -> Any:
    try:
        fields = json_documents.loads(text)
        if fields["format"] <= FORMAT:
            return fields["plan"]
        reason = f"has format {fields['format']}, which needs a newer release"
    except (ValueError, LookupError, TypeError):
        reason = "is damaged, so store it again"
    raise error("damaged_table", f"pipeline {name} {reason}")
