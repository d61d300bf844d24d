"""The index that pandas describes in the metadata of an Arrow or Parquet schema."""

import json
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from tensorwire._core.dtypes import INT64, Tensor
from tensorwire._core.upload.choosing import UNNAMED_INDEX

from ..resources.budget import Budget
from .contents import Entry

_INDEX_BYTES = 1 << 14
_ROWS_AT_ONCE = 1 << 18


def index_levels(schema: Any) -> list[Any]:
    """Give a column name or a range for each level. The rest of pandas' JSON is not parsed."""
    rest = (schema.metadata or {}).get(b"pandas", b"").partition(b'"index_columns":')[2]
    try:
        levels, _ = json.JSONDecoder().raw_decode(
            rest[:_INDEX_BYTES].decode(errors="replace").lstrip()
        )
    except (ValueError, RecursionError):
        return []
    return levels if isinstance(levels, list) else []


def range_index(levels: list[Any], columns: list[str], rows: int) -> dict[str, Entry]:
    """pandas saves evenly spaced integers, such as the ids 10, 11 and 12, only as metadata."""
    match levels:
        case [{"name": name, "start": int(start), "stop": int(stop), "step": int(step)}] if (
            step and max(map(abs, (start, stop, step, stop - start))) < 2**63
        ):
            numbers = range(start, stop, step)
        case _:
            return {}
    is_named = name is not None and str(name) not in columns
    if is_named and len(numbers) != rows:
        entry = Entry.unusable(
            f"it is a pandas index of {len(numbers):,} rows, but the data has {rows:,}; "
            "save the frame after reset_index()"
        )
    else:
        nbytes = INT64.itemsize * len(numbers)
        entry = Entry(partial(_pieces, numbers), decoded_bytes=lambda: nbytes)
    entry.by_name_only = True
    return {str(name) if is_named else f"{UNNAMED_INDEX}0__": entry}


def _pieces(numbers: range, budget: Budget) -> Iterator[Tensor]:
    for first in range(0, len(numbers) or 1, _ROWS_AT_ONCE):
        run = numbers[first : first + _ROWS_AT_ONCE]
        budget.reserve(2 * INT64.itemsize * len(run), "decoding it")
        yield np.arange(len(run), dtype=INT64) * run.step + run.start
