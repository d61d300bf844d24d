"""A table of ten times `max_request_bytes` is exported, restored and changed within that memory."""

import tracemalloc
from contextlib import contextmanager, nullcontext

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tensorwire_service.resources.limits import Limits

LIMIT, ROWS = 4 << 20, 4200


def chunks(first):
    """Half of the bytes are text, in which no string repeats."""
    ids = np.arange(first, first + ROWS)
    entries = np.repeat(ids.astype(np.float32) - first, 1250)
    vectors = pa.FixedSizeListArray.from_arrays(entries, 1250)
    return pa.table({"id": ids, "text": [f"{n:4}{first:4}" * 625 for n in ids], "v": vectors})


@contextmanager
def within_the_limit():
    tracemalloc.start()
    try:
        yield
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < LIMIT


def test_export_restore_and_upsert(local, tmp_path):
    tables, old, new = local.tables, chunks(0), chunks(ROWS // 2)
    assert tables.put("t", old, key="id").nbytes > 10 * LIMIT
    pq.write_table(new, changes := tmp_path / "changes.parquet")
    local._service.tables._compactor.tasks.stop()  # Its memory is no part of a request's.
    local._service.limits = Limits(max_request_bytes=LIMIT)
    # The first round loads the kernels, whose memory is none either.
    for measured in (nullcontext, within_the_limit):
        for path in (tmp_path / "t.arrow", tmp_path / "t.parquet"):
            with measured():
                tables.export("t", path)
            with measured():
                assert tables.put("copy", path).rows == ROWS
        with measured():
            assert tables.upsert("copy", changes).inserted == ROWS // 2
    tables.export("copy", path)
    wanted = pa.concat_tables([old[: ROWS // 2], new])
    assert pq.read_table(path).cast(wanted.schema).equals(wanted)


def test_each_row_of_an_upsert_takes_little_of_the_request(local, tmp_path):
    ids = [f"doc-{n}" for n in range(LIMIT // 160)]
    local.tables.put("t", {"id": ids[::2], "a": ids[::2], "b": ids[::2]}, key="id")
    rows = pa.table(dict.fromkeys(("id", "a", "b"), ids))
    pq.write_table(rows, path := tmp_path / "rows.parquet", use_dictionary=False)
    local._service.limits = Limits(max_request_bytes=LIMIT)
    assert local.tables.upsert("t", path).rows == len(ids)


def test_an_update(local):
    tables, old = local.tables, chunks(0)
    tables.put("t", old.append_column("copy", pa.nulls(ROWS)), key="id")
    local._service.limits = Limits(max_request_bytes=LIMIT)
    tables.update("t", {"v": {"expr": "v + 1"}}, all_rows=True)
    values = {"v": {"expr": "v * 2"}, "copy": {"expr": "text"}, "text": "gone"}
    assert tables.update("t", values, where="id % 7 > 0").updated == ROWS - ROWS // 7
    local._service.limits = Limits()
    rows, ids = tables.download("t"), np.arange(ROWS)
    assert ((ids + 1) * (1 + (ids % 7 > 0)) == rows["v"].T).all()
    texts = old["text"].to_pylist()
    assert rows["copy"].tolist() == [text if n % 7 else None for n, text in enumerate(texts)]


def test_a_client_holds_little_of_an_export_which_keeps_its_version(remote, tmp_path):
    remote.tables.put("large", old := chunks(0), key="id")
    sizes, path = [], tmp_path / "t.arrow"

    def meddle(size):
        if not sizes:
            remote.tables.delete_rows("large", where="id % 2 == 0")
            remote.tables.delete("large")
        sizes.append(size)

    with within_the_limit():
        remote.tables.export("large", path, progress=meddle)
    assert sizes[0] < LIMIT and sizes[-1] == path.stat().st_size
    assert pa.ipc.open_file(path).read_all().cast(old.schema).equals(old)
