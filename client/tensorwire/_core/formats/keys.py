"""A format that holds only tensors has a ragged `x` as the keys `x.values` and `x.offsets`."""

from collections.abc import Callable, Mapping
from typing import TypeVar

from ..dtypes import Tensor
from ..errors import error, invalid_input, label
from ..ragged import Ragged
from ..values import Value

T = TypeVar("T")


def flat_keys(values: Mapping[str, Value]) -> dict[str, Tensor]:
    tensors: dict[str, Tensor] = {}
    for name, value in values.items():
        if isinstance(value, Ragged):
            keyed = {f"{name}.values": value.values, f"{name}.offsets": value.offsets}
        else:
            keyed = {name: value}
        if not tensors.keys().isdisjoint(keyed):
            raise error("not_acceptable", f"the keys of {label(name)} clash with another output's")
        tensors |= keyed
    return tensors


def paired(items: Mapping[str, T], pair: Callable[[T, T], T]) -> dict[str, T]:
    """The inverse of `flat_keys`. `pair` makes one item of the values and the offsets."""
    named = {}
    for key, item in items.items():
        name, dot, half = key.rpartition(".")
        values, offsets = f"{name}.values", f"{name}.offsets"
        if not (dot and key in (values, offsets) and values in items and offsets in items):
            named[key] = item
        elif name in items:
            raise invalid_input(f"{label(name)} is given both as a tensor and as a ragged value")
        elif half == "values":
            named[name] = pair(item, items[offsets])
    return named
