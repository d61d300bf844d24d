"""Works out the patches that an upsert or a delete makes. Rows stay dense, with no holes."""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np

from tensorwire._core.arguments import KEYS_COLUMN
from tensorwire._core.dtypes import INT64, Tensor, is_text
from tensorwire._core.errors import about, invalid_input, label, listed, shown, suggestion
from tensorwire._core.ragged import Ragged
from tensorwire._core.text import Dictionary
from tensorwire._core.values import Value, describe, entries

from ...formats.contents import UNNAMED, Contents, Entry
from ...formats.json import JsonEntry
from ...formats.table_columns import for_column, named_columns
from ...kernels.drivers import ABSENT
from ...ops.framework.keys import Keys
from ...ops.framework.stored import Sourced, StoredColumn
from ...ops.framework.untyped import strings_as_numbers
from ...resources.context import ExecContext
from ..format.dictionary import EMPTY_DICTIONARY, encode_for, split_dictionary
from ..format.schema import Field, Schema
from ..wal.patch import Patch, last_of_each, take_rows
from .casting import cast_to_field, check_keys, refuse_text, required_text

# Finding a row's place takes some eight arrays of int64.
_BYTES_TO_PLACE_A_ROW = 64
# A patch is gathered, and then joined with the others.
_COPIES_OF_A_PATCH = 2
_KEYS_CHECKED_AT_ONCE = 1 << 16


class Mutation(NamedTuple):
    rows: int
    patches: dict[Field, Patch]
    inserted: int = 0
    updated: int = 0
    deleted: int = 0

    @property
    def counts(self) -> dict[str, int]:
        return {"inserted": self.inserted, "updated": self.updated, "deleted": self.deleted}


class UntypedColumns(Exception):
    """Columns of empty lists must first be stored with the type of these empty tensors."""

    def __init__(self, models: dict[str, Tensor]) -> None:
        self.models = models


