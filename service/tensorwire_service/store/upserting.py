"""An upsert, which may first have to give a type to a column whose lists were all empty."""

from collections.abc import Mapping
from typing import Any

from tensorwire._core.dtypes import Tensor
from tensorwire._core.errors import VersionConflictError, about, error
from tensorwire._core.ragged import Ragged
from tensorwire._core.upload.choosing import Choices
from tensorwire._core.values import entries

from ..formats.contents import Contents, Entry
from ..formats.table_columns import chosen
from ..resources.context import ExecContext
from .conditions import Condition
from .mutation.planner import UntypedColumns
from .tables import TableStore

_ATTEMPTS = 4


def upsert(
    tables: TableStore,
    name: str,
    contents: Contents,
    condition: Condition,
    ctx: ExecContext,
    choices: Choices,
) -> dict[str, Any]:
    with about(f"table {name}"):
        rows = chosen(contents, choices, ctx)
    held = ctx.budget.held
    for _ in range(_ATTEMPTS):
        try:
            return tables.upsert(name, rows, condition, ctx)
        except UntypedColumns as first:
            models = first.models
        ctx.budget.release_to(held)
        if version := _retyped(tables, name, models, condition, ctx):
            condition = Condition([version]) if condition.one_of else condition
    raise error("overloaded", f"table {name} kept changing as a column was given its type; retry")


def _retyped(
    tables: TableStore,
    name: str,
    models: Mapping[str, Tensor],
    condition: Condition,
    ctx: ExecContext,
) -> str | None:
    """Stores the same rows again. Gives the new version, or None if another writer came first."""
    current = tables.open(name)
    keyed, (version, values) = current.manifest.keyed, tables.download(name, None, ctx)
    condition.check(f"table {name}", version)
    untyped = [] if keyed is None else [n for n in keyed.untyped if n in values]
    empty = {n for n in untyped if not entries(values[n]).size}
    if keyed is None or version != current.id or not empty.issuperset(models):
        return None
    columns = {}
    for column, value in values.items():
        if column in models and isinstance(value, Ragged):
            value = Ragged._trusted(models[column], value.offsets)
        columns[column] = Entry.of(value)
        columns[column].noted_as_lists = column in empty and column not in models
    ragged = [column for column, value in values.items() if isinstance(value, Ragged)]
    contents = Contents(columns, skipped=current.manifest.skipped)
    try:
        choices = Choices(key=keyed.key, ragged=ragged)
        return str(tables.put(name, contents, choices, Condition([version]), ctx)["version"])
    except VersionConflictError:
        return None
