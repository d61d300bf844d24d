"""The files that a table is saved as, by Spark, Dask, DuckDB and the like."""

import re
from collections.abc import Iterator
from pathlib import Path

from ..errors import invalid_input

# These keep files of older versions beside the current ones, and only their logs tell which.
_LOGS = {"_delta_log": "Delta Lake", ".hoodie": "Hudi"}
_NUMBER = re.compile(r"[0-9]+")


def files_in(folder: Path) -> list[tuple[str, Path]]:
    """Each file, subfolders included, with its name from the folder down."""
    files = in_name_order(list(_walk(folder)))
    if not files:
        raise invalid_input(f"the folder {folder} has no files, but for hidden ones and markers")
    return [(path.relative_to(folder).as_posix(), path) for path in files]


def _walk(folder: Path) -> Iterator[Path]:
    for path in folder.iterdir():
        if path.name in _LOGS:
            raise invalid_input(
                f"{folder} is a {_LOGS[path.name]} table, whose files may hold deleted rows; "
                "read it with its own library, and pass that table"
            )
        # This skips _SUCCESS, _metadata, .part-0.crc and the like. A name with = is a partition.
        if not path.name.startswith(("_", ".")) or (path.is_dir() and "=" in path.name):
            yield from _walk(path) if path.is_dir() else [path]


def in_name_order(paths: list[Path]) -> list[Path]:
    """Where names differ only in their numbers, part-2 comes before part-10."""
    if len({_NUMBER.sub("0", str(path)) for path in paths}) > 1:
        return sorted(paths, key=str)
    return sorted(paths, key=lambda path: ([*map(int, _NUMBER.findall(str(path)))], str(path)))