class MutationPlanner:
    """Plans against one version of a table. It opens only the columns that it needs."""

    def __init__(
        self,
        schema: Schema,
        key: Field,
        rows: int,
        open_column: Callable[[str], StoredColumn],
        ctx: ExecContext,
    ) -> None:
        self._fields, self._key, self._rows = schema.fields, key, rows
        self._column, self._ctx = cache(open_column), ctx
        self._models: dict[str, Tensor] = {}

    def upsert(self, contents: Contents) -> Mutation:
        given, key = self._read(contents), self._key
        if not given:
            return Mutation(self._rows, {})
        self._ctx.budget.reserve(_BYTES_TO_PLACE_A_ROW * len(given[key]))
        keys, added_keys = self._encoded(key, given[key])
        numbers = entries(keys)
        chosen = np.sort(last_of_each(numbers))
        positions = self._positions(numbers[chosen])
        is_new = positions == ABSENT
        rows = self._rows + (inserted := int(is_new.sum()))
        if inserted and (lacking := [n for n, field in self._fields.items() if field not in given]):
            row = int(chosen[is_new][0])
            raise invalid_input(
                f"the key {_shown_entry(given[key], row)} in row {row} is new, so it needs every "
                f"column; the body lacks {listed(lacking)}"
            )
        if self._models:
            raise UntypedColumns(self._models)
        positions[is_new] = np.arange(self._rows, rows)
        patches, order = {}, positions.argsort()
        if inserted:
            patches[key] = Patch(rows, positions[is_new], numbers[chosen[is_new]], added_keys)
        for field, value in given.items():
            if field is not key:
                self._ctx.budget.reserve(_COPIES_OF_A_PATCH * value.nbytes, "the change")
                encoded = self._encoded(field, take_rows(value, chosen[order]))
                patches[field] = Patch(rows, positions[order], *encoded)
        return Mutation(rows, patches, inserted, len(chosen) - inserted if len(given) > 1 else 0)

    def delete(self, contents: Contents) -> Mutation:
        """The last rows move into the holes."""
        with about(f"column {label(self._key.name)}"):
            keys = self._as_keys(self._value(self._key, self._keys_among(contents)))
        self._ctx.budget.reserve(_BYTES_TO_PLACE_A_ROW * len(keys))
        found = np.unique(self._positions(keys))
        gone = found[found != ABSENT]
        rows = self._rows - len(gone)
        holes, moved = gone[gone < rows], np.setdiff1d(np.arange(rows, self._rows), gone)
        patches = {}
        for field in self._fields.values() if len(gone) else ():
            codes, _ = split_dictionary(self._column(field.name).value)
            nbytes = self._bytes_of_rows(field, moved)
            self._ctx.budget.reserve(_COPIES_OF_A_PATCH * nbytes, "moving the last rows")
            patches[field] = Patch(rows, holes, take_rows(codes, moved))
        return Mutation(rows, patches, deleted=len(gone))

    def growth(self, mutation: Mutation) -> int:
        """Return how many bytes the mutation adds to the table."""
        total, cut = 0, np.arange(mutation.rows, self._rows)
        for field, patch in mutation.patches.items():
            lost = np.concatenate([patch.positions[patch.positions < self._rows], cut])
            total += entries(patch.values).nbytes - self._bytes_of_rows(field, lost)
            total += patch.dictionary_growth
            if field.is_ragged:
                total += INT64.itemsize * (mutation.rows - self._rows)
        return total

    def _bytes_of_rows(self, field: Field, rows: Tensor) -> int:
        count = len(rows)
        if (
            count
            and field.is_ragged
            and isinstance(value := self._column(field.name).value, Ragged)
        ):
            count = int((value.offsets[rows + 1] - value.offsets[rows]).sum())
        return count * field.element_bytes

    def _read(self, contents: Contents) -> dict[Field, Value]:
        """Return the body's columns with the key first, or nothing if they have no rows."""
        fields, key = self._fields, self._key
        if key.name not in contents.entries:
            raise invalid_input(
                f"the body has no column {label(key.name)}, which is the table's key"
            )
        for name in contents.entries:
            if name not in fields:
                raise invalid_input(
                    f"it has no column {label(name)}{suggestion(name, fields)}; its columns are: "
                    f"{listed(fields)}. Leave that one out with drop={label(name)}, or store the "
                    "table again with it"
                )
        if contents.is_empty_table:
            return {}
        given: dict[Field, Value] = {}
        for field in dict.fromkeys([key, *sorted(map(fields.__getitem__, contents.entries))]):
            with about(f"column {label(field.name)}"):
                value = self._value(field, contents.entries[field.name])
                if not value.ndim:
                    raise invalid_input("it is one value; send a list, with an entry for each row")
                if field is not key and len(value) != (rows := len(given[key])):
                    raise invalid_input(f"it has {len(value)} rows, but the key has {rows}")
                if field is key and value.ndim == 1 and len(value):
                    check_keys(value)
                given[field] = self._cast(field, value) if len(value) else value
        return given if len(given[key]) else {}

    def _value(self, field: Field, entry: Entry) -> Value:
        typed = entry if self._is_untyped(field) else for_column(entry, field.dtype)
        return typed.read(self._ctx.budget)

    def _is_untyped(self, field: Field) -> bool:
        return field.is_untyped and not entries(self._column(field.name).value).size

    def _cast(self, field: Field, value: Value) -> Value:
        is_first = self._is_untyped(field) and value.ndim > 1 and entries(value).size
        if is_first and (value.dtype, value.shape[2:]) != (field.dtype, field.element_shape):
            self._models[field.name] = np.empty((0, *value.shape[2:]), value.dtype)
            return value
        return cast_to_field(self._ctx, value, field)

    def _keys_among(self, contents: Contents) -> Entry:
        given = named_columns(contents, self._ctx)[0]
        if self._key.name in given:
            for name, entry in given.items():
                # A member such as "limit" or "dry_run" would otherwise be ignored.
                if name not in self._fields and _is_json_scalar(entry):
                    raise invalid_input(f"{label(name)} is no column; send only the keys")
            return given[self._key.name]
        # Earlier releases of the SDK give their list a name, and never send JSON.
        is_from_sdk = not contents.strict and KEYS_COLUMN not in self._fields
        match list(given):
            case [name] if name == UNNAMED or (name == KEYS_COLUMN and is_from_sdk):
                if _is_json_scalar(given[name]):
                    raise invalid_input("the body is one value; send a list of keys")
                return given[name]
        raise invalid_input(
            "it is the key, so send its values: as a list, or under that name; "
            f"the body has {listed(given)}"
        )

    def _as_keys(self, value: Value) -> Tensor:
        """Return numbers, or the codes of text."""
        if isinstance(value, Ragged) or value.ndim > 1:
            raise invalid_input(f"the keys must be one list, not {describe(value)}")
        keys = value.reshape(-1)
        if is_text(self._key.dtype):
            check_keys(keys)
            return entries(self._encoded(self._key, required_text(keys))[0])
        check_keys(keys := entries(strings_as_numbers(self._ctx, keys)))
        refuse_text(keys, self._key.dtype)
        return keys if len(keys) else np.empty(0, INT64)

    def _encoded(self, field: Field, value: Value) -> tuple[Value, Dictionary]:
        if not is_text(value.dtype):
            return value, EMPTY_DICTIONARY
        return encode_for(self._ctx, self._column(field.name), value)

    def _positions(self, keys: Tensor) -> Tensor:
        return _key_index(self._ctx, self._column(self._key.name)).find(self._ctx, keys)


def _is_json_scalar(entry: Entry) -> bool:
    return isinstance(entry, JsonEntry) and isinstance(entry.item, int | float | str | None)


def _key_index(ctx: ExecContext, column: StoredColumn) -> Keys:
    """The index finds numbers, or the codes of text."""
    return Keys.of(ctx, Sourced(split_dictionary(column.value)[0], column), allows_fractions=False)


def refuse_repeats(ctx: ExecContext, key: StoredColumn) -> None:
    """The check builds the index that the first mutation will need."""
    index, held = _key_index(ctx, key), ctx.budget.held
    numbers = entries(split_dictionary(key.value)[0])
    for start in range(0, len(numbers), _KEYS_CHECKED_AT_ONCE):
        ctx.deadline.check()
        firsts = index.find(ctx, numbers[start : start + _KEYS_CHECKED_AT_ONCE])
        if (is_repeat := firsts != np.arange(start, start + len(firsts))).any():
            row, first = start + int(is_repeat.argmax()), firsts[is_repeat][0]
            found = _shown_entry(key.value, row)
            raise invalid_input(f"row {row} repeats the key {found} of row {first}")
        ctx.budget.release_to(held)


def _shown_entry(keys: Value, row: int) -> str:
    return shown(np.asarray(entries(keys)[row : row + 1]).item())
