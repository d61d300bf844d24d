"""How an op declares that it takes text. One that declares nothing refuses it.

The engine hands such an op int32 codes in place of the text, so its rule and its function are
those that it has for numbers.
"""

from collections.abc import Mapping
from dataclasses import replace
from enum import Enum, auto
from typing import Any, NamedTuple

from tensorwire._core.dtypes import STRING, is_text
from tensorwire._core.errors import invalid_input
from tensorwire._core.text import CODE

from .inference import Inferred, Slices
from .tensor_type import TensorType


class Treatment(Enum):
    # Its int32 outputs are made of these entries, so they are text again.
    MOVED = auto()
    # Equal strings have equal codes, and only they.
    COMPARED = auto()
    # It looks only at shapes.
    IGNORED = auto()
    # Its function is handed the `Text` itself, and gives text where its rule says int32.
    READ = auto()


class TextUse(NamedTuple):
    treatment: Treatment
    # These inputs are combined, so either all of them are text or none is.
    inputs: tuple[str, ...]
    # This names the `Fill` attribute whose value may become an entry of the result.
    fill: str | None = None


def moved(*inputs: str, fill: str | None = None) -> TextUse:
    return TextUse(Treatment.MOVED, inputs, fill)


def compared(*inputs: str) -> TextUse:
    return TextUse(Treatment.COMPARED, inputs)


def ignored(*inputs: str) -> TextUse:
    return TextUse(Treatment.IGNORED, inputs)


def read(*inputs: str) -> TextUse:
    return TextUse(Treatment.READ, inputs)


def operands_by_title(inputs: Mapping[str, Any], names: tuple[str, ...]) -> dict[str, Any]:
    """Give each operand of these inputs by the name that errors use, such as `x` or `xs[0]`."""
    operands: dict[str, Any] = {}
    for name in filter(inputs.__contains__, names):
        given = inputs[name]
        if isinstance(given, list):
            operands |= {f"{name}[{position}]": each for position, each in enumerate(given)}
        else:
            operands[name] = given
    return operands


def holds_text(given: Any) -> bool:
    """`given` is a value, a `TensorType`, a number, or a list of these."""
    if isinstance(given, list):
        return any(map(holds_text, given))
    return hasattr(given, "dtype") and is_text(given.dtype)


def check_text(use: TextUse | None, inputs: Mapping[str, Any]) -> None:
    """Check that the op takes text where it is given. At least one input must be text."""
    allowed = use.inputs if use else ()
    for name, given in inputs.items():
        if name not in allowed and holds_text(given):
            operands = operands_by_title(inputs, (name,))
            title = next(each for each in operands if holds_text(operands[each]))
            raise invalid_input(
                f"<{title}> is text, not numbers; {which_take_text(use)}. To send numbers as "
                "strings, state their dtype"
            )
    meeting = operands_by_title(inputs, allowed)
    if numbers := [title for title, given in meeting.items() if not holds_text(given)]:
        text = next(title for title in meeting if title not in numbers)
        raise invalid_input(
            f"<{text}> is text, but <{numbers[0]}> is not; give both as numbers, or both with the "
            "dtype string"
        )


def which_take_text(use: TextUse | None) -> str:
    return f"only {' and '.join(use.inputs)} may be text" if use else "this op takes no text"


def as_codes(given: Any) -> Any:
    """Replace text by codes in a `TensorType`, or a list of them, before a rule sees it."""
    if isinstance(given, list):
        return list(map(as_codes, given))
    if not holds_text(given):
        return given
    tensor_type: TensorType = given.with_dtype(CODE)
    tensor_type.is_stored = given.is_stored
    return tensor_type


def with_text_outputs(inferred: Inferred[Any]) -> Inferred[Any]:
    def as_text(tensor_type: TensorType) -> TensorType:
        return tensor_type.with_dtype(STRING) if tensor_type.dtype == CODE else tensor_type

    outputs = inferred.outputs
    if isinstance(outputs, TensorType):
        return replace(inferred, outputs=as_text(outputs))
    if isinstance(outputs, Slices):
        return replace(inferred, outputs=Slices(as_text(outputs.each), outputs.count))
    return replace(inferred, outputs={name: as_text(each) for name, each in outputs.items()})
