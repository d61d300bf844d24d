"""What a caller asks of a table's columns. The SDK and the store follow the same choices."""

import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np
import orjson

from ..dtypes import DType
from ..errors import TensorwireError, error, invalid_attribute, label, shown
from ..times import dtype_name, dtype_named, zone_of

# pandas saves level 0 of an index that has no name as the column __index_level_0__.
UNNAMED_INDEX = "__index_level_"
DROPPED, NOT_CHOSEN = "drop names it", "it is not among the columns asked for"


class Choices:
    """None means the default for each option. An empty `key` removes the table's key."""

    def __init__(
        self,
        columns: Iterable[str] | None = None,
        drop: Iterable[str] | None = None,
        dtypes: Mapping[str, Any] | None = None,
        key: str | None = None,
        ragged: Iterable[str] | None = None,
        *,
        is_put: bool = True,
    ) -> None:
        self.columns = chosen_columns(columns)
        self.drop = _names("drop", drop) or {}
        if not isinstance(dtypes, Mapping | None):
            raise invalid_attribute(f"dtypes={shown(dtypes)} is not a dict of dtypes by column")
        self.dtypes = {name: _dtype(dtypes[name]) for name in dtypes} if dtypes else {}
        _names("dtypes", self.dtypes)
        if not isinstance(key, str | None):
            raise invalid_attribute(f"key={shown(key)} is not the name of a column")
        self.key = key
        self.ragged = _names("ragged", ragged)
        # In an upsert or a delete, only the store can check a column, since it knows the table.
        self.is_put = is_put

    def why_not_sent(self, name: str) -> str | None:
        """A name may stand for a struct's fields, so the store has the last word on those."""
        if name.startswith(UNNAMED_INDEX):  # Only the store knows what it will be called.
            return None
        if name in self.drop:
            return DROPPED
        if self.columns is None or name in self.columns:
            return None
        are_kin = (name.startswith(f"{n}.") or n.startswith(f"{name}.") for n in self.columns)
        return None if any(are_kin) else NOT_CHOSEN

    def refusal(self, name: str, failure: TensorwireError) -> TensorwireError:
        """Give the error for a column that cannot be kept."""
        remedy = f"mend the column, or leave it out with drop={label(name)}"
        if name == self.key:
            remedy = "as the key, it needs its own integer or string in each row"
        return error(failure.code, f"column {label(name)}: {failure.detail}; {remedy}")


def chosen_columns(columns: Iterable[str] | None) -> dict[str, None] | None:
    names = _names("columns", columns)
    if names is not None and not names:
        raise invalid_attribute("columns names no column; leave it out to have them all")
    return names


def _names(parameter: str, given: Iterable[str] | None) -> dict[str, None] | None:
    """The names in their order, as the keys of a dict."""
    if given is None:
        return None
    names = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    if not all(isinstance(name, str) for name in names):
        raise invalid_attribute(f"{parameter}={shown(given)} is not a list of names")
    return dict.fromkeys(map(str, names))


def _dtype(given: Any) -> DType:
    name = given
    if isinstance(given, np.dtype | type):
        with suppress(TypeError, ValueError):
            dtype = np.dtype(given)
            name = "string" if dtype.kind == "U" else dtype_name(dtype)
    elif hasattr(given, "tz"):  # pandas has its own dtype for zoned times.
        name = str(given)
    try:
        dtype = dtype_named(name)
    except TensorwireError as failure:
        raise invalid_attribute(f"dtypes: {failure.detail}") from None
    # No other tool could read an export with a mistyped zone.
    if (zone := zone_of(dtype)) and not re.fullmatch(r"UTC|[+-]([01]\d|2[0-3]):[0-5]\d", zone):
        try:
            ZoneInfo(zone)
        except (KeyError, ValueError, OSError):
            raise invalid_attribute(f"dtypes has the unknown time zone {shown(zone)}") from None
    return dtype


def names_in(parameter: str, text: str | None) -> list[str] | None:
    """Parse names from a query or a command line: a,b or a JSON list."""
    if text is None:
        return None
    names = _json(parameter, text) if text.startswith("[") else text.split(",") if text else []
    return list(_names(parameter, names) or ())


def dtypes_in(text: str | None) -> dict[str, Any] | None:
    """Parse dtypes from a query or a command line: a:float32,b:string or a JSON object."""
    if text is None:
        return None
    if text.startswith("{"):
        return dict(_json("dtypes", text))
    dtypes = {}
    # The name of a zoned dtype has a comma, and may have a colon, within its brackets.
    for pair in re.findall(r"(?:\[[^][]*+\]|[^,])++|(?<![^,])(?=,|$)", text) if text else ():
        name, colon, _ = re.sub(r"\[[^][]*+\]$", "", pair).rpartition(":")
        if not colon or name in dtypes:
            raise invalid_attribute(
                f"dtypes={shown(text)} must name each column once, as in price:float32,tags:string"
            )
        dtypes[name] = pair[len(name) + 1 :]
    return dtypes


def _json(parameter: str, text: str) -> Any:
    try:
        return orjson.loads(text)
    except orjson.JSONDecodeError as cause:
        raise invalid_attribute(f"{parameter}={shown(text)} is not JSON: {cause}") from None


ROWS_AS_GIVEN = Choices(is_put=False)
