"""Each table's rows and bytes on disk, at a bounded cost and with a bounded number of labels."""

import threading
from collections.abc import Iterator
from contextlib import suppress
from time import monotonic
from typing import Any

from prometheus_client.core import GaugeMetricFamily

from tensorwire._core.errors import TensorwireError

from ..resources.tuning import TUNING
from ..store.tables import TableStore

# So many tables have a label each, and so many pipelines. The rest share one that is no name.
MOST_LABELS, OTHERS = 100, "_other"


class TableMetrics:
    def __init__(self, tables: TableStore) -> None:
        self._tables = tables
        self._lock = threading.Lock()
        # This has the table that was measured longest ago first, and None for a damaged one.
        self._usage: dict[str, tuple[int, int] | None] = {}

    def _measure(self) -> int:
        """Measure new tables and then the stalest, while there is time. Give the count of all."""
        names = set[str]()
        with suppress(TensorwireError):
            names = set(self._tables.names())
        self._usage = {name: usage for name, usage in self._usage.items() if name in names}
        ends = monotonic() + TUNING.scrape_seconds
        for name in [*sorted(names - self._usage.keys()), *self._usage]:
            self._usage.pop(name, None)
            try:
                self._usage[name] = self._tables.usage(name)
            except (TensorwireError, OSError):
                self._usage[name] = None
            if monotonic() > ends:
                break
        return len(names)

    def collect(self) -> Iterator[Any]:
        with self._lock:
            count = self._measure()
            measured = [(name, *usage) for name, usage in self._usage.items() if usage]
            damaged = len(self._usage) - len(measured)
        yield GaugeMetricFamily("tensorwire_tables", "Tables.", count)
        yield GaugeMetricFamily("tensorwire_damaged_tables", "Those that do not open.", damaged)
        measured.sort(key=lambda each: (-each[2], each[0]))
        if rest := measured[MOST_LABELS:]:
            measured[MOST_LABELS:] = [(OTHERS, sum(x[1] for x in rest), sum(x[2] for x in rest))]
        rows = GaugeMetricFamily("tensorwire_table_rows", "Rows.", labels=["table"])
        sizes = GaugeMetricFamily("tensorwire_table_disk_bytes", "Its files.", labels=["table"])
        for name, row_count, nbytes in measured:
            rows.add_metric([name], row_count)
            sizes.add_metric([name], nbytes)
        yield from (rows, sizes)
