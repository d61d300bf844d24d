"""Stored plans: one JSON file each."""

import hashlib
import os
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tensorwire._core.errors import TensorwireError, error, suggestion
from tensorwire._core.info import checked_name, is_name

from ..formats import json_documents
from . import fs
from .conditions import ALWAYS, Condition
from .failures import resource_errors, storage_errors
from .files import entries_in
from .folder import Folder
from .mapping import Stamp

FORMAT = 1


class PipelineStore:
    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        self._root = folder.root / "pipelines"

    def _path(self, name: str) -> Path:
        return self._root / f"{checked_name(name, 'pipeline')}.json"

    def _absent(self, name: str) -> TensorwireError:
        return error("not_found", f"there is no pipeline {name}{suggestion(name, self._names())}")

    def _names(self) -> Iterator[str]:
        with resource_errors():
            for entry in entries_in(self._root):
                name, _, suffix = entry.name.partition(".")
                if suffix == "json" and is_name(name):
                    yield name

    def names(self) -> list[str]:
        return sorted(self._names())

    def has(self, name: str) -> bool:
        return is_name(name) and self._path(name).exists()

    def stamp(self, name: str) -> Stamp:
        """Changes whenever the plan does, and costs one stat. Take it before reading `text`."""
        try:
            return Stamp.of(f"{self._root}/{checked_name(name, 'pipeline')}.json")
        except (FileNotFoundError, NotADirectoryError):
            raise self._absent(name) from None

    def get(self, name: str) -> Any:
        return plan_in(name, self.text(name))

    def text(self, name: str) -> bytes:
        if (text := self._text(name)) is None:
            raise self._absent(name)
        return text

    def _text(self, name: str) -> bytes | None:
        try:
            with resource_errors():
                return self._path(name).read_bytes()
        except (FileNotFoundError, NotADirectoryError):
            return None

    def check(self, name: str, condition: Condition) -> None:
        """Refuses a write that the condition does not allow."""
        if condition != ALWAYS:
            text = self._text(name)
            condition.check(f"pipeline {name}", None if text is None else version_of(text))

    def put(self, name: str, plan: Any, condition: Condition = ALWAYS) -> str:
        """Gives the new version."""
        path = self._path(name)
        text = json_documents.dumps({"format": FORMAT, "plan": plan})
        with storage_errors(), self._folder.staging() as staging:
            self._folder.write_durably(staging / path.name, text)
            # The kernel's own times are coarse, and inodes are reused, so stamps could repeat.
            os.utime(staging / path.name, ns=(time.time_ns(),) * 2)
            with self._folder.lock():
                self.check(name, condition)
                fs.move_durably(staging / path.name, path)
        return version_of(text)

    def delete(self, name: str, condition: Condition = ALWAYS) -> None:
        self.check(name, condition)
        self.stamp(name)  # Taking the lock would create the data folder.
        with storage_errors(), self._folder.lock():
            self.check(name, condition)
            try:
                self._path(name).unlink()
            except FileNotFoundError:
                raise self._absent(name) from None
            fs.sync_folder(self._root)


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
