"""What `tensorwire serve` says of itself."""

import re

import pytest
from pydantic import ByteSize

from tensorwire_service.frontends.cli import main
from tensorwire_service.runtime import lifecycle
from tensorwire_service.runtime.settings import Settings
from tensorwire_service.store.maintenance.garbage import GRACE_SECONDS


def test_the_help_gives_each_sizes_true_default(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "300")
    with pytest.raises(SystemExit):
        main(["serve", "--help"])
    found = re.findall(r"\n  --([\w-]+) \w+\s+.*Default: (\S+iB)\.", capsys.readouterr().out)
    given = Settings(**{flag.replace("-", "_"): text for flag, text in found})
    fields = Settings.model_fields.items()
    sizes = {n: f.default for n, f in fields if f.annotation is ByteSize and not f.default_factory}
    assert {name: getattr(given, name) for name in given.model_fields_set} == sizes


def test_a_server_keeps_old_versions_as_long_as_embedded_does():
    assert Settings().table_grace == GRACE_SECONDS


def test_the_start_up_says_that_it_is_open_and_what_it_is_waiting_for(server):
    said = "\n".join(record["message"] for record in server.records())
    assert re.search(f"server is open.*on this machine.*{re.escape(str(server.data_dir))}", said)
    assert said.index("first start compiles") < said.index("ready after")


def test_a_slow_start_logs_its_progress_now_and_then(monkeypatch, caplog):
    done = 0
    monkeypatch.setattr(lifecycle, "monotonic", lambda: done)
    caplog.set_level("INFO", "tensorwire")
    report = lifecycle._progress_log()
    for done in range(1, 13):
        report(done, 12)
    assert caplog.messages == [f"compiling kernels: {count} of 12 are ready" for count in (5, 10)]
