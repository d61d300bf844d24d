"""Plans a mutation, holds it to the table's quota, and makes it durable in the WAL."""

import secrets
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from tensorwire._core.dtypes import BOOL, INT64, Tensor, is_text
from tensorwire._core.errors import ServerError, invalid_input
from tensorwire._core.ragged import Ragged
from tensorwire._core.values import Value, entries

from ...kernels.layout import stretches
from ...ops.framework.stored import StoredColumn
from ...resources.context import ExecContext
from ..format.dictionary import split_dictionary
from ..format.manifest import MANIFEST_NAME
from ..format.pointer import DAMAGED, pointed_to
from ..format.schema import Schema
from ..format.writer import table_too_large
from ..fs.errors import READ_FAILURES, unreadable_table
from ..fs.folder import DataFolder
from ..versions.generation import Version
from ..versions.publishing import sync_pointer
from ..wal import log_file
from ..wal.log_file import Head, Totals
from ..wal.patch import Patch
from .planner import Mutation, MutationPlanner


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


def commit(
    folder: DataFolder,
    version: Version,
    plan: Callable[[MutationPlanner], Mutation],
    open_column: Callable[[str], StoredColumn],
    ctx: ExecContext,
) -> tuple[dict[str, Any], int]:
    """Return the table's description and the bytes logged. With no change, the version stays."""
    generation, state = version
    schema, totals, logged_bytes = generation.schema, state.totals, 0
    if schema.key is None:
        raise invalid_input("it has no key, so it can only be replaced; store it with one first")
    planner = MutationPlanner(schema, schema.key, totals.rows, open_column, ctx)
    mutation = plan(planner)
    nbytes, limit = totals.nbytes + planner.growth(mutation), ctx.limits.max_table_bytes
    is_over = nbytes > max(limit, totals.nbytes)
    if is_over and nbytes - _dead_string_bytes(schema, mutation, open_column, ctx) > limit:
        raise table_too_large(limit)
    ctx.deadline.check()
    if not generation.is_pointer_durable:
        sync_pointer(generation.path.parent)
        generation.is_pointer_durable = True
    head = Head(state.end, totals.version)
    if mutation.patches:
        totals = Totals(secrets.token_hex(8), mutation.rows, nbytes)
        logged_bytes = log_file.append(folder, generation.path, head, totals, mutation.patches)
    else:  # This may be the retry of a write that failed at its last step.
        log_file.confirm(folder, generation.path, head)
    return generation.manifest.described(generation.table, *totals) | mutation.counts, logged_bytes


def _dead_string_bytes(
    schema: Schema, mutation: Mutation, open_column: Callable[[str], StoredColumn], ctx: ExecContext
) -> int:
    """Count the strings that no row has after the mutation. They stay until the next compaction."""
    total, held = 0, ctx.budget.held
    for field in (field for field in schema.fields.values() if is_text(field.dtype)):
        codes, dictionary = split_dictionary(open_column(field.name).value)
        assert dictionary is not None
        is_live = _live_codes(ctx, codes, len(dictionary), mutation.patches.get(field))
        for part in stretches(ctx, len(dictionary)):
            dead = part.start + np.flatnonzero(~is_live[part])
            total += int(dictionary.lengths(dead).sum()) + INT64.itemsize * len(dead)
        ctx.budget.release_to(held)
    return total


def _live_codes(ctx: ExecContext, codes: Value, count: int, patch: Patch | None) -> Tensor:
    is_live = ctx.budget.empty((count + (len(patch.strings) if patch else 0),), BOOL)
    is_kept = ctx.budget.empty((len(codes),), BOOL)
    is_live.fill(False)
    is_kept.fill(True)
    if patch:
        is_live[entries(patch.values)] = True
        is_kept[patch.rows :] = is_kept[patch.positions[patch.positions < len(codes)]] = False
    if isinstance(codes, Ragged):
        ctx.budget.reserve(len(codes.values) + INT64.itemsize * len(codes))
        is_kept = is_kept.repeat(codes.lengths)
    for part in stretches(ctx, len(is_kept)):
        is_live[entries(codes)[part][is_kept[part]]] = True
    return is_live
