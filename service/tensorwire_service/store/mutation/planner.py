"""Works out the patches that an upsert or a delete makes. Rows stay dense, with no holes."""

from collections.abc import Callable
from functools import cache
from math import prod
from typing import NamedTuple

import numpy as np

from tensorwire._core.arguments import KEYS_COLUMN
from tensorwire._core.dtypes import DTYPES, INT64, Tensor, is_text
from tensorwire._core.errors import (
    about,
    invalid_input,
    label,
    listed,
    shown,
    suggestion,
)
from tensorwire._core.ragged import Ragged
from tensorwire._core.text import Dictionary
from tensorwire._core.values import Value, describe

from ...formats.contents import UNNAMED, Contents, Entry
from ...formats.json import JsonEntry
from ...formats.table_columns import for_column, named_columns
from ...kernels.drivers import ABSENT
from ...ops.framework.keys import Keys
from ...ops.framework.operands import entries
from ...ops.framework.stored import Sourced, StoredColumn
from ...ops.framework.untyped import strings_as_numbers
from ...resources.context import ExecContext
from ..format.dictionary import EMPTY_DICTIONARY, encoded_for, split_dictionary
from ..format.manifest import Manifest
from ..wal.patch import Patch, last_of_each, taken
from .casting import check_keys, conformed, dtype_of, refuse_text, required_text

# Finding a row's place takes some eight arrays of int64.
_BYTES_TO_PLACE_A_ROW = 64
# A patch is gathered, and then joined with the others.
_COPIES_OF_A_PATCH = 2
_KEYS_CHECKED_AT_ONCE = 1 << 16


