"""A generation is one folder of a table. A version is a generation at one point of its WAL."""

import json
from pathlib import Path
from typing import Any, NamedTuple

from tensorwire._core.errors import ServerError, TensorwireError, error, label, listed, suggestion

from ...resources.time_slice import TimeSlice
from ..format.manifest import FORMAT, MANIFEST_NAME, Manifest
from ..format.pointer import is_current
from ..format.schema import Field, Schema
from ..fs.errors import READ_FAILURES, is_stale, unreadable_table
from ..memory.accounting import Charge, PrivateMemory
from ..wal.log_file import Totals
from ..wal.reader import PARSE_COST, Wal, WalState


class Superseded(Exception):
    """The generation was replaced and deleted just as it was being opened."""


class Generation:
    """Its files never change, but its WAL grows, and may bring the files of new columns."""

    def __init__(
        self, table: str, path: Path, time_slice: TimeSlice, memory: PrivateMemory
    ) -> None:
        self.table, self.id, self.path = table, path.name, path
        try:
            self.manifest_bytes = (path / MANIFEST_NAME).stat().st_size
            time_slice.spend(self.manifest_bytes * PARSE_COST)
            document = json.loads((path / MANIFEST_NAME).read_bytes())
            if (format := document["format"]) > FORMAT:
                detail = f"table {table} has format {format}, which needs a newer release"
                raise error("damaged_table", detail)
            self.manifest = manifest = Manifest.of(document, self.id)
        except READ_FAILURES as cause:
            raise self.failure("its manifest", cause) from None
        first = manifest.keyed.version if manifest.keyed else self.id
        self.wal = Wal(path, Schema.of(manifest), Totals(first, manifest.rows, manifest.nbytes))
        self.account = memory.account(table, self.id)
        self._wal_charge = Charge(self.account)
        # This is set once the process knows that the pointer to it would outlast a power cut.
        self.is_pointer_durable = False

    def latest(self, time_slice: TimeSlice) -> "Version":
        try:
            state = self.wal.latest(time_slice)
        except READ_FAILURES as cause:
            raise self.failure("its log of changes", cause) from None
        if state.memory_bytes > self._wal_charge.reserved:
            # The WAL is read whether or not this is granted. A refusal leads to a compaction.
            self._wal_charge.try_reserve(state.memory_bytes - self._wal_charge.reserved)
        return Version(self, state)

    def failure(self, part: str, cause: Exception) -> Superseded | TensorwireError:
        failure = unreadable_table(self.table, part, cause)
        was_deleted = isinstance(failure, ServerError) and not is_current(self.path)
        return Superseded() if was_deleted or is_stale(cause) else failure


class Version(NamedTuple):
    generation: Generation
    state: WalState

    @property
    def id(self) -> str:
        """Callers see this as the table's version, and its ETag. A compaction keeps it."""
        return self.state.totals.version

    @property
    def schema(self) -> Schema:
        return self.state.schema

    def described(self) -> dict[str, Any]:
        return self.schema.manifest.described(self.generation.table, *self.state.totals)

    def field(self, name: str | None) -> Field:
        """None stands for a table's only column."""
        table, fields = self.generation.table, self.state.schema.fields
        if name is None and len(fields) == 1:
            return next(iter(fields.values()))
        if name is None:
            detail = f"table {table} has the columns {listed(fields)}; name one"
            raise error("invalid_input", f"{detail}, as in @{table}.{next(iter(fields), '')}")
        if name not in fields:
            raise error(
                "not_found",
                f"table {table} has no column {label(name)}{suggestion(name, fields)}; "
                f"its columns are: {listed(fields)}",
            )
        return fields[name]

    def has(self, field: Field) -> bool:
        """A mask is absent until its column is first given a null."""
        return field.files is not None or field.id in self.state.patches

    def stored_fields(self) -> list[Field]:
        """Return the fields, and those of their masks that exist."""
        fields = self.schema.fields.values()
        return [each for field in fields for each in (field, *field.masks) if self.has(each)]
