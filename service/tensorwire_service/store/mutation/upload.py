"""Writes the body of a put as a generation, and so infers its schema."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from tensorwire._core.arguments import Progress
from tensorwire._core.errors import TensorwireError, error, invalid_input, label, shown
from tensorwire._core.upload.choosing import Choices

from ...formats.contents import Contents, Entry
from ...formats.table_columns import as_rows, check_known, chosen, for_column, why_absent
from ...resources.context import ExecContext
from ..format.manifest import FORMAT, ColumnMeta, KeyMeta, Manifest
from ..format.writer import GenerationWriter
from ..fs.folder import DataFolder
from ..wal import log_file
from .inference import new_column

# A name may have no control character, and no surrogate, which UTF-8 cannot hold.
_UNFIT_FOR_A_NAME = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]")


def write_generation(
    folder: DataFolder,
    path: Path,
    contents: Contents,
    choices: Choices,
    inherited: KeyMeta | None,
    ctx: ExecContext,
    progress: Progress | None,
) -> Manifest:
    """`inherited` is of the table that this replaces, if its key is to stay."""
    contents = chosen(contents, choices, ctx)
    # The caller comes first, then what an export says of its table, and then the table replaced.
    inherited = None if contents.notes.key else inherited
    known = inherited.key if inherited else contents.notes.key
    contents = as_rows(contents, key := known if choices.key is None else choices.key)
    if key and contents.is_empty_table and [*contents.entries] == [key]:
        # There is no record to name the other columns.
        contents.entries |= dict.fromkeys(choices.dtypes, contents.entries[key])
    choices = _resolved(choices, key, inherited, contents)
    entries = usable(contents.entries, choices)
    ctx.limits.check_outputs(len(entries))
    writer = GenerationWriter(folder, path, ctx, ctx.budget.room, progress)
    writer.ensure_room(sum(e.decoded_bytes() for e in entries.values() if e.decoded_bytes))
    columns, untyped, keyed = {}, [], None
    for id, (name, entry) in enumerate(entries.items()):
        with refusal_of(name, choices):
            write = partial(writer.write_column, id)
            columns[name], is_untyped = new_column(name, entry, choices, ctx, write)
        untyped += [name] * is_untyped
    if choices.key:
        _check_rows(columns, choices.key)
        keyed = KeyMeta(
            key=choices.key,
            ragged=list(choices.ragged or ()),
            untyped=untyped,
            optional=[name for name in contents.notes.optional if name != choices.key],
            version=path.name,
        )
        log_file.create(folder, path, keyed.version)
    skipped = {
        shown(name) if _UNFIT_FOR_A_NAME.search(name) else name: reason
        for name, reason in contents.skipped.items()
    }
    manifest = Manifest(
        format=FORMAT, columns=columns, skipped=skipped, keyed=keyed, next_id=len(columns)
    )
    writer.finish(manifest)
    return manifest


def _resolved(
    choices: Choices, key: str | None, kept: KeyMeta | None, contents: Contents
) -> Choices:
    """Decide on the ragged columns, and check that the body has them and the key."""
    entries, skipped, notes = contents.entries, contents.skipped, contents.notes
    declared = [name for name in kept.ragged if name in entries] if kept else []
    ragged = [*notes.ragged, *declared] if choices.ragged is None else list(choices.ragged)
    for name in [*([key] if key else ()), *ragged]:
        if name not in entries:
            role = "the key" if name == key else "ragged"
            advice = "; an empty key makes it a table without one" if kept and name == key else ""
            reason = why_absent(name, entries, skipped)
            raise invalid_input(f"{label(name)} is to be {role}, but {reason}{advice}")
    check_known(choices.dtypes, "dtypes", entries, skipped)
    return Choices(dtypes=choices.dtypes, key=key, ragged=ragged)


def usable(given: Mapping[str, Entry], choices: Choices) -> dict[str, Entry]:
    """Refuse what the headers show to be wrong, before anything is written."""
    if not given:
        raise invalid_input("there is no column to store")
    entries = {}
    for name, entry in given.items():
        entries[name] = for_column(entry, choices.dtypes[name]) if name in choices.dtypes else entry
        problem = entries[name].problem
        if not name or _UNFIT_FOR_A_NAME.search(name):
            problem = "its name is empty, or has an unprintable character such as a tab"
        if problem:
            raise choices.refusal(name, invalid_input(problem))
    return entries


@contextmanager
def refusal_of(name: str, choices: Choices) -> Iterator[None]:
    try:
        yield
    except TensorwireError as failure:
        if failure.code != "invalid_input" and "max_text_bytes" not in failure.detail:
            raise error(failure.code, f"column {label(name)}: {failure.detail}") from None
        raise choices.refusal(name, failure) from None


def _check_rows(columns: Mapping[str, ColumnMeta], key: str) -> None:
    for name, column in columns.items():
        if column.rows != columns[key].rows:
            raise invalid_input(
                f"column {label(name)} has {column.rows} rows, but the key has "
                f"{columns[key].rows}; in a table with a key, every column has one entry a row"
            )
