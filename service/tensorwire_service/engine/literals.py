"""The inputs that a plan spells out, or takes from its parameters."""

from dataclasses import dataclass
from typing import Any

from tensorwire._core.errors import invalid_input, shown
from tensorwire._core.numbers import NON_FINITE, number_from_text
from tensorwire._core.ragged import Ragged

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


def parameter_input(value: Any) -> Constant:
    """From a parameter's value, in which a string is no reference."""
    if isinstance(value, str):
        return Constant(NON_FINITE[value]) if value in NON_FINITE else _text(value)
    return _literal(value)


def _text(text: str) -> Constant:
    """A string with no dtype, which is what it meets."""
    number = number_from_text(text)
    if not isinstance(number, int | float):
        raise invalid_input(f"{shown(text)} is not a number")
    return Constant(number)


def _literal(item: Any) -> Constant:
    if isinstance(item, int | float):
        return Constant(item)
    match item:
        case {"number": str(text)} if len(item) == 1 and text in NON_FINITE:
            return Constant(NON_FINITE[text])
    literal = to_value(item)
    # The plan is kept, and a result may be a view of its literal.
    (literal.values if isinstance(literal, Ragged) else literal).flags.writeable = False
    return Constant(literal)
