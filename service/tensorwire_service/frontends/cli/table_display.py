"""Shows a table, its rows, and the progress of a long transfer."""

import json
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from itertools import zip_longest
from time import monotonic
from typing import Any

import numpy as np
from rich.cells import cell_len, set_cell_size
from rich.console import Console
from rich.filesize import decimal
from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

from tensorwire import TableInfo
from tensorwire._core.dtypes import is_float, is_time
from tensorwire._core.times import format_times

_SECONDS_BETWEEN_LINES = 5
_LONGEST_TEXT, _ITEMS_SHOWN = 40, 4


@contextmanager
def status(doing: str) -> Iterator[Callable[[str], None]]:
    """Show what is being done, and for how long. This gives a function that changes the text."""
    console, printed = Console(file=sys.stderr), monotonic()
    if console.is_terminal:
        text = TextColumn("{task.description}", markup=False)
        parts = SpinnerColumn(), text, TimeElapsedColumn()
        with Progress(*parts, console=console, transient=True) as line:
            task = line.add_task(doing, total=None)
            yield lambda text: line.update(task, description=text)
        return

    def log(text: str) -> None:
        nonlocal printed
        if monotonic() - printed >= _SECONDS_BETWEEN_LINES:
            printed = monotonic()
            print(text, file=sys.stderr)

    print(f"{doing}...", file=sys.stderr)
    yield log


def counted_rows(count: int | None) -> str:
    return "1 row" if count == 1 else f"{count or 0:,} rows"


def show_table(table: TableInfo) -> None:
    rows = f"  {counted_rows(table.rows)} by {table.key}" if table.key else ""
    print(table.error or f"{table.name}  {decimal(table.nbytes)}{rows}  version {table.version}")
    for name, column in table.columns.items():
        dtype = column.dtype.replace("]", f", {column.zone}]") if column.zone else column.dtype
        print(f"  {_plain(name)}: {dtype} {str(column.shape).replace('None', 'ragged')}")
    for name, reason in table.skipped.items():
        print(f"  skipped {_plain(name)}: {reason}")


def show_rows(values: Mapping[str, Any]) -> None:
    columns = []
    for name, value in values.items():
        rows = (_cell(value, row) for row in range(len(value))) if value.ndim else [_cell(value)]
        columns.append([_plain(name), *rows])
    widths = [max(map(cell_len, cells)) for cells in columns]
    for line in zip_longest(*columns, fillvalue=""):
        print("  ".join(map(set_cell_size, line, widths)).rstrip())


def _cell(value: Any, at: Any = ...) -> str:
    """Text has quotes, so that it differs from a null, and cannot steer the terminal."""
    item = value[at]
    if item is None or item is np.ma.masked:
        return "null"
    if np.ndim(item):
        first = [_cell(item, each) for each in range(min(len(item), _ITEMS_SHOWN))]
        return f"[{', '.join(first + ['...'] * (len(item) > _ITEMS_SHOWN))}]"
    if is_time(value.dtype):  # One entry has lost its zone.
        return format_times(np.asarray(item).view(value.dtype))[0] or "null"
    if is_float(value.dtype):
        return f"{float(item):.7g}"
    if not isinstance(entry := np.asarray(item).item(), str):
        return json.dumps(entry)
    brief = entry[:_LONGEST_TEXT]
    return json.dumps(brief, ensure_ascii=not brief.isprintable()) + "..." * (brief != entry)


def _plain(name: str) -> str:
    return name if name.isprintable() else repr(name)
