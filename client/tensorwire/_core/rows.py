"""A value and its masks as plain arrays, so that one function serves dense and ragged alike."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from .dtypes import BOOL, FLOAT64, INT64, STRING, DType, Shape, Tensor, is_float, is_text
from .text import CODE, Dictionary, Text

# This is the dtype of entries that are all null, or of none, when nothing declares their type.
NULL_TYPE = np.dtype(FLOAT64, metadata={"tensorwire": "null"})
_STRING_OR_NONE: DType = np.dtypes.StringDType(na_object=None)


def is_null_type(dtype: DType) -> bool:
    return dtype.metadata == NULL_TYPE.metadata


class Rows(NamedTuple):
    """A tensor or, with offsets, a ragged value. The masks are those of a `Nullable`."""

    values: Tensor
    offsets: Tensor | None = None
    nulls: Tensor | None = None
    null_rows: Tensor | None = None

    @property
    def length(self) -> int:
        return len(self.values) if self.offsets is None else len(self.offsets) - 1

    def reshaped(self, shape: Sequence[int]) -> "Rows":
        """Reshape the entries, and drop what describes the rows."""
        nulls = None if self.nulls is None else self.nulls.reshape(shape)
        return Rows(self.values.reshape(shape), None, nulls)

    def as_one_row(self) -> "Rows":
        """Put an axis of size 1 in front of a tensor."""
        return self.reshaped((1, *self.values.shape))

    def take(self, chosen: slice | Tensor) -> "Rows":
        """Give the rows at these positions, or a view of those in a slice whose step is 1."""
        steps, offsets = chosen, self.offsets
        if offsets is not None and isinstance(chosen, slice):
            start, stop, _ = chosen.indices(self.length)
            steps = slice(offsets[start], offsets[max(start, stop)])
            offsets = offsets[start : max(start, stop) + 1] - offsets[start]
        elif offsets is not None:
            starts = offsets[chosen]
            offsets = offsets_of(lengths := offsets[1:][chosen] - starts)
            steps = np.repeat(starts - offsets[:-1], lengths) + np.arange(offsets[-1])
        nulls = None if self.nulls is None else self.nulls[steps]
        null_rows = None if self.null_rows is None else self.null_rows[chosen]
        return Rows(self.values[steps], offsets, nulls, null_rows)

    def with_null_rows(self, is_null: Tensor | None) -> "Rows":
        """Put null rows between these, which are those where `is_null` is false."""
        if is_null is None:
            return self
        if self.offsets is not None:
            lengths = np.zeros(len(is_null), INT64)
            lengths[~is_null] = np.diff(self.offsets)
            return Rows(self.values, offsets_of(lengths), self.nulls, is_null)
        given, shape = self.values, (len(is_null), *self.values.shape[1:])
        if isinstance(given, Text) and given.size:
            codes = np.full(shape, given.codes.flat[0], CODE)
            codes[~is_null] = given.codes
            values = Text(codes, given.dictionary, given.is_untyped).tensor
        else:
            values = _filler(shape, given)
            if given.size:
                values[~is_null] = given
        nulls = None
        if given.dtype.kind not in "mM":  # NaT needs no mask.
            nulls = np.ones(shape, BOOL)
            nulls[~is_null] = False if self.nulls is None else self.nulls
        return Rows(values, None, nulls, is_null if len(shape) > 1 else None)

    def with_nulls_at(self, nulls: Tensor) -> "Rows":
        """Make these entries of a tensor of numbers or times null, in a copy."""
        dtype = self.values.dtype
        values = np.where(nulls, _filler((), self.values), self.values).view(dtype)
        return Rows(values, None, None if dtype.kind in "mM" else nulls)

    def as_lists(self) -> "Rows":
        """Make a ragged value of one of rank 2 or more. A null vector becomes a null list."""
        if self.offsets is not None:
            return self
        present = self if self.null_rows is None else self.take(np.flatnonzero(~self.null_rows))
        count, width, *element = present.values.shape
        steps, offsets = present.reshaped((count * width, *element)), np.arange(count + 1) * width
        return steps._replace(offsets=offsets).with_null_rows(self.null_rows)

    def as_vectors(self, width: int | None = None) -> "Rows | None":
        """Make a tensor of a ragged value, if the lists that are not null have one length."""
        if self.offsets is None:
            return self
        lengths = np.diff(self.offsets)
        lengths = lengths if self.null_rows is None else lengths[~self.null_rows]
        width = int(lengths.max(initial=0)) if width is None else width
        if (lengths != width).any():
            return None
        vectors = self.reshaped((len(lengths), width, *self.values.shape[1:]))
        return vectors.with_null_rows(self.null_rows)

    def dense_if_uniform(self) -> "Rows":
        """Beside a null, only lists of floats are taken for vectors."""
        are_vectors = self.null_rows is None or (is_float(self.values.dtype) and self.values.size)
        return (self.as_vectors() if are_vectors else None) or self

    def masked(self) -> Tensor:
        """Give the entries as a user gets them: masked, or with None, NaN or NaT at the nulls."""
        values, nulls = self.values, self.nulls
        if nulls is None or is_float(values.dtype) or values.dtype.kind in "mM" or not nulls.any():
            return np.asarray(values)
        if not is_text(values.dtype):
            return np.ma.MaskedArray(values, nulls)
        strings = np.full(values.shape, None, _STRING_OR_NONE)
        strings[~nulls] = np.asarray(values[~nulls])
        return strings


def offsets_of(lengths: Tensor) -> Tensor:
    offsets = np.zeros(len(lengths) + 1, INT64)
    np.add.accumulate(lengths, dtype=INT64, out=offsets[1:])
    return offsets


def _filler(shape: Shape, model: Tensor) -> Tensor:
    """Give what stands at nulls, with the dtype of `model`."""
    if is_text(model.dtype):
        # An untyped string may yet have to be a number.
        is_untyped = isinstance(model, Text) and model.is_untyped
        return Text(np.zeros(shape, CODE), Dictionary.of(["0" * is_untyped]), is_untyped).tensor
    null: Any = "NaT" if model.dtype.kind in "mM" else np.nan if is_float(model.dtype) else 0
    return np.full(shape, null, model.dtype)


def no_rows(dtype: DType = NULL_TYPE) -> Rows:
    return Rows(Text.of(np.empty(0, STRING)).tensor if is_text(dtype) else np.empty(0, dtype))


def all_null(count: int, model: Rows | None = None) -> Rows:
    """Give null rows of the type of `model`, or of no type."""
    none = model.take(slice(0)) if model else no_rows()
    return none.with_null_rows(np.ones(count, BOOL) if count else None)


def masked_rows(data: Tensor, nulls: Tensor) -> Rows:
    """Read a masked array. A row that is masked as a whole is a null vector."""
    rows = Rows(data).with_nulls_at(nulls)
    null_rows: Any = nulls.reshape(len(data), -1).all(axis=1) if data.ndim > 1 else None
    return rows._replace(null_rows=null_rows)


def joined(pieces: Sequence[Rows]) -> Rows:
    """Join consecutive runs of rows, which have one dtype."""
    if len(pieces) == 1:
        return pieces[0]
    # A piece with no entries may not know the shape of one.
    filled = [piece for piece in pieces if len(piece.values)] or pieces[:1]
    tensors = [piece.values for piece in filled]
    if is_text(dtype := tensors[0].dtype):
        values = Text.joined(list(map(Text.of, tensors))).tensor
    else:
        values = np.concatenate(tensors)
        values = values.view(dtype) if dtype.metadata else values  # NumPy drops the metadata.
    lengths = [np.diff(piece.offsets) for piece in pieces if piece.offsets is not None]
    return Rows(
        values,
        offsets_of(np.concatenate(lengths)) if lengths else None,
        _joined_masks([(piece.nulls, piece.values.shape) for piece in filled]),
        _joined_masks([(piece.null_rows, (piece.length,)) for piece in pieces]),
    )


def _joined_masks(masks: Sequence[tuple[Tensor | None, Shape]]) -> Tensor | None:
    if all(mask is None for mask, _ in masks):
        return None
    return np.concatenate([np.broadcast_to(False, s) if m is None else m for m, s in masks])
