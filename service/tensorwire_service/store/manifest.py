"""What a table version's manifest.json holds. A change here needs a new FORMAT."""

from typing import Any

import numpy as np
from pydantic import BaseModel, Field, NonNegativeInt

from tensorwire._core.dtypes import BFLOAT16, DType

from ..ops._attributes import DTypeName

FORMAT = 1
FILE_NAME = "manifest.json"
# Indexes lie beside the columns. The manifest does not list them, so they need no new FORMAT.
INDEX_SUFFIX = ".index"


def on_disk(dtype: DType) -> DType:
    """npy cannot name bfloat16, so its bits are kept as uint16; the manifest has the real dtype."""
    return np.dtype(np.uint16) if dtype == BFLOAT16 else dtype


class StoredArray(BaseModel):
    file: str = Field(pattern=r"^[0-9a-z.]+\.npy$")
    dtype: DTypeName
    shape: tuple[NonNegativeInt, ...]
    # Of the data, without the npy header.
    nbytes: int
    crc32: int
    # While the file still has this time, nobody has written to it and the CRC need not be read.
    mtime_ns: int


class StoredColumn(BaseModel):
    values: StoredArray
    offsets: StoredArray | None = None

    @property
    def arrays(self) -> list[StoredArray]:
        return [self.values, self.offsets] if self.offsets else [self.values]

    def described(self) -> dict[str, Any]:
        shape: list[int | None] = list(self.values.shape)
        if self.offsets:
            shape[:1] = sum(self.offsets.shape) - 1, None
        return {"dtype": self.values.dtype, "shape": shape}


class Manifest(BaseModel):
    format: int
    columns: dict[str, StoredColumn]
    skipped: dict[str, str]

    def described(self, table: str, version: str) -> dict[str, Any]:
        return {
            "name": table,
            "version": version,
            "nbytes": sum(array.nbytes for each in self.columns.values() for array in each.arrays),
            "columns": {name: each.described() for name, each in self.columns.items()},
            "skipped": self.skipped,
        }
