"""What a generation's manifest.json holds. A change that readers must heed needs a new FORMAT."""

from collections.abc import Collection, Mapping
from typing import Annotated, Any, Self

import numpy as np
from pydantic import AfterValidator, BaseModel, Field, NonNegativeInt, model_validator

from tensorwire._core.dtypes import BFLOAT16, DTYPES, INT64, TIME_DTYPES, DType, is_time
from tensorwire._core.times import time_dtype, unit_of

# Format 1 has no keys and no text. Format 2 has no nulls or times, and its columns never change.
FORMAT = 3
MANIFEST_NAME = "manifest.json"
# The manifest does not list indexes, so a new kind needs no new format.
INDEX_SUFFIX = ".index"
# A field's id has this many bits. The WAL uses those above, as for the field's masks.
ID_BITS = 28
STORED_DTYPES = DTYPES | TIME_DTYPES


def on_disk(dtype: DType) -> DType:
    """npy cannot name bfloat16 or a zone, so it has their bits; the manifest has the real dtype."""
    return np.dtype(np.uint16) if dtype == BFLOAT16 else INT64 if is_time(dtype) else dtype


def _known_dtype(name: str) -> str:
    if name not in STORED_DTYPES:
        raise ValueError("it is no dtype")
    return name


class ArrayMeta(BaseModel):
    file: str = Field(pattern=r"^[0-9a-z.]+\.npy$")
    dtype: Annotated[str, AfterValidator(_known_dtype)]
    shape: tuple[NonNegativeInt, ...]
    # The size and the checksum leave out the npy header.
    nbytes: int
    crc32: int
    # While the file still has this time, nobody has written to it, and the CRC is not checked.
    mtime_ns: int


class DictionaryMeta(BaseModel):
    """The distinct strings of a text column, as UTF-8."""

    data: ArrayMeta
    offsets: ArrayMeta


class ColumnMeta(BaseModel):
    id: int = Field(ge=0, lt=1 << ID_BITS)
    # This is drawn anew whenever files are written, and ties their indexes to them.
    origin: str
    # The values of a text column are codes into its dictionary, which the format calls `words`.
    values: ArrayMeta
    offsets: ArrayMeta | None = None
    words: DictionaryMeta | None = None
    zone: str | None = None
    null_rows: "ColumnMeta | None" = None
    null_entries: "ColumnMeta | None" = None

    @property
    def masks(self) -> "tuple[ColumnMeta | None, ...]":
        return self.null_rows, self.null_entries

    @property
    def storage_dtype(self) -> DType:
        dtype = STORED_DTYPES[self.values.dtype]
        return time_dtype(dtype.kind, unit_of(dtype), self.zone) if self.zone else dtype

    @property
    def all_arrays(self) -> list[ArrayMeta]:
        """Unlike `arrays` and `nbytes`, this includes the masks."""
        return [array for each in (self, *self.masks) if each for array in each.arrays]

    @property
    def arrays(self) -> list[ArrayMeta]:
        dictionary = (self.words.data, self.words.offsets) if self.words else ()
        return [array for array in (self.values, self.offsets, *dictionary) if array]

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in self.arrays)

    @property
    def rows(self) -> int:
        """A scalar has none."""
        return sum(self.offsets.shape) - 1 if self.offsets else next(iter(self.values.shape), 0)

    def described(self, rows: int | None) -> dict[str, Any]:
        shape: list[int | None] = list(self.values.shape)
        if self.offsets:
            shape[:1] = self.rows, None
        if rows is not None:
            shape[0] = rows
        described = {"dtype": "string" if self.words else self.values.dtype, "shape": shape}
        return described | {"zone": self.zone} if self.zone else described


class KeyMeta(BaseModel):
    key: str
    # The caller asked for these columns to stay ragged.
    ragged: list[str]
    # These columns came with no values. Their first values give them a dtype.
    untyped: list[str] = []
    # New rows may omit these columns.
    optional: list[str] = []
    # The columns' files hold this version, and the WAL goes on from it.
    version: str = Field(pattern=r"^[0-9a-f]{16}$")


class Manifest(BaseModel):
    format: int
    columns: dict[str, ColumnMeta]
    skipped: dict[str, str]
    keyed: KeyMeta | None = None
    # The next new field gets this id.
    next_id: int

    @classmethod
    def of(cls, document: dict[str, Any], generation: str) -> Self:
        """In earlier formats, a field's id is its place, and its origin is its generation."""
        if document["format"] > FORMAT:
            raise ValueError("it has a newer format")
        if document["format"] < FORMAT:
            columns = enumerate(dict(document["columns"]).items())
            numbered = {
                name: each | {"id": id, "origin": generation} for id, (name, each) in columns
            }
            document = document | {"columns": numbered, "next_id": len(numbered)}
        return cls.model_validate(document)

    def to_bytes(self) -> bytes:
        latest = self.model_copy(update={"format": FORMAT})
        return latest.model_dump_json(indent=1, exclude_none=True).encode()

    def changed(
        self, columns: Mapping[str, ColumnMeta | None], **marked: Collection[str]
    ) -> "Manifest":
        """Add, replace or, with None, drop columns. `marked` adds to the lists of `keyed`."""
        kept = {name: files for name, files in {**self.columns, **columns}.items() if files}
        keyed = self.keyed and self.keyed.model_copy()
        for list_name in ("ragged", "untyped", "optional") if keyed else ():
            # A column that replaces another has a type of its own.
            gone = columns if list_name == "untyped" else columns.keys() - kept.keys()
            names = [name for name in getattr(keyed, list_name) if name not in gone]
            setattr(keyed, list_name, [*names, *marked.get(list_name, ())])
        return Manifest(
            format=FORMAT,
            columns=kept,
            skipped={name: why for name, why in self.skipped.items() if name not in kept},
            keyed=keyed,
            next_id=max(self.next_id, *(files.id + 1 for files in kept.values())),
        )

    @model_validator(mode="after")
    def _has_its_key(self) -> Self:
        if self.keyed and self.keyed.key not in self.columns:
            raise ValueError("its key is not among its columns")
        return self

    @property
    def nbytes(self) -> int:
        return sum(column.nbytes for column in self.columns.values())

    @property
    def rows(self) -> int:
        """A table with no key counts none, since its columns may differ in length."""
        return self.columns[self.keyed.key].rows if self.keyed else 0

    def described(self, table: str, version: str, rows: int, nbytes: int) -> dict[str, Any]:
        """Describe the table at a version that has so many rows and bytes."""
        count = rows if self.keyed else None
        return {
            "name": table,
            "version": version,
            "key": self.keyed.key if self.keyed else None,
            "rows": count,
            "nbytes": nbytes,
            "columns": {name: each.described(count) for name, each in self.columns.items()},
            "skipped": self.skipped,
            # The reply to a mutation fills these in.
            **dict.fromkeys(("inserted", "updated", "deleted")),
        }
