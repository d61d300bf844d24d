"""What a caller asks of a table's columns. The SDK and the store follow the same choices."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import orjson

from ..dtypes import NAMES, STRING, DType
from ..errors import TensorwireError, error, invalid_attribute, invalid_input, label, shown

# pandas saves level 0 of an index that has no name as the column __index_level_0__.
UNNAMED_INDEX = "__index_level_"
_DTYPES = {name: dtype for dtype, name in NAMES.items()}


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

    def why_left_out(self, name: str) -> str | None:
        if name in self.drop:
            return "drop names it"
        if self.columns is not None and name not in self.columns:
            return "it is not among the columns asked for"
        return None

    def refusal(self, name: str, failure: TensorwireError) -> TensorwireError:
        """Give the error for a column that cannot be kept."""
        remedy = f"mend the column, or leave it out with drop={label(name)}"
        if name == self.key:
            remedy = "as the key, it needs its own integer or string in each row"
        return error(failure.code, f"column {label(name)}: {failure.detail}; {remedy}")


def refuse_records(data: object) -> None:
    if isinstance(data, list) and data and isinstance(data[0], dict):
        raise invalid_input(
            'it is a list of records; send a list for each column, as in {"id": [1, 2]}'
        )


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
    if isinstance(given, str):
        if given in _DTYPES:
            return _DTYPES[given]
    elif isinstance(given, np.dtype | type):
        with suppress(TypeError, ValueError):
            if (dtype := np.dtype(given)) in NAMES or dtype.kind in "UT":
                return STRING if dtype.kind in "UT" else dtype
    raise invalid_attribute(f"dtypes has {shown(given)}, which is not one of {', '.join(_DTYPES)}")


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
    for pair in text.split(",") if text else ():
        name, colon, dtype = pair.rpartition(":")
        if not colon or name in dtypes:
            raise invalid_attribute(
                f"dtypes={shown(text)} must name each column once, as in price:float32,tags:string"
            )
        dtypes[name] = dtype
    return dtypes


def _json(parameter: str, text: str) -> Any:
    try:
        return orjson.loads(text)
    except orjson.JSONDecodeError as cause:
        raise invalid_attribute(f"{parameter}={shown(text)} is not JSON: {cause}") from None


ROWS_AS_GIVEN = Choices(is_put=False)
