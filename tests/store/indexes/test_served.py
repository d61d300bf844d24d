from concurrent.futures import ThreadPoolExecutor

import httpx
import numpy as np

from support.servers import Server, eventually
from tensorwire import Client, column


def test_an_index_is_the_servers_and_goes_with_its_version(tmp_path):
    def index_bytes():
        lines = httpx.get(f"{server.url}/metrics").text.splitlines()
        return next(float(x.split()[1]) for x in lines if x.startswith("tensorwire_index_bytes"))

    keys = np.arange(500_000) * 3
    flags = ["--max-request-bytes", "1MB", "--max-memory-bytes", "2MB", "--table-grace", "0"]
    with Server(tmp_path, *flags, wait_for="/healthz") as server, Client(server.url) as tw:
        tw.tables.put("t", keys)
        with ThreadPoolExecutor(8) as pool:
            found = pool.map(lambda number: tw.lookup(column("t"), 3 * number), range(8))
            assert list(found) == list(range(8))
        [index] = server.data_dir.rglob("*.index")
        eventually(lambda: index_bytes() == index.stat().st_size)
        tw.tables.delete("t")
        assert not list(server.data_dir.glob("tables/*"))
        eventually(lambda: index_bytes() == 0, 20)
