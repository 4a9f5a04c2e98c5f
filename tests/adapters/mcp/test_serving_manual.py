"""The set-up of docs/mcp-server.md, as it is on the page: a gateway to a real MCP server."""

import os
import re
import subprocess
import sys
import tomllib

import pytest

from support.cli import COMMAND
from support.paths import ROOT
from support.service import Caller, until

PAGE = (ROOT / "docs/mcp-server.md").read_text()


def test_the_clients_call_waits_for_the_reviewer_whom_it_cannot_stand_in_for(tmp_path):
    if not (servers := os.environ.get("CHECKREIN_TEST_MCP_BIN")):
        pytest.skip("CHECKREIN_TEST_MCP_BIN does not name the reference servers' bin folder")
    files = dict(re.findall(r'^```python title="(.*?)"\n(.*?)^```', PAGE, re.S | re.M))
    (tokens,) = re.findall(r"^```toml\n(.*?)^```", PAGE, re.S | re.M)
    (tmp_path / "tokens.toml").write_text(tokens)
    (tmp_path / "gateway.py").write_text(files["gateway.py"])
    assistant, reviewer = (entry["token"] for entry in tomllib.loads(tokens)["tokens"])
    env = os.environ | {"PATH": f"{servers}:{os.environ['PATH']}", "TOKEN": assistant}
    options = {"cwd": tmp_path, "env": env, "text": True}
    serve = [COMMAND, "serve", "gateway:agent", "--tokens", "tokens.toml", "--store", "runs.db"]
    serve += ["--port", "0", "--mcp-hold", "600"]
    with subprocess.Popen(serve, stderr=subprocess.PIPE, **options) as server:
        try:
            url = next(line for line in server.stderr if line.startswith("Serving")).split()[-1]
            code = files["client.py"].replace("http://127.0.0.1:8000", url)
            client = subprocess.Popen(
                [sys.executable, "-c", code], stdout=subprocess.PIPE, **options
            )
            with Caller(url, assistant) as itself, Caller(url, reviewer) as person:
                (waiting,) = until(lambda: person.ok("GET", "/approvals")["approvals"])
                call = waiting["run"]["run_id"], waiting["pending"][0]["id"]
                assert itself.decide(*call).status_code == 403
                assert not (tmp_path / "note.txt").exists()
                assert person.decide(*call).is_success
            assert client.communicate()[0].startswith("Successfully wrote")
            assert (tmp_path / "note.txt").read_text() == "Hello"
        finally:
            server.terminate()
