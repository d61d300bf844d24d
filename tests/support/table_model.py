"""Random writes of every kind, each made to the table `t` and to a dict that models it."""

import math
import random
from collections.abc import Callable
from datetime import UTC, date, datetime, timedelta
from typing import NamedTuple

import pyarrow as pa

IDS = 150
START = datetime(2025, 3, 1)


class Kind(NamedTuple):
    type: pa.DataType
    value: Callable
    # Each is an expression's text, and the same as a function of an entry that is not null.
    test: tuple | None = None
    step: tuple | None = None
    # A test is null for a null, except among floats and lists.
    on_null: bool | None = None


def _times(type, start):
    middle = start + timedelta(days=4)
    return Kind(
        type,
        lambda rng: start + timedelta(days=rng.randrange(9)),
        (f"{{}} < '{middle.isoformat()}'", lambda x: x < middle),
        ("{} + 'P1D'", lambda x: x + timedelta(days=1)),
    )


def _number(rng):
    return rng.randrange(-3, 9)


def _word(rng):
    return rng.choice(["red", "", "7", "é" * rng.randrange(30)])


def _lists(entry, lengths=range(4)):
    return lambda rng: [
        entry(rng) if rng.randrange(12) else None for _ in range(rng.choice(lengths))
    ]


def _has_red(tags):
    return "red" in tags or (None if None in tags else False)


# A column has the name of its kind.
KINDS = {
    "count": Kind(pa.int32(), _number, ("{} > 3", lambda x: x > 3), ("{} + 1", lambda x: x + 1)),
    "flag": Kind(
        pa.bool_(), lambda rng: rng.random() < 0.3, ("{}", bool), ("not {}", lambda x: not x)
    ),
    "word": Kind(pa.string(), _word, ("{} == 'red'", lambda x: x == "red")),
    "meta.lang": Kind(pa.string(), _word, ("{} in ['', '7']", lambda x: x in ("", "7"))),
    "price": Kind(
        pa.float32(),
        lambda rng: _number(rng) / 2,
        ("{} > 2", lambda x: x > 2),
        ("{} - 0.5", lambda x: x - 0.5),
        on_null=False,
    ),
    "day": _times(pa.date32(), date(2025, 3, 1))._replace(step=None),
    "naive": _times(pa.timestamp("us"), START),
    "zoned": _times(pa.timestamp("ms", "Asia/Tokyo"), START.replace(tzinfo=UTC)),
    "span": Kind(
        pa.duration("s"),
        lambda rng: timedelta(hours=_number(rng)),
        ("{} > 'PT3H'", lambda x: x > timedelta(hours=3)),
        ("{} - 'PT1H'", lambda x: x - timedelta(hours=1)),
    ),
    "vector": Kind(pa.list_(pa.float32(), 6), lambda rng: [_number(rng) / 2 for _ in range(6)]),
    "pair": Kind(pa.list_(pa.int16(), 2), _lists(_number, [2])),
    "tags": Kind(pa.list_(pa.string()), _lists(_word), ("'red' in {}", _has_red), on_null=False),
    "tokens": Kind(pa.list_(pa.int64()), _lists(_number)),
}


class Write(NamedTuple):
    title: str
    to_table: Callable
    # This gives the rows inserted, updated and deleted.
    to_model: Callable


def exported(tw, folder):
    """By key, in the table's order. Only an export tells a null list from an empty one."""
    tw.tables.export("t", path := folder / "t.arrows")
    table = pa.ipc.open_stream(path.read_bytes()).read_all().flatten()
    rows = {row.pop("id"): row for row in table.to_pylist()}
    assert len(rows) == len(table)
    return {id: {name: _null_for_nan(x) for name, x in row.items()} for id, row in rows.items()}


def _null_for_nan(entry):
    return None if isinstance(entry, float) and math.isnan(entry) else entry


def counts_of(info):
    return info.inserted, info.updated, info.deleted


class Model:
    def __init__(self, rows=None, required=()):
        self.rows = rows or {}
        # New rows may omit the columns that are not required.
        self.required = list(required)
        self.columns = list(required)

    def upsert(self, records):
        new = {record["id"] for record in records} - self.rows.keys()
        for record in records:
            row = self.rows.setdefault(record["id"], dict.fromkeys(self.columns))
            row.update((name, x) for name, x in record.items() if name != "id")
        return len(new), len({record["id"] for record in records} - new), 0

    def delete(self, is_chosen):
        before = len(self.rows)
        self.rows = {id: row for id, row in self.rows.items() if not is_chosen(id, row)}
        return 0, 0, before - len(self.rows)

    def update(self, values, is_chosen):
        chosen = [row for id, row in self.rows.items() if is_chosen(id, row)]
        for row in chosen:
            row.update({name: value(row) for name, value in values.items()})
        return 0, len(chosen), 0

    def add(self, names, records):
        assert not set(names) & set(self.columns)
        assert all(record["id"] in self.rows for record in records)
        self.columns += names
        for row in self.rows.values():
            row.update(dict.fromkeys(names))
        return self.upsert(records)

    def drop(self, name):
        self.columns.remove(name)
        self.required = [each for each in self.required if each != name]
        for row in self.rows.values():
            del row[name]
        return 0, 0, 0


