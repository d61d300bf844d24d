"""Holds a drafted mutation to the table's quota, and makes it durable in the WAL."""

import secrets
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from tensorwire._core.dtypes import BOOL, INT64, Tensor, is_text
from tensorwire._core.errors import ServerError
from tensorwire._core.ragged import Ragged
from tensorwire._core.values import Value, entries

from ...kernels.layout import stretches
from ...resources.context import ExecContext
from ..format.dictionary import split_dictionary
from ..format.manifest import FORMAT, MANIFEST_NAME
from ..format.pointer import DAMAGED, pointed_to
from ..format.rows import take_rows
from ..format.writer import table_too_large
from ..fs import files
from ..fs.errors import READ_FAILURES, unreadable_table
from ..fs.folder import DataFolder
from ..versions.generation import Generation
from ..versions.publishing import sync_pointer
from ..wal import log_file
from ..wal.log_file import Head, Record, Totals
from .change import Change
from .draft import Draft

# A patch is gathered and then joined into its batch, while the last batch is still held.
_COPIES_OF_A_BATCH = 3


def current_version(tables: Path, name: str) -> str | None:
    """Return the ETag of a table that may be damaged, or None if there is no such table."""
    while current := pointed_to(tables, name):
        path = tables / name / current
        try:
            return log_file.read_head(path).version
        except READ_FAILURES as cause:
            has_no_wal = isinstance(cause, FileNotFoundError) and (path / MANIFEST_NAME).exists()
            if not isinstance(failure := unreadable_table(name, "its log", cause), ServerError):
                raise failure from None
        if pointed_to(tables, name) == current:  # Otherwise the WAL went with its generation.
            return current if has_no_wal else DAMAGED
    return None


def commit(folder: DataFolder, draft: Draft) -> tuple[dict[str, Any], int]:
    """Return the table's description and the bytes logged. With no change, the version stays."""
    (generation, state), ctx = draft.view.version, draft.ctx
    totals, logged_bytes, limit = state.totals, 0, ctx.limits.max_table_bytes
    nbytes = totals.nbytes + draft.growth()
    if nbytes > max(limit, totals.nbytes) and nbytes - _dead_string_bytes(draft) > limit:
        raise table_too_large(limit)
    ctx.deadline.check()
    if not generation.is_pointer_durable:
        sync_pointer(generation.path.parent)
        generation.is_pointer_durable = True
    head = Head(state.end, totals.version)
    if not draft.is_empty:
        _upgrade(generation, draft)
        if draft.staged:
            # Files that a failed write leaves here are replaced by the next that takes their id.
            for array in (each for column in draft.staged.values() for each in column.all_arrays):
                files.rename(draft.writer.path / array.file, generation.path / array.file)
            files.sync_folder(generation.path)
            files.sync_folder(draft.writer.path)
        totals = Totals(secrets.token_hex(8), draft.rows, nbytes)
        logged_bytes = log_file.append(
            folder, generation.path, head, totals, _records(draft), draft.piece_bytes
        )
    else:  # This may be the retry of a write that failed at its last step.
        log_file.confirm(folder, generation.path, head)
    return draft.schema.manifest.described(generation.table, *totals), logged_bytes


def _upgrade(generation: Generation, draft: Draft) -> None:
    """Give the manifest this format first, so that an older release refuses the table by name."""
    if generation.manifest.format < FORMAT:
        draft.writer.finish(generation.manifest)
        files.move_durably(draft.writer.path / MANIFEST_NAME, generation.path / MANIFEST_NAME)
        generation.manifest = generation.manifest.model_copy(update={"format": FORMAT})


def _records(draft: Draft) -> Iterator[Record]:
    budget, written = draft.ctx.budget, draft.written
    if draft.schema is not draft.view.version.schema:
        yield Record.of_manifest(draft.schema.manifest)
    logged = 0
    for change in draft.changes:
        for patch in change.patches(draft.view.rows, draft.rows, draft.piece_bytes):
            draft.ctx.deadline.check()
            record = Record.of_patch(change.field, patch)
            nbytes = sum(map(len, record.arrays))
            batch = min(logged, draft.piece_bytes) + nbytes
            budget.ensure_room(_COPIES_OF_A_BATCH * batch, "the change")
            yield record
            logged += nbytes
            if draft.progress:
                draft.progress(written + logged)


def _dead_string_bytes(draft: Draft) -> int:
    """Count the strings that no row has after the mutation. They stay until the next compaction."""
    ctx, changes = draft.ctx, {change.field.id: change for change in draft.changes}
    total, held = 0, ctx.budget.held
    for field in (field for field in draft.schema.fields.values() if is_text(field.dtype)):
        codes, dictionary = split_dictionary(draft.stored(field).value)
        assert dictionary is not None
        is_live = _live_codes(ctx, codes, len(dictionary), draft.rows, changes.get(field.id))
        for part in stretches(ctx, len(dictionary)):
            dead = part.start + np.flatnonzero(~is_live[part])
            total += int(dictionary.lengths(dead).sum()) + INT64.itemsize * len(dead)
        ctx.budget.release_to(held)
    return total


def _live_codes(
    ctx: ExecContext, codes: Value, count: int, rows: int, change: Change | None
) -> Tensor:
    is_live = ctx.budget.empty((count + (len(change.strings) if change else 0),), BOOL)
    is_kept = ctx.budget.empty((len(codes),), BOOL)
    is_live.fill(False)
    is_kept.fill(True)
    if change and change.values is not None:
        for part in stretches(ctx, len(change.picks)):
            is_live[entries(take_rows(change.values, change.picks[part]))] = True
        is_kept[rows:] = is_kept[change.positions[change.positions < len(codes)]] = False
    if isinstance(codes, Ragged):
        ctx.budget.reserve(len(codes.values) + INT64.itemsize * len(codes))
        is_kept = is_kept.repeat(codes.lengths)
    for part in stretches(ctx, len(is_kept)):
        is_live[entries(codes)[part][is_kept[part]]] = True
    return is_live
