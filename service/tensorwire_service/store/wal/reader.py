"""What a process has read of a generation's WAL. A table with no key has an empty one."""

import json
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from tensorwire._core.dtypes import INT64, Tensor

from ...resources.time_slice import SchedulingClass, TimeSlice
from ..format.manifest import ID_BITS, Manifest
from ..format.schema import Field, Schema
from ..locks import ProcessLock
from .log_file import (
    MANIFEST_ID,
    START,
    WAL_NAME,
    PatchLocation,
    Totals,
    read_batch,
    read_head,
    read_patch,
)
from .patch import Patch, decode_merged, decode_move

# Reading a batch's header or one patch takes as long as moving this many bytes.
_RECORD_COST = 64 << 10
# Parsing a byte of a manifest takes as long as moving this many.
PARSE_COST = 256
# So much of the log may be thousands of batches, which no light request should wait for.
_LONG_READ = 1 << 20
# A worker keeps less than this in memory for a patch. The rest stands for the time to read it.
_BYTES_A_PATCH = 1024


class WalState(NamedTuple):
    """The table at one point of its WAL."""

    totals: Totals
    end: int
    schema: Schema
    # These count, by the id of a field or a mask, the patches that it has had and the rows in them.
    patches: Counter[int]
    patched_rows: Counter[int]
    # A worker keeps this much in memory of the log up to here, with the changed positions.
    memory_bytes: int = 0


class ColumnLog:
    """One column's patches. The list only grows, so an earlier state finds its own at the start."""

    def __init__(self, file: Path) -> None:
        self._file = file
        self.locations: list[PatchLocation] = []

    def cost(self, start: int, stop: int, row_cost: int) -> int:
        """Return the cost of reading these patches, with `row_cost` for each of their rows."""
        return sum(
            _RECORD_COST + each.nbytes + row_cost * each.sizes.positions
            for each in self.locations[start:stop]
        )

    def merged(
        self, field: Field, start: int, stop: int, max_bytes: float
    ) -> Iterator[tuple[int, Patch, Tensor]]:
        """Merge these patches in runs. Yield each run's end, its patch and the rows it touches."""
        run, nbytes = [], 0
        with self._file.open("rb") as file:
            for end, location in enumerate(self.locations[start:stop], start + 1):
                data = read_patch(file, location)
                if location.is_move:  # It reads the rows as they are, so it merges with nothing.
                    move = decode_move(location.sizes, data)
                    yield end, move, move.positions
                    continue
                run.append((location.sizes, data))
                nbytes += location.nbytes
                following = self.locations[end] if end < stop else None
                if not following or following.is_move or nbytes + following.nbytes > max_bytes:
                    yield end, *decode_merged(field, run)
                    run, nbytes = [], 0


class Wal:
    """Its methods raise what reading a file can, and ValueError for damage."""

    def __init__(self, path: Path, schema: Schema, first: Totals) -> None:
        self._path, self._file = path, path / WAL_NAME
        self._has_file = schema.key is not None
        # This has every field that the generation has had, by its id.
        self.fields = {field.id: field for field in schema.fields.values()}
        self._logs: dict[int, ColumnLog] = {}
        self._state = WalState(first, START, schema, Counter(), Counter())
        self._lock = ProcessLock()

    def log_of(self, id: int) -> ColumnLog:
        return self._logs.get(id) or self._logs.setdefault(id, ColumnLog(self._file))

    def latest(self, time_slice: TimeSlice) -> WalState:
        """The head is read every time, so no worker lags behind."""
        state = self._state
        known = state.end, state.totals.version
        if not self._has_file or (head := read_head(self._path, known)) == known:
            return state
        if head.end - state.end > _LONG_READ:
            time_slice.require(SchedulingClass.HEAVY)
        with self._lock:  # Another thread may have read further meanwhile.
            self._state = self._read_on(self._state, time_slice)
            return self._state

    def _read_on(self, state: WalState, time_slice: TimeSlice) -> WalState:
        head, totals, end, batches = read_head(self._path), state.totals, state.end, []
        schema = state.schema
        with self._file.open("rb") as file:
            while end < head.end:
                time_slice.spend(_RECORD_COST)
                batches.append(batch := read_batch(file, end, head.end))
                if batch.previous != totals.version:
                    raise ValueError(f"the batch at byte {end:,} follows another version")
                totals, end = batch.totals, batch.end
                if location := batch.locations.pop(MANIFEST_ID, None):
                    time_slice.spend(location.nbytes * PARSE_COST)
                    document = json.loads(bytes(read_patch(file, location)))
                    schema = Schema.of(Manifest.of(document, self._path.name))
                    self.fields = self.fields | {each.id: each for each in schema.fields.values()}
        if head != (end, totals.version):
            raise ValueError("it does not lead to the version that its head names")
        patches, rows = state.patches.copy(), state.patched_rows.copy()
        for batch in batches:
            for id, location in batch.locations.items():
                if id % (1 << ID_BITS) not in self.fields:
                    raise ValueError("it changes a column that the table never had")
                # Ctrl-C may have cut the last read short, and left locations beyond its state.
                self.log_of(id).locations[patches[id] :] = [location]
                patches[id] += 1
                rows[id] += location.sizes.positions
        memory_bytes = _BYTES_A_PATCH * patches.total() + INT64.itemsize * rows.total()
        return WalState(totals, end, schema, patches, rows, memory_bytes)