class Mutation(NamedTuple):
    rows: int
    patches: dict[str, Patch]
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
    """The version that a change starts from. Only the columns that it needs are opened."""

    def __init__(
        self,
        manifest: Manifest,
        key: str,
        rows: int,
        open: Callable[[str], StoredColumn],
        ctx: ExecContext,
    ) -> None:
        self._manifest = manifest
        self._key = key
        self._rows = rows
        self._column = cache(open)
        self._ctx = ctx
        self._first_values: dict[str, Tensor] = {}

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
        rows = self._rows + int(is_new.sum())
        if rows > self._rows and (lacking := [n for n in self._manifest.columns if n not in given]):
            row = int(chosen[is_new][0])
            raise invalid_input(
                f"the key {_shown_entry(given[key], row)} in row {row} is new, so it needs every "
                f"column; the body lacks {listed(lacking)}"
            )
        if self._first_values:
            raise UntypedColumns(self._first_values)
        positions[is_new] = np.arange(self._rows, rows)
        patches = {}
        if rows > self._rows:
            patches[key] = Patch(rows, positions[is_new], numbers[chosen[is_new]], added_keys)
        order = positions.argsort()
        for name, value in given.items():
            if name != key:
                self._ctx.budget.reserve(_COPIES_OF_A_PATCH * value.nbytes, "the change")
                values, words = self._encoded(name, taken(value, chosen[order]))
                patches[name] = Patch(rows, positions[order], values, words)
        inserted = rows - self._rows
        updated = len(chosen) - inserted if len(given) > 1 else 0
        return Mutation(rows, patches, inserted, updated)

    def delete(self, contents: Contents) -> Mutation:
        """The last rows move into the holes."""
        with about(f"column {label(self._key)}"):
            keys = self._as_keys(self._value(self._key, self._keys_among(contents)))
        self._ctx.budget.reserve(_BYTES_TO_PLACE_A_ROW * len(keys))
        found = np.unique(self._positions(keys))
        gone = found[found != ABSENT]
        rows = self._rows - len(gone)
        holes, moved = gone[gone < rows], np.setdiff1d(np.arange(rows, self._rows), gone)
        patches = {}
        for name in self._manifest.columns if len(gone) else ():
            codes, _ = split_dictionary(self._column(name).value)
            nbytes = self._bytes_of_rows(name, moved)
            self._ctx.budget.reserve(_COPIES_OF_A_PATCH * nbytes, "moving the last rows")
            patches[name] = Patch(rows, holes, taken(codes, moved))
        return Mutation(rows, patches, deleted=len(gone))

    def growth(self, change: Mutation) -> int:
        """In the table's bytes."""
        total = 0
        for name, patch in change.patches.items():
            cut = np.arange(change.rows, self._rows)
            lost = np.concatenate([patch.positions[patch.positions < self._rows], cut])
            total += entries(patch.values).nbytes - self._bytes_of_rows(name, lost)
            total += patch.added_bytes
            if isinstance(patch.values, Ragged):
                total += INT64.itemsize * (change.rows - self._rows)
        return total

    def _bytes_of_rows(self, name: str, rows: Tensor) -> int:
        stored, count = self._manifest.columns[name], len(rows)
        if count and stored.offsets and isinstance(value := self._column(name).value, Ragged):
            count = int((value.offsets[rows + 1] - value.offsets[rows]).sum())
        return count * prod(stored.values.shape[1:]) * DTYPES[stored.values.dtype].itemsize

    def _read(self, contents: Contents) -> dict[str, Value]:
        """The key comes first. Nothing, if there are no rows."""
        columns, key = self._manifest.columns, self._key
        if key not in contents.entries:
            raise invalid_input(f"the body has no column {label(key)}, which is the table's key")
        for name in contents.entries:
            if name not in columns:
                raise invalid_input(
                    f"it has no column {label(name)}{suggestion(name, columns)}; its columns are: "
                    f"{listed(columns)}. Leave that one out with drop={label(name)}, or store the "
                    "table again with it"
                )
        if contents.is_empty_table:
            return {}
        given: dict[str, Value] = {}
        for name in dict.fromkeys([key, *(each for each in columns if each in contents.entries)]):
            with about(f"column {label(name)}"):
                value = self._value(name, contents.entries[name])
                if not value.ndim:
                    raise invalid_input("it is one value; send a list, with an entry for each row")
                if name != key and len(value) != len(given[key]):
                    raise invalid_input(
                        f"it has {len(value)} rows, but the key has {len(given[key])}"
                    )
                if name == key and value.ndim == 1 and len(value):
                    check_keys(value)
                given[name] = self._conformed(name, value) if len(value) else value
        return given if len(given[key]) else {}

    def _value(self, name: str, entry: Entry) -> Value:
        if not self._is_untyped(name):
            entry = for_column(entry, dtype_of(self._manifest.columns[name]))
        return entry.read(self._ctx.budget)

    def _is_untyped(self, name: str) -> bool:
        keyed = self._manifest.keyed
        return bool(keyed and name in keyed.untyped) and not entries(self._column(name).value).size

    def _conformed(self, name: str, value: Value) -> Value:
        stored = self._manifest.columns[name]
        if self._is_untyped(name) and value.ndim > 1 and entries(value).size:
            model = np.empty((0, *value.shape[2:]), value.dtype)
            if (model.dtype, model.shape) != (dtype_of(stored), (0, *stored.values.shape[1:])):
                self._first_values[name] = model
                return value
        return conformed(self._ctx, value, stored)

    def _keys_among(self, contents: Contents) -> Entry:
        given, columns = named_columns(contents, self._ctx)[0], self._manifest.columns
        if self._key in given:
            for name, entry in given.items():
                # A field such as "limit" or "dry_run" would be ignored.
                if name not in columns and _is_bare(entry):
                    raise invalid_input(f"{label(name)} is no column; send only the keys")
            return given[self._key]
        # Earlier releases of the SDK give their list a name, and never send JSON.
        is_from_sdk = not contents.strict and KEYS_COLUMN not in columns
        match list(given):
            case [name] if name == UNNAMED or (name == KEYS_COLUMN and is_from_sdk):
                if _is_bare(given[name]):
                    raise invalid_input("the body is one value; send a list of keys")
                return given[name]
        raise invalid_input(
            "it is the key, so send its values: as a list, or under that name; "
            f"the body has {listed(given)}"
        )

    def _as_keys(self, value: Value) -> Tensor:
        """Numbers, or the codes of text."""
        if isinstance(value, Ragged) or value.ndim > 1:
            raise invalid_input(f"the keys must be one list, not {describe(value)}")
        stored, keys = self._manifest.columns[self._key], value.reshape(-1)
        keys = keys if stored.words else entries(strings_as_numbers(self._ctx, keys))
        check_keys(keys)
        if stored.words:
            return entries(self._encoded(self._key, required_text(keys))[0])
        keys = entries(strings_as_numbers(self._ctx, keys))
        refuse_text(keys, DTYPES[stored.values.dtype])
        return keys if len(keys) else np.empty(0, INT64)

    def _encoded(self, name: str, value: Value) -> tuple[Value, Dictionary]:
        """Text as codes, with the words that its column lacks."""
        if not is_text(value.dtype):
            return value, EMPTY_DICTIONARY
        return encoded_for(self._ctx, self._column(name), value)

    def _positions(self, keys: Tensor) -> Tensor:
        return _key_index(self._ctx, self._column(self._key)).find(self._ctx, keys)


def _is_bare(entry: Entry) -> bool:
    """Whether it is one number, string, boolean or null of JSON."""
    return isinstance(entry, JsonEntry) and isinstance(entry.item, int | float | str | None)


def _key_index(ctx: ExecContext, column: StoredColumn) -> Keys:
    """It finds numbers, or the codes of text."""
    return Keys.of(ctx, Sourced(split_dictionary(column.value)[0], column), allows_fractions=False)


def refuse_repeats(ctx: ExecContext, key: StoredColumn) -> None:
    """It builds the index that the first change will need."""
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
