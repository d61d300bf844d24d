"""One version of a table, whose columns are opened as they are asked for."""

from functools import cached_property
from itertools import islice

from tensorwire._core.errors import invalid_input, label

from ...resources.context import ExecContext
from ..format.schema import Field
from .cache import TableCache
from .column import ColumnVersion
from .generation import Version


class TableView:
    """Opening a column raises `Superseded` if the generation has been deleted meanwhile."""

    def __init__(self, cache: TableCache, version: Version, ctx: ExecContext) -> None:
        self.version, self.name = version, version.generation.table
        self.fields, self.key, _ = version.schema
        self._cache, self._ctx = cache, ctx

    @property
    def common_rows(self) -> int | None:
        """With no key, the columns may have no rows in common."""
        return next(iter(self._lengths)) if len(self._lengths) == 1 else None

    @property
    def rows(self) -> int:
        if (rows := self.common_rows) is None:
            found = (f"{label(name)} has {n or 'no'} rows" for n, name in self._lengths.items())
            detail = "the table has no key, and its columns have no rows in common"
            raise invalid_input(f"{detail}: {', and '.join(islice(found, 2))}")
        return rows

    @cached_property
    def _lengths(self) -> dict[int | None, str]:
        """This has a column for each number of rows. A scalar has None."""
        if self.key:
            return {self.version.state.totals.rows: self.key.name}
        columns = self.version.schema.manifest.columns.items()
        return {each.rows if each.values.shape else None: name for name, each in columns}

    def column(self, name: str, is_download: bool = False) -> ColumnVersion:
        return self._cache.column(self.version, name, self._ctx, is_download)

    def unmasked(self, field: Field) -> ColumnVersion:
        return self._cache.unmasked(self.version, field, self._ctx)
