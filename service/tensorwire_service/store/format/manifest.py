"""What a generation's manifest.json holds. A change that readers must heed needs a new FORMAT."""

from typing import Any, Self

import numpy as np
from pydantic import BaseModel, Field, NonNegativeInt, model_validator

from tensorwire._core.dtypes import BFLOAT16, DType

from ...ops.framework.attributes import DTypeName

# Format 1, which has no keys and no text, is still read.
FORMAT = 2
MANIFEST_NAME = "manifest.json"


def on_disk(dtype: DType) -> DType:
    """npy cannot name bfloat16, so its bits are kept as uint16; the manifest has the real dtype."""
    return np.dtype(np.uint16) if dtype == BFLOAT16 else dtype


class ArrayMeta(BaseModel):
    file: str = Field(pattern=r"^[0-9a-z.]+\.npy$")
    dtype: DTypeName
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
    # The values of a text column are codes into its dictionary, which the format calls `words`.
    values: ArrayMeta
    offsets: ArrayMeta | None = None
    words: DictionaryMeta | None = None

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
        return {"dtype": "string" if self.words else self.values.dtype, "shape": shape}


class KeyMeta(BaseModel):
    key: str
    # The caller asked for these columns to stay ragged.
    ragged: list[str]
    # These columns came as lists with nothing in them. Their first values give them a dtype.
    untyped: list[str] = []
    # The columns' files hold this version, and the WAL goes on from it.
    version: str = Field(pattern=r"^[0-9a-f]{16}$")


class Manifest(BaseModel):
    format: int
    columns: dict[str, ColumnMeta]
    skipped: dict[str, str]
    keyed: KeyMeta | None = None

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
