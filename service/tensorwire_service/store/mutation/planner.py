"""Works out what each kind of write does to a table. Rows stay dense, with no holes."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from tensorwire._core.dtypes import DType, Tensor, is_text
from tensorwire._core.errors import about, invalid_input, label, listed, suggestion
from tensorwire._core.nulls import Datum
from tensorwire._core.rows import all_null
from tensorwire._core.upload.choosing import Choices
from tensorwire._core.values import Value, datum_of, entries, rows_of

from ...formats.contents import Contents, Entry
from ...formats.table_columns import as_rows, check_known, chosen, for_column
from ...kernels.drivers import ABSENT
from ..format.dictionary import NO_STRINGS, encode_for, split_dictionary
from ..format.rows import Parts, bytes_to_take, null_runs, runs_within, take_rows
from ..format.schema import Field, Schema, columns_named
from ..wal.patch import last_of_each
from .change import Change
from .draft import Draft, first_row
from .given import check_length, given_rows
from .inference import new_column
from .keys import key_index, keys_among, shown_key, sought_keys
from .placing import Placing
from .upload import refusal_of, usable

# Finding a row's place takes some eight arrays of int64.
_BYTES_TO_PLACE_A_ROW = 64


class Counts(NamedTuple):
    inserted: int = 0
    updated: int = 0
    deleted: int = 0


class MutationPlanner:
    """Each method fills the draft with one write. It opens only the columns that it needs."""

    def __init__(self, draft: Draft) -> None:
        self.view, self._draft, self._ctx = draft.view, draft, draft.ctx

    @property
    def _key(self) -> str:
        if self.view.key is None:
            raise invalid_input(
                "it has no key by which to find rows; store it with one first, or choose its rows "
                "with where"
            )
        return self.view.key.name

    def upsert(self, contents: Contents, dtypes: Mapping[str, DType] | None = None) -> Counts:
        """`dtypes` is for columns that have none yet."""
        draft, fields, dtypes = self._draft, self.view.fields, dtypes or {}
        contents = as_rows(contents, self._key, fields)
        given = self._beside_the_key(contents)
        for name in given:
            self._check_known(
                name, f". Leave that one out with drop={label(name)}, or add it first"
            )
        check_known(dtypes, "dtypes", contents.entries, contents.skipped)
        if contents.is_empty_table:
            return Counts()
        keys = given_rows(draft, self._key, contents.entries[self._key], dtypes).value
        self._ctx.budget.reserve(_BYTES_TO_PLACE_A_ROW * len(keys))
        key, numbers, strings = draft.schema.fields[self._key], entries(keys), NO_STRINGS
        if is_text(key.dtype):
            codes, strings = encode_for(self._ctx, draft.stored(key), keys)
            numbers = entries(codes)
        last = last_of_each(numbers)
        placing = Placing(
            self._ctx, keys, numbers, last, self._positions(numbers[last]), draft.rows
        )
        placing.refuse_lacking([each for each in fields.values() if each.name != key.name], given)
        draft.rows += len(placing.new)
        if len(placing.new):
            draft.changes.append(Change(key, placing.new, placing.new_picks, numbers, strings))
        for name in fields:
            if name in given:
                rows = given_rows(draft, name, given[name], dtypes, len(keys))
                draft.set_rows(draft.schema.fields[name], rows, *placing.picked(given[name]))
            elif name != key.name and len(placing.new):
                null = given_rows(draft, name, Entry.of(datum_of(all_null(1))), {})
                draft.set_rows(fields[name], null, placing.new, first_row(len(placing.new)))
        return Counts(len(placing.new), len(last) - len(placing.new) if given else 0)

    def delete(self, contents: Contents) -> Counts:
        key, ctx = self.view.fields[self._key], self._ctx
        with about(f"column {label(key.name)}"):
            entry = keys_among(ctx, contents, key.name, self.view.fields)
            given = (entry if key.is_untyped else for_column(entry, key.dtype)).read(ctx.budget)
            keys = sought_keys(ctx, given, self._draft.stored(key))
        ctx.budget.reserve(_BYTES_TO_PLACE_A_ROW * len(keys))
        found = np.unique(self._positions(keys))
        return self.delete_at(found[found != ABSENT])

    def delete_at(self, positions: Tensor) -> Counts:
        """The positions rise."""
        self._draft.remove_rows(positions)
        return Counts(deleted=len(positions))

    def update(self, positions: Tensor, values: Mapping[str, Entry | Datum | None]) -> Counts:
        """The positions rise. A value has a row for each of them, or one row for all."""
        draft, count = self._draft, len(positions)
        for name, value in values.items():
            self._check_known(name, ". Add it first")
            if self.view.fields[name] is self.view.key:
                raise invalid_input(
                    f"{label(name)} is the key, which cannot be set; upsert the rows under their "
                    "new keys, and delete the old ones"
                )
            if not count and self.view.fields[name].is_untyped:
                continue
            rows = given_rows(draft, name, _as_entry(value), {})
            if len(rows.value) not in (1, count):
                raise invalid_input(f"{label(name)} has {len(rows.value)} rows, but {count} match")
            self._ctx.budget.reserve(positions.nbytes * (len(rows.value) > 1))
            picks = np.arange(count) if len(rows.value) > 1 else first_row(count)
            draft.set_rows(draft.schema.fields[name], rows, positions, picks)
        return Counts(updated=count)

    def add_columns(self, contents: Contents, choices: Choices) -> Counts:
        draft, ctx = self._draft, self._ctx
        key = self._key if self.view.key else None
        contents = as_rows(chosen(contents, choices, ctx), key, ())
        if not (given := self._beside_the_key(contents) if key else contents.entries):
            raise invalid_input("the body has no column to add, besides any key")
        if taken := [name for name in given if name in self.view.fields]:
            advice = (
                f"change a column with upsert, or leave it out with drop={label(taken[0])}"
                if key
                else "it has no key to join on, so send only new columns, in the order of its rows"
            )
            raise invalid_input(f"it has {listed(taken)} already; {advice}")
        ragged = contents.notes.ragged if choices.ragged is None else choices.ragged
        for parameter, names in ("dtypes", choices.dtypes), ("ragged", ragged):
            check_known(names, parameter, contents.entries, contents.skipped)
        ctx.limits.check_outputs(len(self.view.fields) + len(given))
        choices = Choices(dtypes=choices.dtypes, key=key, ragged=ragged)
        given = usable(given, choices)
        picks, count, columns, untyped = None, self.view.common_rows, {}, list[str]()
        if key:
            keys = given_rows(draft, key, contents.entries[key], choices.dtypes).value
            picks, count = self._rows_named(keys), len(keys)
        for name, entry in given.items():
            held = ctx.budget.held
            with refusal_of(name, choices):
                if picks is None:
                    files, is_untyped = new_column(name, entry, choices, ctx, draft.write)
                    check_length(files.rows, count, "key" if key else "table")
                else:
                    rows, is_untyped = new_column(name, entry, choices, ctx, draft.hold)
                    check_length(len(rows.value), count)
                    files = draft.write(_in_order(draft, rows, picks))
            columns[name], untyped = files, untyped + [name] * is_untyped
            ctx.budget.release_to(held)
        draft.set_columns(columns, ragged=ragged, untyped=untyped, optional=columns)
        return Counts(updated=count or 0)

    def drop_columns(self, names: Sequence[str]) -> Counts:
        self._draft.set_columns(_without_columns(self._draft.schema, names))
        return Counts()

    def _beside_the_key(self, contents: Contents) -> dict[str, Entry]:
        if self._key not in contents.entries:
            raise invalid_input(
                f"the body has no column {label(self._key)}, which is the table's key"
            )
        return {name: entry for name, entry in contents.entries.items() if name != self._key}

    def _check_known(self, name: str, advice: str) -> None:
        if name not in self.view.fields:
            raise invalid_input(
                f"{_no_such_column(name, self.view.fields)}{advice} with add_columns"
            )

    def _positions(self, keys: Tensor) -> Tensor:
        if not (self.view.rows and len(keys)):
            return np.full(len(keys), ABSENT)
        stored = self._draft.stored(self._draft.schema.fields[self._key])
        return key_index(self._ctx, stored).find(self._ctx, keys)

    def _rows_named(self, keys: Value) -> Tensor | None:
        """Return the row that names each of the table's, or ABSENT. None if each names itself."""
        ctx, count = self._ctx, self.view.rows
        stored, numbers = self._draft.stored(self._draft.schema.fields[self._key]), entries(keys)
        ctx.budget.reserve(_BYTES_TO_PLACE_A_ROW // 2 * len(keys) + 8 * count, "placing the rows")
        if is_text(keys.dtype):
            numbers = entries(encode_for(ctx, stored, keys)[0])
        if np.array_equal(numbers, entries(split_dictionary(stored.value)[0])):
            return None
        positions, picks = self._positions(numbers), np.full(count, ABSENT)
        if (is_unknown := positions == ABSENT).any():
            row = int(is_unknown.argmax())
            raise invalid_input(
                f"the key {shown_key(keys, row)} in row {row} is not in the table; "
                "add the columns for the rows that it has, and then upsert the others"
            )
        picks[positions] = np.arange(len(keys))
        if np.count_nonzero(picks != ABSENT) < len(keys):
            np.minimum.at(picks, positions, np.arange(len(keys)))
            row = int((picks[positions] != np.arange(len(keys))).argmax())
            first = picks[positions[row]]
            raise invalid_input(f"row {row} repeats the key {shown_key(keys, row)} of row {first}")
        return picks


def _without_columns(schema: Schema, names: Sequence[str]) -> dict[str, None]:
    """Check the columns to drop."""
    dropped: dict[str, None] = {}
    for name in names:
        members = columns_named(name, schema.fields)
        if members[0] not in schema.fields:
            raise invalid_input(_no_such_column(name, schema.fields))
        dropped |= dict.fromkeys(members)
    if not dropped:
        raise invalid_input("name at least one column to drop")
    if schema.key and schema.key.name in dropped:
        raise invalid_input(f"{label(schema.key.name)} is the key, which cannot be dropped")
    if len(dropped) == len(schema.fields):
        raise invalid_input("it would have no column left; delete the table instead")
    return dropped


def _no_such_column(name: str, fields: Mapping[str, Field]) -> str:
    known = f"{suggestion(name, fields)}; its columns are: {listed(fields)}"
    return f"it has no column {label(name)}{known}"


def _as_entry(value: Entry | Datum | None) -> Entry:
    if isinstance(value, Entry):
        return value
    rows = all_null(1) if value is None else rows_of(value)
    return Entry.of(datum_of(rows if rows.values.ndim else rows.as_one_row()))


def _in_order(draft: Draft, given: Parts, picks: Tensor) -> Iterator[Datum]:
    """Yield the rows at `picks`, with a null for ABSENT."""
    if not len(given.value):
        yield from null_runs(draft.ctx, len(picks), rows_of(given.value))
        return

    def sizes(run: slice) -> Tensor:
        return bytes_to_take(given.value, picks[run].clip(0))

    for run in runs_within(len(picks), sizes, draft.piece_bytes):
        is_null = picks[run] == ABSENT
        if given.null_rows is not None:
            is_null |= entries(given.null_rows)[picks[run]]
        taken = given._replace(null_rows=None).map(partial(take_rows, rows=picks[run][~is_null]))
        yield datum_of(rows_of(taken.datum).with_null_rows(is_null if is_null.any() else None))
