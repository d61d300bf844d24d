"""Many callers that each search the table `items` for one query, over HTTP."""

import re
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import httpx
import numpy as np

import processes
from tensorwire import Client, column, ops, pipeline

TENANTS = 100
# The paths of the searches with no filter, and with one for the caller's own tenant.
ALL, OWN = "all", "own?tenant="


def metric(server: processes.Running, name: str) -> float:
    page = httpx.get(f"{server.url}/metrics", headers=processes.AUTHORIZATION).text
    return sum(map(float, re.findall(rf"^tensorwire_{name}(?:{{.*}})? (\S+)", page, re.MULTILINE)))


def _wrk_script(folder: Path, queries: np.ndarray) -> Path:
    """Each request has the next query. If the path ends in =, it also gets the next tenant."""
    for number, query in enumerate(queries):
        np.save(folder / f"{number}.npy", query)
    (script := folder / "search.lua").write_text(
        f'wrk.headers["Authorization"] = "Bearer {processes.KEY}"\n'
        "local bodies, turn = {}, 0\n"
        f"for i = 0, {len(queries) - 1} do\n"
        f'  local file = io.open("{folder}/" .. i .. ".npy", "rb")\n'
        '  bodies[i] = file:read("*a")\n'
        "  file:close()\n"
        "end\n"
        "function request()\n"
        "  turn = turn + 1\n"
        f'  local path = wrk.path:gsub("=$", "=" .. turn % {TENANTS})\n'
        f'  return wrk.format("POST", path, nil, bodies[turn % {len(queries)}])\n'
        "end\n"
    )
    return script


@contextmanager
def calling(
    server: processes.Running, queries: np.ndarray, callers: int, k: int
) -> Iterator[Callable]:
    """With a function that loads ALL or OWN, and gives its rate and its queries a scan."""

    def nearest(query, **options):
        return ops.search(query, column("items", "embedding"), k=k, **options)._asdict()

    with Client(server.url, processes.KEY) as tw, tempfile.TemporaryDirectory() as folder:
        tenants = column("items", "tenant")
        tw.pipelines.put("all", pipeline(lambda q: nearest(q)))
        tw.pipelines.put("own", pipeline(lambda q, *, tenant: nearest(q, where=tenants == tenant)))
        script = _wrk_script(Path(folder), queries)

        def counts() -> np.ndarray:
            return np.array([metric(server, f"scan_queries_{each}") for each in ("sum", "count")])

        def load(path: str) -> tuple[float, float]:
            url, before = f"{server.url}/v1/pipelines/{path}", counts()
            command = ["wrk", "-t1", f"-c{callers}", "-d2s", "-s", script, url]
            output = subprocess.check_output(command, text=True)
            assert "Non-2xx" not in output and "errors" not in output, output
            shared, scans = counts() - before
            return float(re.search(r"Requests/sec:\s*(\S+)", output)[1]), shared / max(scans, 1)

        yield load
