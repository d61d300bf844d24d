"""A table's fields, which tell a write what its columns hold, whatever files they lie in."""

from math import prod
from typing import NamedTuple

from tensorwire._core.dtypes import DTYPES, STRING, DType, Shape

from .manifest import Manifest


class Field(NamedTuple):
    # The WAL knows the column by this number, which is its place in the manifest.
    id: int
    name: str
    dtype: DType
    # Text is stored as codes. Any other column is stored in its own dtype.
    storage_dtype: DType
    # One element has this shape. A dense row is one element, and a ragged row a list of them.
    element_shape: Shape
    is_ragged: bool
    # A put that replaces the table keeps such a column ragged.
    is_declared_ragged: bool
    # The column came as empty lists, so its dtype is a guess for as long as they stay empty.
    is_untyped: bool

    @property
    def element_bytes(self) -> int:
        return prod(self.element_shape) * self.storage_dtype.itemsize


class Schema(NamedTuple):
    fields: dict[str, Field]
    key: Field | None

    @classmethod
    def of(cls, manifest: Manifest) -> "Schema":
        keyed, fields = manifest.keyed, {}
        ragged, untyped = (set(keyed.ragged), set(keyed.untyped)) if keyed else (set(), set())
        for id, (name, column) in enumerate(manifest.columns.items()):
            stored, shape = DTYPES[column.values.dtype], column.values.shape[1:]
            flags = column.offsets is not None, name in ragged, name in untyped
            fields[name] = Field(
                id, name, STRING if column.words else stored, stored, shape, *flags
            )
        return cls(fields, fields[keyed.key] if keyed else None)
