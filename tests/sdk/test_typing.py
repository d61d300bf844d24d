"""What a user's type checker sees."""

import re
import subprocess
import sys

from support.checks import ROOT

PROGRAM = """
from typing import assert_type
import numpy as np
from tensorwire import AsyncClient, Client, Pipeline, Ragged, Ref, Tensor, TopK, Value, column
from tensorwire import ColumnExpression, Explanation, ops, pipeline
from tensorwire_service import AsyncEmbedded

def use(tw: Client, x: Tensor, rows: Ragged) -> None:
    values, indices = tw.topk(x, k=5)
    assert_type(tw.topk(x, where=x > 0, k=5).values, Tensor | Ragged)
    assert_type(indices, Tensor)
    assert_type(tw.sort(rows), Value)
    assert_type(tw.unpack(rows).mask, Tensor)
    assert_type(tw.pack(x, [1, 2]), Ragged)
    assert_type(tw.mxnet.topk(x, ret_typ="both"), TopK[Tensor])
    assert_type(tw.mxnet.topk(x), Tensor)
    tw.astype(tw.stack([x, x]), np.float32)
    tw.topk(x)  # wrong
    tw.topk(x, k="5")  # wrong
    tw.gather(x, [0], mode="clamp")  # wrong

async def use_async(tw: AsyncClient, x: Tensor) -> None:
    assert_type(await tw.argmax(x, axis=1), Tensor)

async def use_either(tw: AsyncClient | AsyncEmbedded, x: Tensor) -> None:
    assert_type(await tw.run("stored", x=x), dict[str, Value])
    assert_type(await tw.pipelines.list(), list[str])

async def use_embedded(tw: AsyncEmbedded, x: Tensor) -> None:
    await tw.tables.put("t", x, overwrite="no")  # wrong

p = Pipeline()
picked = p.gather(column("items", "embedding"), p.input("history"))
best = p.topk(picked, k=p.param("k", 10))
assert_type(best.indices, Ref)
p.output(first=p.unstack(best.values)[0])
p.mean(picked, axes=1)  # wrong
p.mean(picked, axis="1")  # wrong
p.sort(best.scores)  # wrong
p.output(all=best)  # wrong

x, price, limit = p.input("x"), column("items", "price"), p.param("limit", 5)
assert_type(-abs(2 * x / price - np.ones(3)) ** 2 // limit % 3, Ref)
assert_type(~(x == "books") & (1 < x) | (x != limit), Ref)
assert_type(x[1:, None, ..., 0] @ price.T, Ref)
assert_type(x[[0, 2]][np.arange(2)][x > 0][:limit], Ref)
assert_type(price[x], Ref)
assert_type(price <= limit, Ref)
assert_type(price == x, Ref)
assert_type(limit * price, Ref)
cheap = (1 - abs(price.T[1:]) < price) & ~(column("items", "category") == "toys")
assert_type(cheap, ColumnExpression)
p.output(cheap=cheap, total=p.sum(x[cheap] + p.multiply(x, limit)))
x + None  # wrong
x * "2"  # wrong
x + best  # wrong
x @ 2  # wrong
x & 1.5  # wrong
x["name"]  # wrong
x[0.5]  # wrong
assert_type(x[:, x][0, [1]], Ref)
x << 1  # wrong
len(x)  # wrong
list(x)  # wrong
assert_type(ops.topk(x.mean(axis=1), k=limit + 1).indices, Ref)
assert_type(pipeline(lambda x: x.sum()), Pipeline)
ops.topk(x, k="5")  # wrong

def use_expressions(tw: Client) -> None:
    assert_type(tw.sum(price * 2), Value)
    assert_type(tw.explain(p, {"k": 3}, x=[1]), Explanation)
    tw.sum(x * 2)  # wrong
    tw.sum(price[x])  # wrong
    tw.sum(price * limit)  # wrong
"""


def test_mypy_accepts_right_use_and_catches_misuse():
    command = [
        sys.executable,
        "-m",
        "mypy",
        "--config-file=",
        "--strict",
        "--follow-imports=silent",
    ]
    done = subprocess.run([*command, "-c", PROGRAM], capture_output=True, text=True, cwd=ROOT)
    flagged = {int(line) for line in re.findall(r"<string>:(\d+): error", done.stdout)}
    wrong = {n for n, line in enumerate(PROGRAM.splitlines(), 1) if line.endswith("# wrong")}
    assert flagged == wrong, done.stdout + done.stderr
