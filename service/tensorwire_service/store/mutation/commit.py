"""Takes turns among a table's writers, and makes a change durable.

A table's writers queue for a lock in its current folder, so they wait for those of no other table.
"""

import secrets
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tensorwire._core.dtypes import BOOL, INT64, Tensor
from tensorwire._core.errors import ServerError, error, invalid_input
from tensorwire._core.ragged import Ragged
from tensorwire._core.values import Value

from ...kernels.layout import stretches
from ...ops.framework.operands import entries
from ...ops.framework.stored import StoredColumn
from ...resources.context import ExecContext
from ..format.dictionary import split_dictionary
from ..format.manifest import MANIFEST_NAME, Manifest
from ..format.pointer import DAMAGED, pointed_to
from ..fs.errors import READ_FAILURES, unreadable_table
from ..fs.folder import DataFolder
from ..versions import publishing
from ..versions.generation import Version
from ..wal import log_file
from ..wal.log_file import Head, Totals
from ..wal.patch import Patch
from .planner import Mutation, MutationPlanner


class Commit(NamedTuple):
    totals: Totals
    # The rows that were inserted, updated and deleted.
    counts: dict[str, int]
    logged_bytes: int


def current_version(tables: Path, name: str) -> str | None:
    """The ETag of a table that may be damaged, or None if there is none."""
    while current := pointed_to(tables, name):
        version = tables / name / current
        try:
            return log_file.read_head(version).version
        except READ_FAILURES as cause:
            has_no_log = isinstance(cause, FileNotFoundError) and (version / MANIFEST_NAME).exists()
            if not isinstance(failure := unreadable_table(name, "its log", cause), ServerError):
                raise failure from None
        if pointed_to(tables, name) == current:  # Otherwise its log went with the folder.
            return current if has_no_log else DAMAGED
    return None


def commit(
    folder: DataFolder,
    version: Version,
    plan: Callable[[MutationPlanner], Mutation],
    open_column: Callable[[str], StoredColumn],
    ctx: ExecContext,
) -> Commit:
    """If nothing changes, neither does the version."""
    keyed, log, state = version.manifest.keyed, version.log, version.state
    if not (keyed and log and state):
        raise invalid_input("it has no key, so it can only be replaced; store it with one first")
    table = MutationPlanner(version.manifest, keyed.key, state.totals.rows, open_column, ctx)
    change = plan(table)
    nbytes, limit = state.totals.nbytes + table.growth(change), ctx.limits.max_table_bytes
    is_over = nbytes > max(limit, state.totals.nbytes)
    if is_over and nbytes - unused_text_bytes(version.manifest, change, open_column, ctx) > limit:
        raise error("limit_exceeded", f"the table exceeds max_table_bytes, {limit:,}")
    ctx.deadline.check()
    if not log.is_pointer_durable:
        publishing.sync_pointer(version.folder.parent)
        log.is_pointer_durable = True
    head = Head(state.end, version.id)
    if not change.patches:  # This may be the retry of a write that failed at its last step.
        log_file.confirm(folder, version.folder, head)
        return Commit(state.totals, change.counts, 0)
    totals = Totals(secrets.token_hex(8), change.rows, nbytes)
    patches = {log.numbers[name]: patch for name, patch in change.patches.items()}
    batch = log_file.batch_bytes(version.id, totals, patches)
    log_file.append(folder, version.folder, head, batch, totals.version)
    return Commit(totals, change.counts, len(batch))


def unused_text_bytes(
    manifest: Manifest,
    change: Mutation,
    open_column: Callable[[str], StoredColumn],
    ctx: ExecContext,
) -> int:
    """Of the strings that no row has once the change is made. It reads all the columns' codes."""
    total, held = 0, ctx.budget.held
    for name in (name for name, column in manifest.columns.items() if column.words):
        codes, words = split_dictionary(open_column(name).value)
        assert words is not None
        is_used = _used_words(ctx, codes, len(words), change.patches.get(name))
        for part in stretches(ctx, len(words)):
            unused = part.start + np.flatnonzero(~is_used[part])
            total += int(words.lengths(unused).sum()) + INT64.itemsize * len(unused)
        ctx.budget.release_to(held)
    return total


def _used_words(ctx: ExecContext, codes: Value, count: int, patch: Patch | None) -> Tensor:
    is_used = ctx.budget.empty((count + (len(patch.words) if patch else 0),), BOOL)
    is_kept = ctx.budget.empty((len(codes),), BOOL)
    is_used.fill(False)
    is_kept.fill(True)
    if patch:
        is_used[entries(patch.values)] = True
        is_kept[patch.rows :] = is_kept[patch.positions[patch.positions < len(codes)]] = False
    if isinstance(codes, Ragged):
        ctx.budget.reserve(len(codes.values) + INT64.itemsize * len(codes))
        is_kept = is_kept.repeat(codes.lengths)
    for part in stretches(ctx, len(is_kept)):
        is_used[entries(codes)[part][is_kept[part]]] = True
    return is_used
