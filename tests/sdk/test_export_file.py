"""An export replaces its file only once it is whole."""

import gzip

import pytest

from support.checks import refused
from support.mock_servers import reply, script

WHOLE = b"PAR1" + bytes(range(256)) * 12_000 + b"PAR1"
CHUNKED = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"
CUT = CHUNKED + b"%x\r\n%s\r\n" % (len(WHOLE) + 9, WHOLE + b"more PAR1")


@pytest.fixture
def path(tmp_path):
    (tmp_path / "out").mkdir()
    (file := tmp_path / "out/t.parquet").write_bytes(b"old")
    file.chmod(0o600)
    yield file
    assert list(file.parent.iterdir()) == [file]


@pytest.mark.parametrize(
    "answer",
    [
        CUT,
        reply(200, WHOLE)[:-1],
        b"HTTP/1.0 200 OK\r\n\r\n" + WHOLE[:-9],
        reply(200, b"<html>Sign in</html>"),
    ],
    ids=["no last chunk", "short", "ended by a proxy", "a page"],
)
def test_a_broken_export_leaves_the_old_file(any_call, serve, path, answer):
    with refused("connection_failed"):
        any_call(serve(script(answer)).url, lambda tw: tw.tables.export("t", path), retries=0)
    assert path.read_bytes() == b"old"


@pytest.mark.parametrize(
    "answer",
    [reply(200, WHOLE), reply(200, gzip.compress(WHOLE, 1), "Content-Encoding: gzip")],
    ids=["plain", "compressed"],
)
def test_another_attempt_starts_the_file_again(any_call, serve, path, answer):
    server, sizes = serve(script(CUT, reply(503), answer)), []
    any_call(server.url, lambda tw: tw.tables.export("t", path, progress=sizes.append))
    assert (path.read_bytes(), path.stat().st_mode & 0o777) == (WHOLE, 0o600)
    assert sizes[0] < len(WHOLE) == sizes[-1]


def test_a_path_that_cannot_be_used_is_refused_at_once(local, tmp_path):
    with refused("invalid_input", "suffix", ".parquet"):
        local.tables.export("absent", tmp_path / "t.csv")
    with pytest.raises(FileNotFoundError, match=r"nowhere/t\.arrow"):
        local.tables.export("absent", tmp_path / "nowhere/t.arrow")
