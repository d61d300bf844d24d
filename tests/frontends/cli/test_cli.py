import json

import numpy as np
import pandas as pd
import pytest

from support.checks import assert_same
from tensorwire_service.frontends.cli import main
from tensorwire_service.ops.catalog import OPS


@pytest.fixture
def cli(tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("os.environ", {"TENSORWIRE_DATA_DIR": str(tmp_path / "data")})
    np.save("x.npy", np.float32([[3, 1, 2], [4, 6, 5]]))
    pd.DataFrame({"name": ["a", "b"], "id": [7, 9], "v": [[1.0], [2.0, 3.0]]}).to_parquet(
        "t.parquet"
    )

    def run(line, status=0):
        assert main(line.split()) == status
        captured = capfd.readouterr()
        return captured.err if status else captured.out

    return run


@pytest.fixture(params=["embedded", "remote"])
def where(request):
    return f"--url {request.getfixturevalue('server').url}" if request.param == "remote" else ""


def test_run(cli, where):
    assert cli(f"run topk x=x.npy {where} k=1") == (
        "values: float32 (2, 1)\n[[3.]\n [6.]]\nindices: int64 (2, 1)\n[[0]\n [1]]\n"
    )
    assert cli(f"run sort t.parquet x=v descending=true {where}").endswith("[1.]\n[3. 2.]\n")
    assert "[7 9 7 9 7 9]" in cli(
        f"run concat xs=t.parquet:id,t.parquet:id xs=t.parquet:id {where}"
    )
    cli(f"run multiply x=x.npy y=2 -o x.npy {where}")
    assert_same(np.load("x.npy"), np.float32([[6, 2, 4], [8, 12, 10]]))
    cli(f"run pack x=x.npy lengths=[1,1] -o x.npy {where}")
    assert_same(np.load("x.npy"), np.float32([[6], [8]]))
    cli(f"run lengths x=t.parquet:v -o out.parquet {where}")
    assert pd.read_parquet("out.parquet")["out"].tolist() == [1, 2]


def test_tables_and_a_plan(cli, where, tmp_path):
    assert "skipped name" in cli(f"tables put shell t.parquet --drop name {where}")
    assert "v: float64 (2, ragged)" in cli(f"tables ls {where}")
    inputs = {"keys": "@shell.id", "ids": "ids"}
    steps = [{"id": "at", "op": "lookup", "inputs": inputs, "attrs": {"missing": "$missing"}}]
    (tmp_path / "plan.json").write_text(json.dumps({"steps": steps, "outputs": {"at": "at"}}))
    printed = cli(f"run plan.json ids=[9,8] missing=drop -o - {where}")
    assert json.loads(printed)["at"]["data"] == [1]
    cli(f"tables rm shell {where}")
    assert "no table shell" in cli(f"tables ls shell {where}", 1)


def test_rows_by_key(cli, where, tmp_path):
    assert "2 rows by name" in cli(f"tables put rows t.parquet --key name --ragged v {where}")
    (tmp_path / "more.json").write_text('{"name": ["7", "a"], "id": [1, 2], "v": [[], [4]]}')
    assert "3 rows by name" in cli(f"tables upsert rows more.json {where}")
    assert "has version" in cli(f"tables delete-rows rows 7 --if-match old {where}", 1)
    assert "2 rows by name" in cli(f"tables delete-rows rows 7 {where}")
    assert "0 rows by name" in cli(f"tables delete-rows rows --file t.parquet {where}")
    assert "either the keys or --file" in cli(f"tables delete-rows rows {where}", 1)
    cli(f"tables rm rows {where}")


def test_ops_and_their_examples(cli):
    assert [line.split()[0] for line in cli("ops").splitlines()] == list(OPS)
    assert "  Ranking and search  " in cli("ops").splitlines()[list(OPS).index("topk")]
    for name in OPS:
        example = cli(f"ops {name}").splitlines()[-1].replace("'", "")
        assert cli(example.removeprefix("  tensorwire "))


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("run tpok", "did you mean topk"),
        ("ops tpok", "did you mean topk"),
        ("run sort x=absent.npy", "absent.npy: No such file"),
        ("run absent.json", "absent.json: No such file"),
        ("run sort x=t.parquet", "x=t.parquet:COLUMN"),
        ("run sort x=t.parquet:name", "not numbers"),
        ("run sort x=[1,", "not a JSON literal"),
        ("run topk x=x.npy", "k is required"),
        ("run topk x=x.npy k=1 -o out.npy", "save it as npz"),
        ("run sort x=x.npy -o out.csv", "suffix"),
        ("run sort x=x.npy -o no/out.npy", "cannot be written"),
        ("run sort x=x.npy --url ftp://127.0.0.1", "not an http"),
        ("tables put a/b x.npy", "no table name"),
        ("serve --host 0.0.0.0", "--no-auth"),
        ("serve --max-body-bytes lots", "max_body_bytes"),
        ("serve --device cuda", "cuda"),
        ("serve --port 0 --ssl-certfile x.npy", "TLS"),
    ],
)
def test_a_mistake_gets_one_line(cli, line, words):
    message = cli(line, 1).strip().splitlines()[-1]
    assert message.startswith("tensorwire: error: ") and words in message


def test_a_port_in_use(cli, server):
    assert "in use" in cli(f"serve --port {server.port}", 1)


def test_pipelines(cli, where, tmp_path):
    plan = {"steps": [{"id": "a", "op": "sort", "inputs": {"x": "x"}}], "outputs": {"up": "a"}}
    (tmp_path / "plan.json").write_text("\ufeff" + json.dumps({"plan": plan}), "utf-8")
    assert cli(f"pipelines put ascending plan.json {where}") == "Stored ascending.\n"
    assert "ascending" in cli(f"pipelines ls {where}").splitlines()
    assert json.loads(cli(f"pipelines ls ascending {where}")) == plan
    assert cli(f"run ascending x=[2,1] {where}").endswith("[1 2]\n")
    for text, words in [("[]", "plan.json: a plan is an object"), ('{"steps": []}', "outputs")]:
        (tmp_path / "plan.json").write_text(text)
        assert words in cli(f"pipelines put ascending plan.json {where}", 1)
    assert "absent.json" in cli(f"pipelines put ascending absent.json {where}", 1)
    assert json.loads(cli(f"pipelines ls ascending {where}")) == plan
    assert cli(f"pipelines rm ascending {where}") == "Removed ascending.\n"
    assert "no pipeline ascending" in cli(f"pipelines rm ascending {where}", 1)


def test_run_explains(cli, where, tmp_path):
    plan = {"steps": [{"id": "a", "op": "sort", "inputs": {"x": "x"}}], "outputs": {"up": "a"}}
    (tmp_path / "plan.json").write_text(json.dumps(plan))
    heading, row, total = cli(f"run plan.json x.npy --explain {where}").splitlines()
    assert heading.split() == ["step", "op", "outputs", "ms", "bytes", "device"]
    assert row.startswith("a      sort  float32 (2, 3)")
    assert total.startswith("total")
    assert "indices int64 (2, 1)" in cli(f"run topk --explain x=x.npy k=1 {where}")
    assert "out1 float32 (3,)" in cli(f"run unstack --explain x=x.npy {where}")
    assert "float32 (4, 3)" in cli(f"run concat --explain xs=x.npy,x.npy {where}")
    assert "no --output" in cli(f"run plan.json x.npy --explain -o y.npy {where}", 1)
