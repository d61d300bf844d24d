"""The inputs that a plan spells out, or takes from its parameters."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NoReturn

from tensorwire._core.errors import (
    TensorwireError,
    about,
    invalid_attribute,
    invalid_input,
    label,
    shown,
)
from tensorwire._core.numbers import NON_FINITE, untyped_number
from tensorwire._core.text import Text
from tensorwire._core.values import entries

from ..formats.json import to_value
from .program import Constant


@dataclass(frozen=True)
class FromParameter:
    """Only in a `Plan`. Its `Program` has a `Constant` instead."""

    name: str


def written_input(item: Any) -> Constant | FromParameter:
    """Any input of a step but a reference."""
    match item:
        case {"param": str(name), **others} if not others:
            return FromParameter(name)
        case {"text": str(text), **others} if not others:
            return _text(text)
        case {"param": _} | {"text": _}:
            raise invalid_input(f'{shown(item)} is not {{"param": NAME}} or {{"text": TEXT}}')
    return _literal(item)


class Parameters(dict[str, Any]):
    """A run's parameters, defaults included, as JSON values."""

    def __init__(
        self,
        defaults: Mapping[str, Any],
        given: Mapping[str, Any] = {},
        written: Mapping[str, str] = {},
    ) -> None:
        """`written` has those that a query spelled, before they were read as JSON."""
        super().__init__({**defaults, **given})
        self._defaults, self._written = defaults, written

    def __missing__(self, name: str) -> NoReturn:
        raise invalid_attribute(f"the parameter {label(name)} has no default; give it")

    def as_text(self, name: str) -> str | None:
        """Its characters, if its default is text that spells no number."""
        default = self._defaults.get(name)
        is_word = isinstance(default, str) and untyped_number(default) is None
        return self._characters(name) if is_word else None

    def _characters(self, name: str) -> str | None:
        value = self[name]
        if isinstance(value, int | float):
            value = json.dumps(value)
        return self._written.get(name, value if isinstance(value, str) else None)

    def as_input(self, name: str) -> Constant:
        """In a parameter's value, a string is no reference."""
        value, characters = self[name], self._characters(name)
        with about(f"the parameter {label(name)}"):
            if (text := self.as_text(name)) is not None:
                return Constant(Text.scalar(text).tensor)
            if characters is not None and isinstance(value, str):
                number = untyped_number(value)
                return _text(characters) if number is None else Constant(number, characters)
            try:
                return Constant(_literal(value).value, characters)
            except TensorwireError:
                if characters is None or not isinstance(self._defaults.get(name), str | None):
                    raise
                return _text(characters)


def _text(text: str) -> Constant:
    """A string with no dtype, which is what it meets."""
    number = untyped_number(text)
    return Constant(Text.scalar(text).tensor) if number is None else Constant(number, text)


def _literal(item: Any) -> Constant:
    if isinstance(item, int | float):
        return Constant(item)
    match item:
        case {"number": str(text)} if len(item) == 1 and text in NON_FINITE:
            return Constant(NON_FINITE[text])
    literal = to_value(item)
    # The plan is kept, and a result may be a view of its literal.
    tensor = entries(literal)
    (tensor.codes if isinstance(tensor, Text) else tensor).flags.writeable = False
    return Constant(literal)
