"""What the table commands read, and what they say."""

from functools import partial

import pytest

from tensorwire_service import Embedded
from tensorwire_service.frontends.cli import main, table_display, tables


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
    status = partial(tables._upload_status, "Storing")
    assert status("t", 5000, None) == "Storing t: 5.0 kB written"
    assert status("t", 5000, 9000) == "Sending t: 5.0 kB of 9.0 kB"
    assert status("t", 9000, 9000) == "The server is storing t"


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


@pytest.mark.parametrize("target", ["--data-dir", "--url"])
def test_every_verb(server, tmp_path, capsys, monkeypatch, target):
    def run(action, *arguments, status=0):
        place = server.url if target == "--url" else str(tmp_path / "data")
        assert main(["tables", action, "shell", *map(str, arguments), target, place]) == status
        return "".join(capsys.readouterr())

    (file := tmp_path / "rows.jsonl").write_text(
        '{"id": 1, "note": "a\\u001b[2J", "at": "2025-03-01T12:00Z", "tags": [1, 2, 3, 4, 5]}\n'
        '{"id": 2, "note": "null", "at": null, "tags": []}\n'
        '{"id": 3, "note": null, "at": null, "tags": [7]}\n'
    )
    run("put", file, "--key", "id", "--dtypes", '{"at": "datetime64[s, UTC]"}')
    file.write_text('{"id": 2, "n": 4}')
    assert "at: datetime64[s, UTC] (3,)" in run("ls")
    assert "n: int64" in run("add-columns", file)
    more = ["--where", "id > 1", "--params", '{"by": 1}']
    assert "Updated 2 rows." in run("update", '{"n": {"expr": "n + by"}}', *more)
    assert run("head").splitlines() == [
        "id  note          at                    tags               n",
        '1   "a\\u001b[2J"  2025-03-01T12:00:00Z  [1, 2, 3, 4, ...]  null',
        '2   "null"        null                  []                 5',
        "3   null          null                  [7]                null",
    ]
    assert "all_rows" in run("update", '{"n": 0}', status=1)
    assert "empty" in run("delete-rows", "--where", "", status=1)
    assert "either" in run("delete-rows", 1, "--where", "id > 1", status=1)
    with pytest.raises(SystemExit):
        run("delete-rows", "--where", "id > 2", "--where", "id > 0")
    assert "Deleted 1 row." in run("delete-rows", "--where", "n == 5")
    assert "tags" not in run("drop-columns", "tags", "at")
    monkeypatch.setattr(table_display, "_SECONDS_BETWEEN_LINES", 0)
    assert " written" in run("export", backup := tmp_path / "t.parquet", "--where", "id > 1")
    run("rm")
    assert "1 row by id" in run("put", backup)
    assert run("head", "--columns", "id", "-n", 1).split() == ["id", "3"]
    run("rm")
