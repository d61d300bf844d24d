"""The groups of the op reference, and the mappings in docs/porting.md."""

import re
from dataclasses import fields
from itertools import groupby

import numpy as np
import pytest

from support.checks import ROOT, assert_same
from tensorwire import Pipeline, Ragged
from tensorwire_service.ops.catalog import OPS
from tensorwire_service.ops.framework.declaration import Op


def test_each_group_is_listed_once_and_holds_its_files_ops():
    groups = [group for group, _ in groupby(OPS.values(), lambda op: op.group)]
    assert len(groups) == len(set(groups))
    # `add` is declared through a helper, and `compress` while `gather` is being imported.
    names = ["add", "compress", "less", "take", "mxnet.take"]
    wanted = ["Maths", "Indexing and lookup", "Comparisons and logic", "Indexing and lookup"]
    assert [OPS[name].group for name in names] == [*wanted, "Dialect: mxnet"]


def test_an_op_whose_file_says_nothing_has_a_group():
    given = [getattr(OPS["add"], each.name) for each in fields(Op)[:4]]
    assert eval("Op(*given)", {"Op": Op, "given": given}).group == "Other"


rng = np.random.default_rng(0)
x, y, cube = rng.normal(size=(3, 4)), rng.normal(size=(3, 4)), rng.normal(size=(2, 3, 4))
c, rows = rng.integers(-1, 2, (3, 4)), np.array([0, -1, 2])
i, j = np.array([9, -1, 2]), rng.integers(-2, 7, (2, 3))
steps, marks = [cube[0], np.vstack([cube[1], y])], [[1, 0, 1], [0, 0, 1, 1, 0, 1]]
INPUTS = {"x": x, "y": y, "cube": cube, "c": c, "rows": rows, "i": i, "j": j}
INPUTS |= {"seq": Ragged.from_rows(steps), "flags": Ragged.from_rows(marks)}


def softmax(z):
    return np.exp(z) / np.exp(z).sum(-1, keepdims=True)


THEIRS = {
    "softmax(x, axis=1, temperature=t)": softmax(x / 2),
    "softmin(x)": softmax(-x),
    "where(c, x, y)": np.where(c != 0, x, y),
    "where(rows, x, y)": np.stack([y[0], x[1], x[2]]),
    "pick(x, i, axis=1)": x[[0, 1, 2], [3, 0, 2]],
    "pick(cube, j, axis=-1)": cube[*np.indices(j.shape), j.clip(0, 3)],
    "slice_axis(x, axis=1, begin=1, end=-1)": x[:, [1, 2]],
    "swapaxes(cube, 0, 2)": cube.swapaxes(0, 2),
    "L2Normalization(x)": x / np.sqrt((x**2).sum(1, keepdims=True)),
    "sequence.slice(seq, 1, 3)": Ragged.from_rows([each[1:3] for each in steps]),
    "sequence.first(seq)": np.stack([each[0] for each in steps]),
    "sequence.gather(seq, flags)": Ragged.from_rows([steps[0][[0, 2]], steps[1][[2, 3, 5]]]),
    "sequence.where(flags)": Ragged.from_rows([[0, 2], [2, 3, 5]]),
    "sequence.reduce_sum(seq)": np.stack([each.sum(0) for each in steps]),
}
SECTION = (ROOT / "docs/porting.md").read_text().partition("## Neighbouring")[2].split("\n## ")[0]


@pytest.mark.parametrize(("theirs", "ours"), re.findall(r"\| \w+ `(.+?)` \| `(.+?)` \|", SECTION))
def test_a_neighbouring_call_maps_as_the_docs_say(local, theirs, ours):
    p, inputs = Pipeline(), {n: v for n, v in INPUTS.items() if re.search(rf"\b{n}\b", ours)}
    p.output(out=eval(ours, {"p": p, "t": 2, "n": 4, **{name: p.input(name) for name in inputs}}))
    assert_same(local.run(p, **inputs)["out"], THEIRS[theirs], "close")
