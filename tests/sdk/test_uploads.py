"""What `tables.put` takes reaches a server whole, through every transport."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from support.checks import assert_same

IDS = 2**53 + np.arange(300_000)
TABLE = pa.table({"id": IDS, "day": pa.array(np.zeros(len(IDS), "datetime64[D]"))})
HALVES = (TABLE[:100_000], TABLE[100_000:])


def folder_of_parts(folder):
    for number, part in enumerate(HALVES):
        pq.write_table(part, folder / f"part-{number}.parquet")
    return folder


KINDS = {"table": lambda _: TABLE, "parts": lambda _: list(HALVES), "folder": folder_of_parts}


@pytest.mark.parametrize("make", KINDS.values(), ids=KINDS)
def test_a_table_is_stored_without_the_columns_to_drop(
    any_call, server, remote, tmp_path_factory, make
):
    data, progress = make(tmp_path_factory.mktemp("parts")), []
    stored = any_call(
        server.url, lambda tw: tw.tables.put("uploaded", data, drop="day", progress=progress.append)
    )
    assert list(stored.skipped) == ["day"]
    assert_same(remote.tables.download("uploaded")["id"], IDS)
    assert len(progress) > 1 and progress == sorted(progress)
    remote.tables.delete("uploaded")
