"""What a version's manifest.json holds. A change that readers must heed needs a new FORMAT."""

from typing import Any, Self

import numpy as np
from pydantic import BaseModel, Field, NonNegativeInt, model_validator

from tensorwire._core.dtypes import BFLOAT16, DType

from ...ops.framework.attributes import DTypeName

# Format 1, which has no keys and no text, is still read.
FORMAT = 2
MANIFEST_NAME = "manifest.json"
# Indexes lie beside the columns. The manifest does not list them, so they need no new FORMAT.
INDEX_SUFFIX = ".index"


def on_disk(dtype: DType) -> DType:
    """npy cannot name bfloat16, so its bits are kept as uint16; the manifest has the real dtype."""
    return np.dtype(np.uint16) if dtype == BFLOAT16 else dtype


class ArrayMeta(BaseModel):
    file: str = Field(pattern=r"^[0-9a-z.]+\.npy$")
    dtype: DTypeName
    shape: tuple[NonNegativeInt, ...]
    # Of the data, without the npy header.
    nbytes: int
    crc32: int
    # While the file still has this time, nobody has written to it and the CRC need not be read.
    mtime_ns: int


class DictionaryMeta(BaseModel):
    """The distinct strings of a text column, as UTF-8."""

    data: ArrayMeta
    offsets: ArrayMeta


class ColumnMeta(BaseModel):
    # In a text column, the codes of its words.
    values: ArrayMeta
    offsets: ArrayMeta | None = None
    words: DictionaryMeta | None = None

    @property
    def arrays(self) -> list[ArrayMeta]:
        words = (self.words.data, self.words.offsets) if self.words else ()
        return [array for array in (self.values, self.offsets, *words) if array]

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in self.arrays)

    @property
    def rows(self) -> int | None:
        """None for one number."""
        return sum(self.offsets.shape) - 1 if self.offsets else next(iter(self.values.shape), None)

    def described(self, rows: int | None = None) -> dict[str, Any]:
        shape: list[int | None] = list(self.values.shape)
        if self.offsets:
            shape[:1] = self.rows, None
        if rows is not None:
            shape[0] = rows
        return {"dtype": "string" if self.words else self.values.dtype, "shape": shape}


class KeyMeta(BaseModel):
    key: str
    # The columns that were asked to stay ragged.
    ragged: list[str]
    # The columns that came as lists with nothing in them. Their first values give them a dtype.
    untyped: list[str] = []
    # The version that the columns' files hold. The log of changes goes on from it.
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
    def rows(self) -> int | None:
        """Only with a key must all the columns have as many."""
        return self.columns[self.keyed.key].rows if self.keyed else None

    def described(
        self, table: str, version: str, rows: int | None = None, nbytes: int | None = None
    ) -> dict[str, Any]:
        """`rows` and `nbytes` are given where changes may have moved them."""
        return {
            "name": table,
            "version": version,
            "key": self.keyed.key if self.keyed else None,
            "rows": self.rows if rows is None else rows,
            "nbytes": self.nbytes if nbytes is None else nbytes,
            "columns": {name: each.described(rows) for name, each in self.columns.items()},
            "skipped": self.skipped,
            # The reply to a change of rows fills these in.
            **dict.fromkeys(("inserted", "updated", "deleted")),
        }