class Writer:
    """Draws writes that suit the model as it is. Its first writes have no nulls."""

    def __init__(self, seed, model):
        self.random, self.model, self.null_share = random.Random(seed), model, 0

    def put(self, tw, names, count, key="id"):
        records = self._records(range(count), names)
        self.model.__init__(required=names)
        self.model.upsert(records)
        return tw.tables.put("t", self._arrow(records, names), key=key)

    def draw(self):
        self.null_share = self.random.choice([0, 0, 0.2, 0.2, 1])
        kinds = [self.upsert] * 4 + [self.update] * 3 + [self.add] * 2
        kinds += [self.delete, self.delete_where, self.drop]
        while not (write := self.random.choice(kinds)()):
            pass
        return write

    def _value(self, name):
        return None if self.random.random() < self.null_share else KINDS[name].value(self.random)

    def _some(self, things, most):
        return self.random.sample([*things], min(self.random.randint(1, most), len(things)))

    def _records(self, ids, names):
        return [{"id": id, **{name: self._value(name) for name in names}} for id in ids]

    def _arrow(self, records, names):
        types = {"id": pa.int64(), **{name: KINDS[name].type for name in names}}
        for name in names:  # A new column then has no dtype until it gets a value.
            may_be_untyped = not types[name].num_fields and name != "flag"  # It is a filter.
            if may_be_untyped and all(record[name] is None for record in records):
                types[name] = self.random.choice([types[name], pa.null()])
        return pa.Table.from_pylist(records, pa.schema(types))

    def upsert(self):
        rng, model = self.random, self.model
        count, names = rng.choice([1, 5, 60]), self._some(model.columns, 3)
        if model.rows and rng.randrange(2):
            records = self._records(rng.choices([*model.rows], k=count), names)
        else:
            names = [*dict.fromkeys(model.required + names)]
            records = self._records(rng.choices(range(IDS), k=count), names)
        data = self._arrow(records, names)
        if rng.randrange(2):  # A record may lack fields.
            for record in records:
                if record["id"] in model.rows and len(names) > 1:
                    del record[rng.choice(names)]
            data = records
        return Write(
            f"upsert {data}", lambda tw: tw.tables.upsert("t", data), lambda m: m.upsert(records)
        )

    def where(self):
        """Give a filter's text, and a function of a key and its row that may give None."""
        rng = self.random
        if rng.randrange(3) == 0:
            (text, test), (other_text, other) = self.where(), self.where()
            word, decides = rng.choice([("and", False), ("or", True)])

            def both(*row):
                found = test(*row), other(*row)
                return decides if decides in found else None if None in found else not decides

            return f"({text}) {word} ({other_text})", both
        name = rng.choice([*self.model.columns, "id"])
        if name == "id":
            return "id % 3 == 1", lambda id, _: id % 3 == 1
        kind, is_negated = KINDS[name], rng.random() < 0.3
        if not kind.test or rng.randrange(4) == 0:
            return f"{name} is None", lambda _, row: row[name] is None

        def one(_, row):
            found = kind.on_null if row[name] is None else kind.test[1](row[name])
            return None if found is None else found != is_negated

        return "not " * is_negated + f"({kind.test[0].format(name)})", one

    def delete(self):
        ids = self._some(range(IDS), 40)
        return Write(
            f"delete {ids}",
            lambda tw: tw.tables.delete_rows("t", ids),
            lambda model: model.delete(lambda id, _: id in ids),
        )

    def delete_where(self):
        text, test = self.where()
        return Write(
            f"delete where {text}",
            lambda tw: tw.tables.delete_rows("t", where=text),
            lambda model: model.delete(test),
        )

    def update(self):
        (text, test), given, values = self.where(), {}, {}
        for name in self._some(self.model.columns, 3):
            given[name], values[name] = self._setting(name)
        chosen = {"where": text}
        if self.random.randrange(6) == 0:
            chosen, test = {"all_rows": True}, lambda *_: True
        return Write(
            f"update {given} {chosen}",
            lambda tw: tw.tables.update("t", given, **chosen),
            lambda model: model.update(values, test),
        )

    def _setting(self, name):
        way, step, constant = self.random.randrange(3), KINDS[name].step, self._value(name)
        if way == 0:
            return {"expr": name}, lambda row: row[name]
        if way == 1 and step:
            text, function = step
            return {"expr": text.format(name)}, lambda row: _unless_null(function, row[name])
        return constant, lambda _: constant

    def add(self):
        if not (names := self._some([n for n in KINDS if n not in self.model.columns], 2)):
            return None
        ids = self._some(self.model.rows, 99) if self.random.randrange(3) else [*self.model.rows]
        data = self._arrow(records := self._records(ids, names), names)
        return Write(
            f"add {data}",
            lambda tw: tw.tables.add_columns("t", data),
            lambda model: model.add(names, records),
        )

    def drop(self):
        if len(self.model.columns) < 3:
            return None
        name = self.random.choice(self.model.columns)
        return Write(
            f"drop {name}", lambda tw: tw.tables.drop_columns("t", [name]), lambda m: m.drop(name)
        )


def _unless_null(function, entry):
    return None if entry is None else function(entry)
