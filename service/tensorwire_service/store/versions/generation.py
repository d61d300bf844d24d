"""One version of a table: its manifest, and how its files become values."""

import json
import mmap
from copy import copy
from pathlib import Path
from typing import Any

from tensorwire._core.dtypes import DTYPES, INT64, Tensor
from tensorwire._core.errors import ServerError, TensorwireError, error, label, listed, suggestion
from tensorwire._core.ragged import Ragged
from tensorwire._core.text import Dictionary, Text
from tensorwire._core.values import Value

from ...formats import npy
from ...resources.deadline import Deadline
from ...resources.time_slice import TimeSlice
from ...resources.tuning import TUNING
from ..format.manifest import FORMAT, MANIFEST_NAME, ArrayMeta, Manifest, on_disk
from ..format.pointer import read_pointer
from ..fs.errors import READ_FAILURES, is_stale, unreadable_table
from ..fs.mapping import Stamp, checksum, mapped
from ..memory.accounting import Charge, PrivateMemory
from ..wal.reader import Wal, WalState

# Parsing a byte of a manifest takes as long as moving this many.
_PARSE_COST = 256
# What a worker keeps in memory for each patch, and some more for the time to read it at its start.
_BYTES_A_PATCH = 1024


class Superseded(Exception):
    """The version was replaced and deleted just as it was being opened."""


class Version:
    """A folder's files never change. A keyed table's also has a log, which leads to later ones."""

    def __init__(
        self, table: str, folder: Path, time_slice: TimeSlice, memory: PrivateMemory
    ) -> None:
        self.table = table
        self.id = folder.name
        self.folder = folder
        try:
            self.manifest_bytes = (folder / MANIFEST_NAME).stat().st_size
            time_slice.spend(self.manifest_bytes * _PARSE_COST)
            fields = json.loads((folder / MANIFEST_NAME).read_bytes())
            if fields["format"] > FORMAT:
                detail = f"table {table} has format {fields['format']}, which needs a newer release"
                raise error("damaged_table", detail)
            self.manifest = Manifest.model_validate(fields)
        except READ_FAILURES as cause:
            raise self.failure("its manifest", cause) from None
        keyed = self.manifest.keyed
        self.log = Wal(folder, self.manifest, keyed) if keyed else None
        self.state: WalState | None = None
        self.account = memory.account(table, folder.name)
        self._log_charge = Charge(self.account)

    def latest(self, time_slice: TimeSlice) -> "Version":
        if self.log is None:
            return self
        try:
            state = self.log.latest(time_slice)
        except READ_FAILURES as cause:
            raise self.failure("its log of changes", cause) from None
        # The log is read whether or not this is granted. A refusal leads to a compaction.
        self._log_charge.try_reserve(log_bytes(state) - self._log_charge.claimed)
        version = copy(self)
        version.state, version.id = state, state.totals.version
        return version

    def is_current(self) -> bool:
        return is_current(self.folder)

    def failure(self, part: str, cause: Exception) -> Superseded | TensorwireError:
        failure = unreadable_table(self.table, part, cause)
        was_deleted = isinstance(failure, ServerError) and not self.is_current()
        return Superseded() if was_deleted or is_stale(cause) else failure

    def described(self) -> dict[str, Any]:
        totals = self.state.totals if self.state else (self.id,)
        return self.manifest.described(self.table, *totals)

    def column_name(self, name: str | None) -> str:
        """None stands for a table's only column."""
        names = self.manifest.columns
        if name is None and len(names) == 1:
            return next(iter(names))
        if name is None:
            detail = f"table {self.table} has the columns {listed(names)}; name one"
            raise error("invalid_input", f"{detail}, as in @{self.table}.{next(iter(names), '')}")
        if name not in names:
            raise error(
                "not_found",
                f"table {self.table} has no column {label(name)}{suggestion(name, names)}; "
                f"its columns are: {listed(names)}",
            )
        return name

    def stamps(self, name: str) -> list[Stamp]:
        """Reading the map of a file that has since been cut short would end the process."""
        try:
            arrays = self.manifest.columns[name].arrays
            return [Stamp.of(f"{self.folder}/{array.file}") for array in arrays]
        except OSError as cause:
            raise self.failure(f"column {label(name)}", cause) from None

    def bytes_to_check(self, name: str, stamps: list[Stamp]) -> int:
        """How much `read` must look at: the offsets, and any file that may have been written to."""
        column = self.manifest.columns[name]
        pairs = zip(column.arrays, stamps, strict=True)
        touched = sum(array.nbytes for array, stamp in pairs if array.mtime_ns != stamp.mtime_ns)
        offsets = column.offsets, column.words.offsets if column.words else None
        return touched + sum(each.nbytes for each in offsets if each)

    def read(self, name: str, deadline: Deadline) -> Value:
        column = self.manifest.columns[name]
        try:
            values = self._tensor(column.values, deadline)
            if column.words:
                data = self._tensor(column.words.data, deadline)
                offsets = self._offsets(column.words.offsets, len(data), deadline)
                values = Text(values, Dictionary(offsets, data, is_distinct=True)).tensor
            if column.offsets is None:
                return values
            return Ragged._trusted(values, self._offsets(column.offsets, len(values), deadline))
        except READ_FAILURES as cause:
            raise self.failure(f"column {label(name)}", cause) from None

    def _offsets(self, stored: ArrayMeta, total: int, deadline: Deadline) -> Tensor:
        _check_offsets(offsets := self._tensor(stored, deadline), total, deadline)
        return offsets

    def _tensor(self, stored: ArrayMeta, deadline: Deadline) -> Tensor:
        with (self.folder / stored.file).open("rb") as file:
            stamp = Stamp.of(file.fileno())
            # A process may have only so many mappings, and the smallest takes a page.
            data = memoryview(file.read()) if stamp.size <= mmap.PAGESIZE else mapped(file)
        tensor, dtype = npy.read_tensor(data), DTYPES[stored.dtype]
        found = (tensor.dtype, tensor.shape, tensor.flags.c_contiguous)
        if found != (on_disk(dtype), stored.shape, True):
            raise ValueError(f"{stored.file} does not match the manifest")
        body = data[len(data) - tensor.nbytes :]
        if stamp.mtime_ns != stored.mtime_ns and checksum(body, deadline) != stored.crc32:
            raise ValueError(f"{stored.file} fails its checksum")
        return tensor.view(dtype)


def log_bytes(state: WalState) -> int:
    """What a worker keeps in memory of the log up to there, with the rows that it changed."""
    return _BYTES_A_PATCH * sum(state.patches) + INT64.itemsize * sum(state.patched_rows)


def is_current(version: Path) -> bool:
    """In doubt, it is."""
    try:
        return read_pointer(version.parent.parent, version.parent.name) == version.name
    except TensorwireError:
        return True


def _check_offsets(offsets: Tensor, total: int, deadline: Deadline) -> None:
    if offsets.dtype != INT64 or offsets.ndim != 1:
        raise ValueError("its offsets are not int64")
    if not len(offsets) or offsets[0] != 0 or offsets[-1] != total:
        raise ValueError("its offsets do not span its values")
    for start in range(0, len(offsets), TUNING.stretch):
        deadline.check()
        piece = offsets[start : start + TUNING.stretch + 1]
        if (piece[1:] < piece[:-1]).any():
            raise ValueError("its offsets fall")
