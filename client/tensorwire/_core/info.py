"""What a server says about its tables."""

import re
from dataclasses import dataclass, field
from numbers import Integral
from typing import Any, Self

from .errors import invalid_attribute, invalid_input, shown

_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]{0,63}")


@dataclass(frozen=True)
class ColumnInfo:
    dtype: str
    # None marks the ragged axis.
    shape: tuple[int | None, ...]
    # Times with a zone are held in UTC, and an export shows them in this one.
    zone: str | None = None


@dataclass(frozen=True)
class TableInfo:
    name: str
    # Pass it as `if_match` to change the table only if nobody else has.
    version: str = ""
    nbytes: int = 0
    columns: dict[str, ColumnInfo] = field(default_factory=dict)
    # This names what `columns` or `drop` left out, and any pandas index of row numbers.
    skipped: dict[str, str] = field(default_factory=dict)
    # In a list of tables, this says why the table cannot be opened.
    error: str | None = None
    # These are the column of unique ids and the number of rows. Without a key, both are None.
    key: str | None = None
    rows: int | None = None
    # The reply to a write of rows or columns counts the rows that it added, changed and removed.
    inserted: int | None = field(default=None, compare=False)
    updated: int | None = field(default=None, compare=False)
    deleted: int | None = field(default=None, compare=False)

    @classmethod
    def _from_json(cls, fields: dict[str, Any]) -> Self:
        columns = {
            name: ColumnInfo(each["dtype"], tuple(each["shape"]), each.get("zone"))
            for name, each in fields["columns"].items()
        }
        known = {name: fields[name] for name in cls.__dataclass_fields__ if name in fields}
        known["columns"] = columns
        return cls(**known)


def is_name(name: object) -> bool:
    return isinstance(name, str) and _NAME.fullmatch(name) is not None


def checked_name(name: str, kind: str) -> str:
    """Check a table's or pipeline's name, which is then safe in a URL and as a file name."""
    if not is_name(name):
        raise invalid_input(
            f"{shown(name)} is no {kind} name: use up to 64 letters, digits, - and _, "
            "starting with a letter or a digit"
        )
    return name


def checked_count(name: str, count: Any) -> int:
    """Check a download's limit or offset."""
    if isinstance(count, bool) or not isinstance(count, Integral) or count < 0:
        raise invalid_attribute(f"{name}={shown(count)} is not a number of rows, 0 or more")
    return int(count)
