"""No input causes a 500, a crash or a hang. `make stress` runs these for much longer."""

import json
import os
import random
import re
import subprocess
import sys

import httpx
import pytest

from support import fuzzing, text_fuzzing
from support.servers import Server

SCALE = int(os.environ.get("FUZZ_SCALE", "1"))


@pytest.fixture(scope="module")
def target(tmp_path_factory):
    flags = ["--max-request-bytes", "256MiB", "--max-table-bytes", "64MiB", "--no-access-log"]
    with Server(tmp_path_factory.mktemp("fuzz"), *flags) as server:
        yield server


def test_mutated_requests(target):
    samples, statuses = fuzzing.files(), set()
    with httpx.Client(base_url=target.url, timeout=60) as http:
        for seed in range(4000 * SCALE):
            request = fuzzing.request(random.Random(seed), samples)
            try:
                status = http.request(**request).status_code
            except httpx.TransportError as failure:
                pytest.fail(f"seed {seed}: {failure!r}")
            assert status < 500, f"seed {seed}: {target.records()[-1].get('exception')}"
            statuses.add(status)
    assert statuses >= {200, 400, 413, 422}


def test_any_text_is_a_plan_or_a_refusal_with_its_place(target):
    statuses = set()
    with httpx.Client(base_url=target.url, timeout=60) as http:
        http.put("/v1/tables/items?key=id", json=text_fuzzing.TABLE).raise_for_status()
        for seed in range(600 * SCALE):
            body = json.dumps(text_fuzzing.request(random.Random(seed)))
            reply = http.post("/v1/run", content=body, headers=text_fuzzing.HEADERS)
            assert reply.status_code < 500, f"seed {seed}: {target.records()[-1].get('exception')}"
            statuses.add(reply.status_code)
            if not reply.is_success:
                detail = reply.json()["detail"]
                assert re.search(text_fuzzing.PLACED, detail), f"seed {seed}: {detail}"
                assert len(detail) < 2000
    assert statuses >= {200, 404, 413, 422}
    assert "Warning" not in target.log.read_text()


def test_the_openapi_schema_with_schemathesis(target, tmp_path):
    checks = "not_a_server_error,status_code_conformance,content_type_conformance"
    command = [sys.executable, "-m", "schemathesis.cli", "run", f"{target.url}/openapi.json"]
    options = ["--checks", f"{checks},response_schema_conformance", "--seed", "1"]
    options += ["--max-examples", str(3 * SCALE), "--suppress-health-check", "all"]
    options += ["--phases", "examples,fuzzing" + ",coverage" * (SCALE > 1), "--no-shrink"]
    done = subprocess.run([*command, *options], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-4000:] + done.stderr[-2000:]
