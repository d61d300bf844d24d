"""Damage that a format can reveal refuses the data."""

import numpy as np
import pyarrow as pa

from support.checks import arrow_bytes, assert_problem, refused
from support.files import parquet_bytes, read


def test_a_parquet_page_is_held_to_its_checksum():
    options = {"compression": None, "write_statistics": False, "write_page_checksum": True}
    for values, old, new in (
        ([1.5], np.float64(1.5).tobytes(), np.float64(1.75).tobytes()),
        (["wool"], b"wool", b"woom"),
    ):
        for use_dictionary in (True, False):
            data = parquet_bytes({"x": values}, use_dictionary=use_dictionary, **options)
            assert np.asarray(read(data)).tolist() == values
            with refused("unreadable_body", "damaged", "checksum"):
                read(data.replace(old, new))


def test_an_arrow_stream_that_was_cut_between_batches_changes_no_table(http, remote, tmp_path):
    url, end_marker = "/v1/tables/streamed", 8
    whole = arrow_bytes({"id": pa.chunked_array([[1], [2]])})
    version = http.put(f"{url}?key=id", content=whole).json()["version"]
    schema = pa.schema({"id": pa.int64()}).serialize().to_pybytes()
    for cut in (arrow_bytes({"id": [1]})[:-end_marker], schema):
        assert whole.startswith(cut)
        for method, path in (("PUT", url), ("PATCH", url), ("POST", f"{url}/delete")):
            reply = http.request(method, path, content=cut)
            assert_problem(reply, 400, "unreadable_body", "no end marker")
        assert_problem(http.put(url, files={"id": cut}), 400, "unreadable_body", "no end marker")
    (tmp_path / "0.arrows").write_bytes(whole)
    (tmp_path / "1.arrows").write_bytes(cut)
    with refused("unreadable_body", "no end marker"):
        remote.tables.put("streamed", tmp_path)
    assert remote.tables.get("streamed").version == version
    remote.tables.delete("streamed")
