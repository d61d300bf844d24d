"""A table's fields, which tell a write what its columns hold, whatever files they lie in."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from math import prod
from typing import NamedTuple

from tensorwire._core.dtypes import BOOL, STRING, DType, Shape

from .manifest import ID_BITS, ArrayMeta, ColumnMeta, KeyMeta, Manifest


@dataclass(frozen=True, eq=False)
class Field:
    # The WAL and the files know the column by this number, which no other column ever gets.
    id: int
    name: str
    # A mask has no files until a generation is written with a null in it.
    files: ColumnMeta | None
    dtype: DType
    # Text is stored as codes. Any other column is stored in its own dtype.
    storage_dtype: DType
    # One element has this shape. A dense row is one element, and a ragged row a list of them.
    element_shape: Shape
    is_ragged: bool
    # The column came with no values, so its dtype is a guess for as long as it has none.
    is_untyped: bool = False
    # A new row that omits the column is null there.
    is_optional: bool = False

    @classmethod
    def of(cls, name: str, files: ColumnMeta, keyed: KeyMeta | None = None) -> "Field":
        stored, shape = files.storage_dtype, files.values.shape[1:]
        flags = (name in keyed.untyped, name in keyed.optional) if keyed else ()
        dtype = STRING if files.words else stored
        return cls(files.id, name, files, dtype, stored, shape, files.offsets is not None, *flags)

    @cached_property
    def arrays(self) -> list[ArrayMeta]:
        return self.files.arrays if self.files else []

    @cached_property
    def nbytes(self) -> int:
        """This is the size of its files, whatever has changed since."""
        return sum(array.nbytes for array in self.arrays)

    @cached_property
    def element_bytes(self) -> int:
        return prod(self.element_shape) * self.storage_dtype.itemsize

    @property
    def is_mask(self) -> bool:
        return self.id >> ID_BITS > 0

    @cached_property
    def masks(self) -> tuple["Field", ...]:
        """These are the columns that mark its null rows and its null entries, as in `Parts`."""
        files = self.files.masks if self.files and not self.is_mask else ()
        return tuple(
            Field(self.id | place << ID_BITS, self.name, each, BOOL, BOOL, (), is_ragged=place == 2)
            for place, each in enumerate(files, 1)
        )


class Schema(NamedTuple):
    fields: dict[str, Field]
    key: Field | None
    manifest: Manifest

    @classmethod
    def of(cls, manifest: Manifest) -> "Schema":
        keyed = manifest.keyed
        fields = {name: Field.of(name, files, keyed) for name, files in manifest.columns.items()}
        return cls(fields, fields[keyed.key] if keyed else None, manifest)


def columns_named(name: str, fields: Mapping[str, Field]) -> list[str]:
    """The name of a struct stands for its columns. Any other stands for itself."""
    members = [] if name in fields else [each for each in fields if each.startswith(f"{name}.")]
    return members or [name]
