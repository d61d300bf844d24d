"""Compacts a keyed table: a new folder with the same rows, positions and version.

Writers go on meanwhile. They wait only while what they have written is carried over.
"""

import secrets
from pathlib import Path

from ..resources.context import ExecContext
from . import log_file, retirement
from .carrying import CatchUp, build_indexes
from .column_files import Quota, write_column
from .columns import TableCache
from .committing import writer_lock
from .folder import DataFolder
from .log_file import START, WAL_NAME, Head, Totals
from .manifest import Manifest
from .version import Version
from .writing import write_manifest


def rewrite(
    folder: DataFolder, tables: TableCache, old: Version, staging: Path, ctx: ExecContext
) -> bool:
    """False if the table has been replaced or deleted meanwhile."""
    name, table, path = old.table, old.folder.parent, staging / secrets.token_hex(8)
    if not old.is_current():
        return False
    # Only one retired folder is kept, so publishing would end this one's grace.
    with folder.lock():
        retirement.delete_garbage(table, grace=0)
    copied = old.latest(ctx.time_slice)
    folder.retry_if_full(path.mkdir)
    manifest = _write_folder(folder, tables, copied, path, ctx)
    build_indexes(tables, old, path, ctx)
    retirement.prepare(folder, path)
    totals = Totals(copied.id, manifest.rows or 0, manifest.nbytes)
    carrier = CatchUp(folder, tables, path, copied, totals, ctx)
    carrier.catch_up()  # So that little is left to do while the writers wait.
    with writer_lock(folder, name) as current:
        if current != old.folder.name:
            return False
        ctx.deadline.check()
        carrier.catch_up()
        retirement.seal(folder, old.folder, path.name)
        with folder.lock():
            retirement.publish(folder, path, table, current)
    return True


def _write_folder(
    folder: DataFolder, tables: TableCache, copied: Version, path: Path, ctx: ExecContext
) -> Manifest:
    quota, old, columns = Quota(ctx, None), copied.manifest, {}
    # All at once, while they are the latest: an earlier version takes longer to make.
    values = {name: tables.column(copied, name, ctx).value for name in old.columns}
    for number, name in enumerate(old.columns):
        pieces, stem = [values.pop(name)], path / str(number)
        columns[name] = write_column(folder, stem, pieces, quota, ctx)
    folder.write_durably(path / WAL_NAME, log_file.head_bytes(Head(START, copied.id)))
    keyed = old.keyed and old.keyed.model_copy(update={"version": copied.id})
    return write_manifest(folder, path, columns, old.skipped, keyed)
