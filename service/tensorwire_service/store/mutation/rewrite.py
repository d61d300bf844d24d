"""Commits the mutation of a table with no key, which has no WAL, as a new generation.

The columns that it does not change get hard links. The rows keep their order.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from tensorwire._core.dtypes import Tensor
from tensorwire._core.nulls import Datum
from tensorwire._core.values import Value

from ...kernels.layout import stretches
from ..format.manifest import ColumnMeta
from ..format.rows import Parts, blank_mask
from ..format.schema import Field
from ..format.writer import table_too_large
from ..fs.folder import DataFolder
from ..memory.buffers import Pin
from ..versions import publishing
from ..versions.replay import ColumnCopy
from ..versions.selection import Selection
from .draft import Draft


def rewrite(folder: DataFolder, draft: Draft) -> dict[str, Any]:
    """Return the table's description. The caller holds its writer lock."""
    version, ctx = draft.view.version, draft.ctx
    if draft.is_empty:
        return version.described()
    columns = {name: _files_of(draft, field) for name, field in draft.schema.fields.items()}
    manifest, path = draft.schema.manifest.changed(columns), draft.writer.path
    if manifest.nbytes > max(ctx.limits.max_table_bytes, version.state.totals.nbytes):
        raise table_too_large(ctx.limits.max_table_bytes)
    draft.writer.finish(manifest)
    publishing.prepare(folder, path)
    ctx.deadline.check()
    publishing.replace(folder, version.generation.path, path)
    return manifest.described(draft.view.name, path.name, manifest.rows, manifest.nbytes)


def _files_of(draft: Draft, field: Field) -> ColumnMeta:
    view, writer, ctx = draft.view, draft.writer, draft.ctx
    assert field.files is not None
    if len(draft.removed):
        rows = Selection(view, [field.name], ctx, lambda _: _kept(draft), 0, None)
        return writer.write_column(field.id, (each[field.name] for each in rows.pieces(ctx)))
    if any(change.field is field for change in draft.changes):
        return writer.write_column(field.id, [_patched(draft, field)])
    if field.id in draft.staged or writer.link_column(view.version.generation.path, field.files):
        return field.files
    return writer.write_column(field.id, [view.column(field.name).datum])


def _kept(draft: Draft) -> Iterator[Tensor]:
    for part in stretches(draft.ctx, draft.view.rows):
        rows = np.arange(*part.indices(draft.view.rows))
        first, end = draft.removed.searchsorted([rows[0], rows[-1] + 1])
        yield np.delete(rows, draft.removed[first:end] - rows[0])


def _patched(draft: Draft, field: Field) -> Datum:
    view, changes = draft.view, {change.field.id: change for change in draft.changes}

    def patched(part: Field) -> Value:
        if view.version.has(part):
            copy = view.unmasked(part).history.new_copy()
        else:
            blank = blank_mask(view.rows, part.is_ragged)
            copy = ColumnCopy(blank, [], view.version.generation.account)
        for patch in changes[part.id].patches(view.rows, view.rows, draft.piece_bytes):
            draft.ctx.deadline.check()
            copy.apply(patch)
        return copy.value(Pin(copy))

    masks = (patched(mask) if mask.id in changes else None for mask in field.masks)
    return Parts(patched(field), *masks).datum
