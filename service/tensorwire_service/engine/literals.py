"""The inputs that a plan spells out."""

from dataclasses import dataclass
from typing import Any

from tensorwire._core.errors import (
    invalid_input,
    shown,
)
from tensorwire._core.numbers import NON_FINITE
from tensorwire._core.text import Text
from tensorwire._core.values import entries

from ..formats.json import to_operand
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
