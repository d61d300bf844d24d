"""Stored text against integers, and a large table against a small one, through `Embedded`."""

import tempfile
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import report
from measuring import THREADS, US, Case, measure
from tensorwire import column
from tensorwire_service import Embedded

FEW_ROWS, MANY_ROWS, CATEGORIES, IDS = 10_000, 1_000_000, 50, 100


def _store(tw: Embedded, name: str, rows: int) -> None:
    numbers = np.random.default_rng(0).integers(CATEGORIES, size=rows)
    columns = {
        "id": [f"item-{row}" for row in range(rows)],
        "category": [f"category-{number}" for number in numbers],
        "number": numbers,
    }
    tw.tables.put(name, columns, key="id")


def _row(name: str, ours: Callable[[], Any], other: Callable[[], Any]) -> list[str]:
    seconds = measure(Case(name, {US: ours, "other": other}), 9, 0.1).seconds
    first, second = (1000 * seconds[each] for each in (US, "other"))
    return [name, f"{first:.3g} ms over {second:.3g} ms: {first / second:.2f}x", "1x"]


def text_columns() -> str:
    ids = [f"item-{row}" for row in np.random.default_rng(1).integers(FEW_ROWS, size=IDS)]
    with tempfile.TemporaryDirectory() as folder, Embedded(folder, THREADS) as tw:
        _store(tw, "few", FEW_ROWS)
        _store(tw, "many", MANY_ROWS)
        rows = [
            _row(
                f"`equal` of {MANY_ROWS:,} rows and a constant: text over int64",
                partial(tw.equal, column("many", "category"), "category-7"),
                partial(tw.equal, column("many", "number"), 7),
            ),
            _row(
                f"`lookup` of {IDS} text ids: in {MANY_ROWS:,} rows over in {FEW_ROWS:,}",
                partial(tw.lookup, column("many", "id"), ids),
                partial(tw.lookup, column("few", "id"), ids),
            ),
        ]
    return report.table(["measure", "result", "target"], rows)
