"""Reads the keys of a write, and finds their rows."""

from collections.abc import Collection

import numpy as np

from tensorwire._core.arguments import KEYS_COLUMN
from tensorwire._core.dtypes import (
    BOOL,
    FLOAT64,
    INT64,
    Tensor,
    exact_below,
    is_float,
    is_text,
    is_time,
)
from tensorwire._core.errors import invalid_input, label, listed, shown
from tensorwire._core.nulls import Datum, as_nullable, plain_value
from tensorwire._core.ragged import Ragged
from tensorwire._core.values import Value, describe, entries

from ...formats.contents import UNNAMED, Contents, Entry
from ...formats.json import JsonEntry
from ...formats.table_columns import named_columns
from ...ops.framework.keys import Keys
from ...ops.framework.stored import Sourced, StoredColumn
from ...ops.framework.untyped import strings_as_numbers
from ...resources.context import ExecContext
from ..format.dictionary import encode_for, split_dictionary
from .casting import refuse_text, required_text

_KEYS_CHECKED_AT_ONCE = 1 << 16


def check_keys(keys: Datum, first_row: int = 0) -> None:
    """The keys have rank 1. Floats may stand for integers, as they do in JavaScript and pandas."""
    if keys.dtype == BOOL:
        raise invalid_input(
            "booleans are no keys; to choose rows by a mask, send their keys, as in ids[mask]"
        )
    if is_time(keys.dtype):
        raise invalid_input(f"a key is one integer or text in each row, not {describe(keys)}")
    nulls = np.isnan(entries(keys)) if is_float(keys.dtype) else as_nullable(keys).nulls
    if nulls is not None and nulls.any():
        raise invalid_input(f"row {first_row + nulls.argmax()} has a null, which a key cannot be")
    if not is_float(keys.dtype):
        return
    numbers = entries(keys).astype(FLOAT64)
    is_exact = abs(numbers) < exact_below(keys.dtype)
    if not (fits := is_exact & (numbers == np.trunc(numbers))).all():
        raise invalid_input(
            f"row {first_row + fits.argmin()} has the float {numbers[fits.argmin()]}, which is not "
            "exactly one integer; a key is one integer or text in each row"
        )


def keys_among(ctx: ExecContext, contents: Contents, key: str, columns: Collection[str]) -> Entry:
    """Pick the keys from the body of a delete."""
    given = named_columns(contents, ctx)[0]
    if key in given:
        for name, entry in given.items():
            # A member such as "limit" or "dry_run" would otherwise be ignored.
            if name not in columns and _is_json_scalar(entry):
                raise invalid_input(f"{label(name)} is no column; send only the keys")
        return given[key]
    # Earlier releases of the SDK give their list a name, and never send JSON.
    is_from_sdk = not contents.strict and KEYS_COLUMN not in columns
    match list(given):
        case [name] if name == UNNAMED or (name == KEYS_COLUMN and is_from_sdk):
            if _is_json_scalar(given[name]):
                raise invalid_input("the body is one value; send a list of keys")
            return given[name]
    raise invalid_input(
        "it is the key, so send its values: as a list, or under that name; "
        f"the body has {listed(given)}"
    )


def _is_json_scalar(entry: Entry) -> bool:
    return isinstance(entry, JsonEntry) and isinstance(entry.item, int | float | str | None)


def sought_keys(ctx: ExecContext, given: Datum, stored: Sourced) -> Tensor:
    """Return numbers, or the codes of text. They need not fit the key's dtype."""
    if isinstance(value := plain_value(given), Ragged) or value.ndim > 1:
        raise invalid_input(f"the keys must be one list, not {describe(value)}")
    check_keys(given if value.ndim else value.reshape(1))
    keys = value.reshape(-1)
    if not (len(keys) and len(stored.value)):  # With no rows, the key may have no dtype yet.
        return np.empty(0, INT64)
    if is_text(stored.value.dtype):
        return entries(encode_for(ctx, stored, required_text(keys))[0])
    check_keys(keys := entries(strings_as_numbers(ctx, keys)))
    refuse_text(keys, stored.value.dtype)
    return keys


def key_index(ctx: ExecContext, key: Sourced) -> Keys:
    """The index finds numbers, or the codes of text."""
    return Keys.of(ctx, Sourced(split_dictionary(key.value)[0], key.column), allows_fractions=False)


def refuse_repeats(ctx: ExecContext, key: StoredColumn) -> None:
    """The check builds the index that the first mutation will need."""
    index, held = key_index(ctx, Sourced(key.value, key)), ctx.budget.held
    numbers = entries(split_dictionary(key.value)[0])
    for start in range(0, len(numbers), _KEYS_CHECKED_AT_ONCE):
        ctx.deadline.check()
        firsts = index.find(ctx, numbers[start : start + _KEYS_CHECKED_AT_ONCE])
        if (is_repeat := firsts != np.arange(start, start + len(firsts))).any():
            row, first = start + int(is_repeat.argmax()), firsts[is_repeat][0]
            found = shown_key(key.value, row)
            raise invalid_input(f"row {row} repeats the key {found} of row {first}")
        ctx.budget.release_to(held)


def shown_key(keys: Value, row: int) -> str:
    return shown(np.asarray(entries(keys)[row : row + 1]).item())
