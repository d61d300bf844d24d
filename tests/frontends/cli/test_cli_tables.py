"""What the table commands read, and what they say."""

import pytest

from tensorwire_service import Embedded
from tensorwire_service.frontends.cli import main, tables


@pytest.fixture
def delete(tmp_path, capsys):
    def run(keys, text, encoding="utf-8"):
        with Embedded(tmp_path / "data") as tw:
            tw.tables.put("t", {"id": keys}, key="id")
            (file := tmp_path / "keys.txt").write_bytes(text.encode(encoding))
            where = ["--data-dir", str(tmp_path / "data")]
            main(["tables", "delete-rows", "t", "--file", str(file), *where])
            printed = capsys.readouterr()
            return printed.out + printed.err, tw.tables.download("t")["id"].tolist()

    return run


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("text", ["é b\n007\n", "é b\r\n\r\n007\r\nabsent", '["é b", "007"]'])
def test_a_file_of_text_keys(delete, text, encoding):
    printed, left = delete(["é b", "007", "7"], text, encoding)
    assert (printed.splitlines()[0], left) == ("Deleted 2 rows.", ["7"])


def test_a_file_of_digits(delete):
    assert delete([1, 2**60 + 1, 2**60], f" 1 \n{2**60 + 1}\n")[1] == [2**60]
    for keys in ([7, 8], ["7", "8"]):
        printed, left = delete(keys, "7\n")
        assert (printed.splitlines()[0], left) == ("Deleted 1 row.", keys[1:])
    assert delete([7], "")[0].startswith("Deleted 0 rows.")


@pytest.mark.parametrize("line", ['"b"', "b ", "b,1", "b\t1"])
def test_a_line_that_may_be_more_than_a_key_is_refused(delete, line):
    printed, left = delete(["a", "b"], f"a\n{line}\n")
    assert "line 2" in printed and left == ["a", "b"]


def test_a_file_that_is_not_unicode_is_refused(delete):
    printed, left = delete(["a", "é"], "a\né\n", "cp1252")
    assert "UTF-8" in printed and left == ["a", "é"]


def test_a_put_claims_no_share_that_it_cannot_know():
    assert tables._put_status("t", 5000, None) == "Storing t: 5.0 kB written"
    assert tables._put_status("t", 5000, 9000) == "Sending t: 5.0 kB of 9.0 kB"
    assert tables._put_status("t", 9000, 9000) == "The server is storing t"


def test_an_upsert_says_what_it_does_and_did(tmp_path, capsys):
    where, file = ["--data-dir", str(tmp_path / "data")], tmp_path / "rows.json"
    file.write_text('{"id": [1], "x": [1]}')
    assert main(["tables", "put", "t", str(file), "--columns", "", *where]) == 1
    main(["tables", "put", "t", str(file), "--key", "id", *where])
    file.write_text('{"id": [1, 2, 3], "x": [4, 5, 6], "note": [0, 0, 0]}')
    main(["tables", "upsert", "t", str(file), "--drop", "note", *where])
    printed = capsys.readouterr()
    assert "Changing rows of t" in printed.err
    assert "Inserted 2 rows and updated 1 row." in printed.out
