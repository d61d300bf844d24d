"""Kills a process again and again as it changes and compacts a table that a server reads."""

import itertools
import multiprocessing
import random
import tempfile
import time
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import numpy as np

import processes
from processes import KEY
from tensorwire import Client, column
from tensorwire_service import Embedded

IDS, WIDTH = 2000, 32
KINDS = ("upsert", "add", "upsert", "update", "delete", "upsert", "delete where", "drop")
# A write by filter meets the rows of the upsert that came so many steps before it.
_AGE_UPDATED, _AGE_DELETED = 9, 17
_WARMING_WRITES, _LONGEST_LIFE = 100, 0.5


def ids_of(step: int) -> list[str]:
    rng = random.Random(step)
    return [f"id-{rng.randrange(IDS)}" for _ in range(rng.randrange(1, 60))]


def rows(ids: list[str], step: int) -> dict[str, object]:
    return {
        "id": ids,
        "label": [label_of(step)] * len(ids),
        "vector": np.full((len(ids), WIDTH), step, np.float32),
        "at": np.full(len(ids), step, "datetime64[s]"),
    }


def label_of(step: int) -> str | None:
    return f"step {step}" if step % 7 else None


class Table(NamedTuple):
    # This has, for each id, the step that last wrote its row.
    steps: dict[str, int]
    # This has the values of the column that comes and goes, without its nulls.
    extra: dict[str, int] | None = None


def after(step: int, table: Table) -> Table:
    steps, extra = table
    match KINDS[step % len(KINDS)]:
        case "upsert":
            steps = steps | dict.fromkeys(ids_of(step), step)
        case "delete":
            gone = set(ids_of(step))
            steps = {id: each for id, each in steps.items() if id not in gone}
        case "delete where":
            steps = {id: each for id, each in steps.items() if each != step - _AGE_DELETED}
        case "update":
            steps = {
                id: step if each == step - _AGE_UPDATED else each for id, each in steps.items()
            }
        case "add":
            extra = dict.fromkeys(ids_of(step - 1), step)
        case "drop":
            extra = None
    return Table(steps, extra and {id: each for id, each in extra.items() if id in steps})


def write(tw: Embedded, step: int) -> None:
    def of_age(steps: int) -> object:
        return column("t", "at") == np.datetime64(step - steps, "s")

    match KINDS[step % len(KINDS)]:
        case "upsert":
            tw.tables.upsert("t", rows(ids_of(step), step))
        case "delete":
            tw.tables.delete_rows("t", ids_of(step))
        case "delete where":
            tw.tables.delete_rows("t", where=of_age(_AGE_DELETED))
        case "update":
            values = {name: each[0] for name, each in rows([""], step).items() if name != "id"}
            tw.tables.update("t", values, where=of_age(_AGE_UPDATED))
        case "add":
            ids = sorted(set(ids_of(step - 1)))
            tw.tables.add_columns("t", {"id": ids, "extra": [step] * len(ids)})
        case "drop":
            tw.tables.drop_columns("t", ["extra"])


def keep_writing(folder: str, first: int, acknowledged) -> None:
    tw = Embedded(folder, threads=1)
    for step in itertools.count(first):
        write(tw, step)
        acknowledged.value = step


def served(tw: Client) -> Table:
    table = tw.tables.download("t")
    ids, steps = table["id"].tolist(), table["vector"][:, 0].astype(int).tolist()
    is_whole = (
        (table["vector"] == table["vector"][:, :1]).all()
        and table["label"].tolist() == [label_of(step) for step in steps]
        and table["at"].astype(int).tolist() == steps
        and tw.lookup(column("t", "id"), ids).tolist() == list(range(len(ids)))
    )
    if not is_whole:
        raise SystemExit("FAILED: the columns or the index disagree")
    extra = None
    if "extra" in table:
        pairs = zip(ids, table["extra"].tolist(), strict=True)
        extra = {id: each for id, each in pairs if each is not None}
    return Table(dict(zip(ids, steps, strict=True)), extra)


def main(kills: int) -> None:
    fork, rng, moments = multiprocessing.get_context("fork"), random.Random(0), Counter()
    with (
        tempfile.TemporaryDirectory() as folder,
        processes.tensorwire("--data-dir", folder) as server,
        Client(server.url, KEY) as tw,
    ):
        with Embedded(folder, threads=1) as first:  # The children inherit its kernels.
            first.tables.put("t", rows(ids_of(0), 0), key="id")
            held = after(0, Table({}))
            for step in range(1, _WARMING_WRITES):
                write(first, step)
                held = after(step, held)
        acknowledged = fork.RawValue("q", step)
        for _ in range(kills):
            writer = fork.Process(target=keep_writing, args=[folder, step + 1, acknowledged])
            writer.start()
            time.sleep(rng.uniform(0, _LONGEST_LIFE))
            if not writer.is_alive():
                raise SystemExit("FAILED: a write failed")
            writer.kill()
            writer.join()
            while step < acknowledged.value:
                held = after(step := step + 1, held)
            moments["with files in staging"] += any(Path(folder).glob("staging/*"))
            if (found := served(tw)) != held:
                moments["between a write and its reply"] += 1
                held = after(step := step + 1, held)
            if found != held:
                raise SystemExit(f"FAILED: the table is not as write {step} left it")
    print(f"{kills} kills in {step:,} writes lost nothing.", dict(moments))
