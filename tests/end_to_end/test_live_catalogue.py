"""The catalogue example, served while another process changes its rows 20 times a second."""

import pickle
import subprocess
import sys
import time

import numpy as np
import pytest

from live_catalogue import catalogue, recommend
from tensorwire import Ragged

COUNT, WRITES = 9000, 24
HISTORY, AGES = ["b-3", "unknown", "b-17"], [0.0, 1.0, 3.0]


def best_in(frame):
    known = [(id, age) for id, age in zip(HISTORY, AGES, strict=True) if id in frame.index]
    user = sum(frame.embedding[id] * np.exp(-age / 7) for id, age in known)
    rows = frame[(frame.category == "books") & (frame.price <= 50) & ~frame.index.isin(HISTORY)]
    vectors = np.stack(rows.embedding).astype(np.float64)
    cosines = vectors @ user / np.linalg.norm(vectors, axis=1) / np.linalg.norm(user)
    scores = (cosines + 0.1 * rows.popularity).nlargest(10)
    return scores[scores > 0.2]


def writes(frame):
    """Each is a method, its data, and the frame after it. Each changes the answer."""
    frame = frame.set_index("id")
    for step in range(WRITES):
        top, frame = best_in(frame).index[0], frame.copy()
        if step % 4 == 0:
            frame.loc[top, "price"] = 75.0
            yield "upsert", {"id": [top], "price": [75.0]}, frame
        elif step % 4 == 1:
            frame = frame.drop(top)
            yield "delete_rows", [top], frame
        elif step % 4 == 2:
            frame.loc[top, "category"] = f"shelf {step}"
            yield "upsert", {"id": [top], "category": [f"shelf {step}"]}, frame
        else:
            frame.loc[f"new-{step}"] = frame.loc[top]
            frame.loc[f"new-{step}", "popularity"] += 0.5
            yield "upsert", frame.tail(1), frame


WRITER = """
import pickle, sys, time
from tensorwire_service import Embedded

with Embedded(sys.argv[1], threads=1) as tw, open(sys.argv[2], "rb") as file:
    for method, data in pickle.load(file):
        getattr(tw.tables, method)("items", data)
        time.sleep(1 / 20)
"""


def test_every_answer_is_that_of_one_version_and_none_goes_back(server, remote, tmp_path):
    remote.tables.put("items", frame := catalogue(COUNT), key="id")
    remote.pipelines.put("recommend", recommend)
    answers, changes = [best_in(frame.set_index("id"))], []
    for method, data, after in writes(frame):
        answers.append(best_in(after))
        changes.append((method, data))
    (tmp_path / "changes").write_bytes(pickle.dumps(changes))
    user = {"history": Ragged.from_rows([HISTORY]), "age_days": Ragged.from_rows([AGES])}
    remote.run("recommend", **user)
    command = [sys.executable, "-c", WRITER, server.data_dir, tmp_path / "changes"]
    seen, is_last = [0], False
    with subprocess.Popen(command) as writer:
        while not is_last:
            is_last = writer.poll() is not None
            ids, scores = remote.run("recommend", **user).values()
            later = range(seen[-1], len(answers))
            seen.append(next(n for n in later if answers[n].index.tolist() == ids[0].tolist()))
            assert scores[0] == pytest.approx(answers[seen[-1]].to_numpy(), rel=1e-5)
            time.sleep(0.01)
    assert (writer.returncode, ids[0].tolist()) == (0, answers[-1].index.tolist())
    assert len(set(seen)) > 2
    remote.tables.delete("items")
