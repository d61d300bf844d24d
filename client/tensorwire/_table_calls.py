"""What `Tables` asks for. A client makes a request of each call, and `Embedded` runs it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Generic, Literal, TypeVar

from ._core.arguments import Progress
from ._core.errors import invalid_input
from ._core.info import TableInfo, checked_count
from ._core.lazy import Lazy
from ._core.upload import TableData
from ._core.upload.choosing import ROWS_AS_GIVEN, Choices, chosen_columns
from ._core.upload.keys import Keys, keys_as_table
from ._export_file import ExportFile

T = TypeVar("T", covariant=True)

KEYS_OR_WHERE = "give either the keys of the rows to delete or where, and not both"


class TableCall(Generic[T]):
    """A call whose result is a T."""


@dataclass
class Upload(TableCall[TableInfo]):
    """A write that carries rows or keys."""

    name: str
    verb: Literal["put", "upsert", "add_columns", "delete_rows"]
    data: TableData
    choices: Choices
    if_match: str | None
    progress: Progress | None = None
    overwrite: bool = True


@dataclass
class Edit(TableCall[TableInfo]):
    """A write whose arguments are a JSON object."""

    name: str
    verb: Literal["update", "delete_rows", "drop_columns"]
    arguments: dict[str, Any]
    if_match: str | None


@dataclass
class Download(TableCall[Any]):
    """It gives the columns, unless they go to a file."""

    name: str
    columns: Sequence[str] | None
    # This has `where` and `params`, as JSON.
    filter: dict[str, Any]
    limit: int | None = None
    offset: int = 0
    file: ExportFile | None = None

    def __post_init__(self) -> None:
        self.columns = list(chosen_columns(self.columns) or ()) or None
        self.limit = None if self.limit is None else checked_count("limit", self.limit)
        self.offset = checked_count("offset", self.offset)


@dataclass
class Get(TableCall[TableInfo]):
    name: str


@dataclass
class Delete(TableCall[None]):
    name: str
    if_match: str | None


class ListTables(TableCall[list[TableInfo]]):
    pass


def deletion(
    name: str, keys: Keys | None, filter: dict[str, Any], if_match: str | None
) -> Upload | Edit:
    if isinstance(keys, Lazy):
        raise invalid_input(f"{keys!r} is no list of keys; give a filter as where=")
    if keys is None and "where" in filter:
        return Edit(name, "delete_rows", filter, if_match)
    if keys is None or "where" in filter or filter.get("params"):
        raise invalid_input(KEYS_OR_WHERE)
    return Upload(name, "delete_rows", keys_as_table(keys), ROWS_AS_GIVEN, if_match)
