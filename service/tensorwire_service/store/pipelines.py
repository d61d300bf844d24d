"""Stored plans: one JSON file each."""

import json
from pathlib import Path
from typing import Any

from tensorwire._core.errors import TensorwireError, error, suggestion
from tensorwire._core.info import checked_name, is_name

from .folder import Folder, move_durably, storage_errors, sync_folder, write_durably

FORMAT = 1


class PipelineStore:
    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        self._root = folder.root / "pipelines"

    def _path(self, name: str) -> Path:
        return self._root / f"{checked_name(name, 'pipeline')}.json"

    def _absent(self, name: str) -> TensorwireError:
        return error("not_found", f"there is no pipeline {name}{suggestion(name, self.names())}")

    def names(self) -> list[str]:
        return sorted(path.stem for path in self._root.glob("*.json"))

    def put(self, name: str, plan: Any) -> None:
        path = self._path(name)
        with storage_errors(), self._folder.staging() as staging:
            text = json.dumps({"format": FORMAT, "plan": plan}, separators=(",", ":"))
            write_durably(staging / path.name, text.encode())
            move_durably(staging / path.name, path)

    def has(self, name: str) -> bool:
        return is_name(name) and self._path(name).exists()

    def get(self, name: str) -> Any:
        return plan_in(name, self.text(name))

    def text(self, name: str) -> bytes:
        try:
            return self._path(name).read_bytes()
        except (FileNotFoundError, NotADirectoryError):
            raise self._absent(name) from None

    def delete(self, name: str) -> None:
        with storage_errors():
            try:
                self._path(name).unlink()
            except FileNotFoundError:
                raise self._absent(name) from None
            sync_folder(self._root)


def plan_in(name: str, text: bytes) -> Any:
    try:
        fields = json.loads(text)
        if fields["format"] <= FORMAT:
            return fields["plan"]
        reason = f"has format {fields['format']}, which needs a newer release"
    except (ValueError, LookupError, TypeError):
        reason = "is damaged, so store it again"
    raise error("damaged_table", f"pipeline {name} {reason}")
