"""Schemathesis, with the ids of a real job and a real upload.

POISSON_FEM_EXAMPLES sets how many requests it makes up for each call.
"""

import os
import subprocess
import sys
from pathlib import Path

from tests.service.cases import TABLE, solved

CONFIGURATION = """
[[operations]]
include-path-regex = "^/v1/jobs/"
exclude-method = "DELETE"
parameters = {{ "path.id" = "{job}" }}

[[operations]]
include-name = "GET /v1/uploads/{{id}}"
parameters = {{ "path.id" = "{upload}" }}
"""


def test_schemathesis_finds_no_server_error(server, tmp_path):
    examples, log = int(os.environ.get("POISSON_FEM_EXAMPLES", 10)), len(server.log)
    ids = server.upload(TABLE) | {"job": solved(server)}
    (tmp_path / "schemathesis.toml").write_text(CONFIGURATION.format(**ids))
    command = [Path(sys.executable).with_name("schemathesis"), "run", f"{server.url}/openapi.json"]
    command += ["--checks=not_a_server_error,response_schema_conformance", "--phases=examples,fuzzing"]
    # It would delete what the other calls need.
    command += [f"--max-examples={examples}", "--seed=0", "--exclude-method=DELETE"]
    ran = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=30 * examples)
    for job in server.client.get("/v1/jobs").json()["jobs"]:
        server.cancel(job["id"])
    assert ran.returncode == 0, ran.stdout[-3000:]
    # A worker's fault reaches the client as a refusal, so only the log shows it.
    assert "Traceback" not in server.log[log:]
