"""What a process has read of a keyed table's log of changes."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from tensorwire._core.dtypes import Tensor

from ...resources.time_slice import SchedulingClass, TimeSlice
from ..format.manifest import KeyMeta, Manifest
from ..locks import ProcessLock
from .log_file import (
    START,
    WAL_NAME,
    Head,
    PatchLocation,
    Totals,
    read_batch,
    read_head,
    read_patch,
)
from .patch import Patch, PatchSizes, merged

# Reading a batch's heading or one patch takes as long as moving this many bytes.
_RECORD_COST = 64 << 10
# So much of the log may be thousands of batches, which no light request should wait for.
_LONG_READ = 1 << 20


class WalState(NamedTuple):
    """The table at one point of its log."""

    totals: Totals
    end: int
    # For each column, how many patches it has had, and how many rows they had in all.
    patches: tuple[int, ...]
    patched_rows: tuple[int, ...]


class MergedPatch(NamedTuple):
    """Some consecutive patches of a column, as one."""

    stop: int
    patch: Patch
    # The positions of them all, even those beyond the rows that are left.
    touched: Tensor


class Wal:
    """It raises what reading a file can, and ValueError for damage."""

    def __init__(self, folder: Path, manifest: Manifest, keyed: KeyMeta) -> None:
        self._folder = folder
        self._columns = list(manifest.columns.values())
        self.numbers = {name: number for number, name in enumerate(manifest.columns)}
        # For each column. They only grow, so an earlier state finds its own at their start.
        self._places: list[list[PatchLocation]] = [[] for _ in self._columns]
        totals, none = Totals(keyed.version, manifest.rows or 0, manifest.nbytes), (0,)
        self._state = WalState(totals, START, none * len(self._columns), none * len(self._columns))
        self._lock = ProcessLock()
        # Whether this process knows that the pointer to the folder would outlast a power cut.
        self.is_pointer_durable = False

    def latest(self, time_slice: TimeSlice) -> WalState:
        """The head is read every time, so no worker lags behind."""
        state = self._state
        head = read_head(self._folder, known := (state.end, state.totals.version))
        if head == known:
            return state
        if head.end - state.end > _LONG_READ:
            time_slice.require(SchedulingClass.HEAVY)
        with self._lock:  # Another thread may have read further meanwhile.
            self._read_to(read_head(self._folder), time_slice)
            return self._state

    def _read_to(self, head: Head, time_slice: TimeSlice) -> None:
        totals, end, batches = self._state.totals, self._state.end, []
        with (self._folder / WAL_NAME).open("rb") as file:
            while end < head.end:
                time_slice.spend(_RECORD_COST)
                batches.append(batch := read_batch(file, end, len(self._columns)))
                if batch.previous != totals.version:
                    raise ValueError(f"the batch at byte {end:,} follows another version")
                totals, end = batch.totals, batch.end
        if head != (end, totals.version):
            raise ValueError("it does not lead to the version that its head names")
        patched_rows = list(self._state.patched_rows)
        for places, count in zip(self._places, self._state.patches, strict=True):
            del places[count:]  # Ctrl-C may have cut the last time short.
        for batch in batches:
            for column, place in batch.places.items():
                self._places[column].append(place)
                patched_rows[column] += place.sizes.positions
        self._state = WalState(totals, end, tuple(map(len, self._places)), tuple(patched_rows))

    def checksum(self, column: int, patches: int) -> int:
        """Of the last of a column's first so many patches."""
        return self._places[column][patches - 1].crc if patches else 0

    def cost(self, column: int, start: int, stop: int, row_cost: int) -> int:
        """Of reading these of a column's patches, and doing something to each of their rows."""
        return sum(
            _RECORD_COST + place.nbytes + row_cost * place.sizes.positions
            for place in self._places[column][start:stop]
        )

    def runs(self, column: int, start: int, stop: int, most: float) -> Iterator[MergedPatch]:
        """These of a column's patches, merged while they take at most `most` bytes."""
        run: list[tuple[PatchSizes, bytes | memoryview]] = []
        nbytes, places = 0, self._places[column]
        with (self._folder / WAL_NAME).open("rb") as file:
            for end, place in enumerate(places[start:stop], start + 1):
                run.append((place.sizes, read_patch(file, place)))
                nbytes += place.nbytes
                if end == stop or nbytes + places[end].nbytes > most:
                    yield MergedPatch(end, *merged(self._columns[column], run))
                    run, nbytes = [], 0
