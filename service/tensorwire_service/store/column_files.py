"""Writes one column's files, a piece at a time."""

from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from tensorwire._core.dtypes import (
    INT64,
    is_text,
)
from tensorwire._core.ragged import Ragged
from tensorwire._core.text import Text
from tensorwire._core.values import Value

from ..ops.framework.operands import entries
from ..resources.context import ExecContext
from .array_file import ArrayWriter, Quota
from .dictionary import DictionaryWriter
from .folder import DataFolder
from .manifest import ColumnMeta

__all__ = ["Quota", "write_column"]

_VALUES, _OFFSETS = ".npy", ".offsets.npy"
_WORDS, _WORD_OFFSETS = ".words.npy", ".words.offsets.npy"


def write_column(
    folder: DataFolder, stem: Path, pieces: Iterable[Value], quota: Quota, ctx: ExecContext
) -> ColumnMeta:
    """If it fails, it leaves no file and gives back its quota."""
    held, stored = ctx.budget.held, quota.held
    try:
        column = _write(folder, stem, pieces, quota, ctx)
    except Exception:
        for suffix in (_VALUES, _OFFSETS, _WORDS, _WORD_OFFSETS):
            stem.with_suffix(suffix).unlink(missing_ok=True)
        quota.held = stored
        raise
    finally:
        ctx.budget.release_to(held)
    if not column.values.nbytes:
        ctx.budget.check_empty(column.values.shape)
    return column


def _write(
    folder: DataFolder, stem: Path, pieces: Iterable[Value], quota: Quota, ctx: ExecContext
) -> ColumnMeta:
    held, offsets, dictionary = ctx.budget.held, None, None
    with ExitStack() as files:

        def create(suffix: str) -> ArrayWriter:
            return files.enter_context(ArrayWriter(folder, stem.with_suffix(suffix), quota))

        values = create(_VALUES)
        for piece in pieces:
            if isinstance(piece, Ragged):
                if offsets is None:
                    offsets = create(_OFFSETS)
                    offsets.append(np.zeros(1, INT64))
                ends = piece.offsets[1:]
                offsets.append(ends + values.rows if values.rows else ends)
            if is_text(piece.dtype):
                if dictionary is None:
                    dictionary = DictionaryWriter(
                        folder, create(_WORDS), create(_WORD_OFFSETS), ctx
                    )
                for codes in dictionary.encode(Text.of(entries(piece))):
                    values.append(codes)
            else:
                values.append(entries(piece))
            ctx.budget.release_to(held)
        return ColumnMeta(
            values=values.finish(),
            offsets=offsets.finish() if offsets else None,
            words=dictionary.finish() if dictionary else None,
        )
