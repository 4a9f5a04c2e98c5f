"""The steps of the tutorial and the how-to guides that take more than running one program once."""

import json
import os
import re
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import httpx2
import pytest

from support.cli import cli
from support.paths import ROOT
from support.service import until


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def program(page, heading):
    section = (ROOT / "docs" / page).read_text().partition(f"## {heading}")[2]
    return re.search(r"^```python\n(.*?)^```", section, re.S | re.M)[1]


def output(code, **variables):
    command = [sys.executable, "-c", code]
    return subprocess.check_output(command, env=os.environ | variables, text=True).strip()


@pytest.mark.long
def test_the_restart_asks_then_approves_then_does_nothing():
    code = program("tutorial.md", "6.")
    assert [output(code) for _ in range(3)] == ["awaiting_approval", "completed", "completed"]
    shown = cli("show", "ticket-7", "--store", "runs.db").stdout
    assert ("sam" in shown, shown.count("Refunded 500 cents")) == (True, 1)


def test_the_served_agent_waits_for_an_approval(tmp_path):
    (tmp_path / "shop.py").write_text(program("tutorial.md", "7."))
    command = [sys.executable, "-c", "from checkrein_adapters.cli import main; main()"]
    command += ["serve", "shop.py:agent", "--store", "runs.db", "--port", "0"]
    token = "0123456789abcdef" * 3
    options = {"env": os.environ | {"CHECKREIN_TOKEN": token}, "stderr": subprocess.STDOUT}
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, **options) as server:
        try:
            url = next(m[0] for line in server.stdout if (m := re.search(r"http://[\d.:]+", line)))
            with httpx2.Client(base_url=url, headers={"Authorization": f"Bearer {token}"}) as api:
                run = api.post("/runs", json={"agent": "support", "prompt": "Broken"}).json()
                path = f"/runs/{run['run_id']}"
                (waiting,) = until(lambda: api.get("/approvals").json()["approvals"])
                yes = {"call_id": waiting["pending"][0]["id"], "approve": True}
                api.post(f"{path}/decisions", json={"decisions": [yes]}).raise_for_status()
                until(lambda: api.get(path).json()["reason"] == "completed")
        finally:
            server.terminate()


def test_the_webhook_is_told_of_the_pause():
    heard = []

    class Hook(BaseHTTPRequestHandler):
        def do_POST(self):
            heard.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(204)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Hook) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        output(program("how-to.md", "Notify"), WEBHOOK_URL=url)
    assert [re.sub("[0-9a-f]{32}", "ID", each["text"]) for each in heard] == [
        "Run ID needs approval for refund"
    ]
