"""Turns a plan's literals and a run's parameters into the constants that steps are given."""

import json
from collections.abc import Mapping
from math import isfinite
from typing import Any, NoReturn

from tensorwire._core.arguments import Written
from tensorwire._core.dtypes import is_text, is_time, span
from tensorwire._core.errors import (
    TensorwireError,
    about,
    invalid_attribute,
    invalid_input,
    label,
    shown,
)
from tensorwire._core.formats.json import from_value
from tensorwire._core.nulls import Datum
from tensorwire._core.numbers import NON_FINITE, untyped_number
from tensorwire._core.text import Text
from tensorwire._core.values import ColumnName, entries, with_decoded_text

from ..formats.json import to_operand
from ..ops.framework.attributes import from_text
from ..resources.context import ExecContext
from .nulls import NULL
from .program import Constant, FromParameter

# An entry of a list takes this much memory as Python objects, and this much time to convert.
_ENTRY_BYTES, _ENTRY_COST = 128, 2048


def written_input(item: Any) -> Constant | FromParameter:
    """Reads a step's input that is not a reference."""
    match item:
        case {"param": str(name), **others} if not others:
            return FromParameter(name)
        case {"text": str(text), **others} if not others:
            return untyped_string(text)
        case {"param": _} | {"text": _}:
            raise invalid_input(f'{shown(item)} is not {{"param": NAME}} or {{"text": TEXT}}')
    return literal(item)


def untyped_string(text: str) -> Constant:
    return Constant(Text.scalar(text).untyped().tensor)


def literal(item: Any) -> Constant:
    match item:
        case {"number": str(text)} if len(item) == 1 and text in NON_FINITE:
            return Constant(NON_FINITE[text])
    if not isinstance(operand := to_operand(item), int | float):
        # The plan is kept, and a result may be a view of its literal.
        tensor = entries(operand)
        (tensor.codes if isinstance(tensor, Text) else tensor).flags.writeable = False
    return Constant(operand)


class Parameters(dict[str, Any]):
    """A run's parameters, defaults included, as JSON values."""

    def __init__(self, defaults: Mapping[str, Any], given: Mapping[str, Any] = {}) -> None:
        super().__init__(defaults, **given)
        self._defaults, self._written = defaults, dict[str, str]()
        for name, text in given.items():
            if type(text) is Written:
                self[name], self._written[name] = from_text(str(text)), str(text)

    def __missing__(self, name: str) -> NoReturn:
        raise invalid_attribute(f"the parameter {label(name)} has no default; give it")

    def as_text(self, name: str) -> str | None:
        """Returns the parameter as a string, if its default is a string that is no number."""
        default = self._defaults.get(name)
        is_word = isinstance(default, str) and untyped_number(default) is None
        return self._characters(name) if is_word else None

    def _characters(self, name: str) -> str | None:
        """Returns the string that the parameter is if it meets text. A list has none."""
        value, written = self[name], self._written.get(name)
        if written is not None:
            is_list = isinstance(value, list) and (not value or '"' in written)
            # A caller may have pasted in its own user's text, which must not widen a filter.
            if is_list and isinstance(self._defaults.get(name), str):
                raise invalid_attribute(
                    f"{label(name)}={shown(written)} could be a list or one string; "
                    "put $ before its name and write it as JSON, or give it in the body"
                )
            return None if is_list else written
        if type(value) is int or (type(value) is float and isfinite(value)):
            return repr(value)  # This is JSON too, and quicker.
        if isinstance(value, int | float):
            return json.dumps(value)
        return value if isinstance(value, str) else None

    def as_input(self, name: str) -> Constant:
        """In a parameter's value, a string is no reference."""
        value, characters = self[name], self._characters(name)
        if type(value) in (int, float) and not isinstance(self._defaults.get(name), str):
            return Constant(value, characters)  # The usual case, quickly.
        with about(f"the parameter {label(name)}"):
            if (text := self.as_text(name)) is not None:
                return untyped_string(text)
            if characters is not None and isinstance(value, str):
                # JSON has only strings for NaN and the infinities, and a query may quote an id.
                is_number = value in NON_FINITE or value != characters
                number = untyped_number(value) if is_number else None
                if number is None:
                    return untyped_string(characters)
                return Constant(number, characters)
            if value is None:
                return Constant(NULL, characters)
            try:
                return Constant(literal(value).value, characters)
            except TensorwireError:
                if characters is None or not isinstance(self._defaults.get(name), str | None):
                    raise
                return untyped_string(characters)


def as_parameter(given: Datum | ColumnName, ctx: ExecContext) -> Any:
    """Converts a tensor to a JSON value, which has no dtype unless it is a time."""
    if isinstance(given, ColumnName):
        raise invalid_attribute("a parameter cannot be a column; use an input of the plan")
    tensor = entries(given)
    count = span(tensor.shape) * max(tensor.ndim, 1) + (len(given) if given.ndim else 0)
    ctx.time_slice.spend(_ENTRY_COST * count)
    text_bytes = Text.of(tensor).decoded_bytes() if is_text(tensor.dtype) else 0
    ctx.budget.reserve(_ENTRY_BYTES * count + 4 * text_bytes, "a parameter's list")
    return from_value(given) if is_time(tensor.dtype) else with_decoded_text(given).tolist()
