import asyncio
import threading

import numpy as np
import pytest

from support.checks import refused
from tensorwire import AsyncClient, Pipeline, column
from tensorwire_service import AsyncEmbedded


async def application(tw):
    p = Pipeline()
    p.output(rows=p.gather(column("awaited", "x"), p.input("at")))
    stored = await tw.tables.put("awaited", {"x": np.arange(5) * 10})
    await tw.pipelines.put("awaited", p)
    assert stored == await tw.tables.get("awaited") and stored in await tw.tables.list()
    assert "awaited" in await tw.pipelines.list()
    assert (await tw.pipelines.get("awaited"))["outputs"].keys() == {"rows"}
    assert (await tw.tables.download("awaited"))["x"].sum() == 100
    assert "version" in await tw.info()
    answers = await asyncio.gather(*(tw.run("awaited", at=[n % 5]) for n in range(200)))
    await tw.pipelines.delete("awaited")
    await tw.tables.delete("awaited")
    with refused("not_found", "awaited"):
        await tw.run(p, at=[0])
    return [each["rows"].item() for each in answers]


def test_an_application_runs_alike_with_and_without_a_server(server, tmp_path):
    async def run(tw):
        async with tw:
            return await application(tw)

    for tw in (AsyncClient(server.url), AsyncEmbedded(tmp_path)):
        assert asyncio.run(run(tw)) == [0, 10, 20, 30, 40] * 40
        with pytest.raises(RuntimeError):
            asyncio.run(tw.info())


class Slow:
    """An input that cannot be read until the loop says so."""

    def __init__(self):
        self.is_being_read, self.may_finish = threading.Event(), threading.Event()

    def __array__(self, dtype=None, copy=None):
        self.is_being_read.set()
        assert self.may_finish.wait(10), "the loop was blocked"
        return np.array([2, 1])


@pytest.mark.parametrize("use", [lambda tw, x: tw.sum(x), lambda tw, x: tw.tables.put("t", x)])
def test_the_loop_goes_on_during_a_call_and_while_closing(tmp_path, use):
    async def run():
        tw, x = AsyncEmbedded(tmp_path), Slow()
        slow = asyncio.create_task(use(tw, x))
        await asyncio.to_thread(x.is_being_read.wait)
        assert await tw.sum([1, 2]) == 3
        closing = asyncio.create_task(tw.aclose())
        await asyncio.sleep(0.02)
        assert not slow.done() and not closing.done()
        x.may_finish.set()
        await asyncio.gather(slow, closing)

    asyncio.run(run())
