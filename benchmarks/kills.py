"""Kills a process again and again as it changes and compacts a table that a server reads."""

import itertools
import multiprocessing
import random
import tempfile
import time
from collections import Counter
from pathlib import Path

import numpy as np

import processes
from processes import KEY
from tensorwire import Client, column
from tensorwire_service import Embedded

IDS, WIDTH = 2000, 32
_WARMING_WRITES, _LONGEST_LIFE = 100, 0.5


def ids_of(step: int) -> list[str]:
    rng = random.Random(step)
    return [f"id-{rng.randrange(IDS)}" for _ in range(rng.randrange(1, 60))]


def is_delete(step: int) -> bool:
    return step % 4 == 3


def rows(ids: list[str], step: int) -> dict[str, object]:
    return {
        "id": ids,
        "label": [f"step {step}"] * len(ids),
        "vector": np.full((len(ids), WIDTH), step, np.float32),
    }


def after(step: int, held: dict[str, int]) -> dict[str, int]:
    """For each id, the step that last wrote its row."""
    changed = dict.fromkeys(ids_of(step), step)
    return (
        {i: s for i, s in held.items() if i not in changed} if is_delete(step) else held | changed
    )


def write(tw: Embedded, step: int) -> None:
    if is_delete(step):
        tw.tables.delete_rows("t", ids_of(step))
    else:
        tw.tables.upsert("t", rows(ids_of(step), step))


def keep_writing(folder: str, first: int, acknowledged) -> None:
    tw = Embedded(folder, threads=1)
    for step in itertools.count(first):
        write(tw, step)
        acknowledged.value = step


def served(tw: Client) -> dict[str, int]:
    table = tw.tables.download("t")
    ids, steps = table["id"].tolist(), table["vector"][:, 0].astype(int).tolist()
    is_whole = (
        (table["vector"] == table["vector"][:, :1]).all()
        and table["label"].tolist() == [f"step {step}" for step in steps]
        and tw.lookup(column("t", "id"), ids).tolist() == list(range(len(ids)))
    )
    if not is_whole:
        raise SystemExit("FAILED: the columns or the index disagree")
    return dict(zip(ids, steps, strict=True))


def main(kills: int) -> None:
    fork, rng, moments = multiprocessing.get_context("fork"), random.Random(0), Counter()
    with (
        tempfile.TemporaryDirectory() as folder,
        processes.tensorwire("--data-dir", folder) as server,
        Client(server.url, KEY) as tw,
    ):
        with Embedded(folder, threads=1) as first:  # The children inherit its kernels.
            first.tables.put("t", rows(ids_of(0), 0), key="id")
            held = after(0, {})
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
            moments["in a compaction"] += any(Path(folder).glob("staging/*"))
            if (found := served(tw)) != held:
                moments["between a write and its reply"] += 1
                held = after(step := step + 1, held)
            if found != held:
                raise SystemExit(f"FAILED: the table is not as write {step} left it")
    print(f"{kills} kills in {step:,} writes lost nothing.", dict(moments))
