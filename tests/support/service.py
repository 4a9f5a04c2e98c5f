"""Real server processes, the people who call them, and a reader of event streams."""

import json
import os
import re
import secrets
import subprocess
import sys
import time
from collections import namedtuple
from contextlib import ExitStack, contextmanager

import httpx2
import pytest

from support.cli import COMMAND, PATIENCE
from support.paths import SUPPORT
from support.service_agents import AGENTS

PEOPLE = {
    "root": 'roles = ["start", "approve", "operate"]\nevery_owner = true',
    "app": 'roles = ["start"]\nowner = "water"',
    "lead": 'roles = ["start", "approve", "treasurer"]\nowner = "water"',
    "treasurer": 'roles = ["approve", "treasurer"]\nowner = "water"',
    "approver": 'roles = ["approve"]\nowner = "water"',
    "operator": 'roles = ["operate"]\nowner = "water"',
    "outsider": 'roles = ["start", "approve", "operate", "treasurer"]\nowner = "roads"',
}
Frame = namedtuple("Frame", "id kind data")


def token_of(name):
    return f"token-for-tests-{name}"


def unique():
    return secrets.token_hex(6)


def until(condition):
    deadline = time.monotonic() + PATIENCE
    while not (found := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.02)
    return found


def problem(response):
    assert response.headers["Content-Type"] == "application/problem+json", response.text
    assert response.json()["status"] == response.status_code
    return response.status_code, response.json()["code"]


def frames(lines):
    """`kind` is the frame's name, or else the type of its event."""
    fields = {}
    for line in lines:
        if line.startswith(":"):
            yield Frame(None, "heartbeat", None)
        elif line:
            name, _, fields[name] = line.partition(": ")
        elif fields:
            data, number = json.loads(fields["data"]), fields.get("id")
            yield Frame(number and int(number), fields.get("event") or data["type"], data)
            fields = {}


def read_to(stream, kind):
    read = []
    for frame in stream:
        read.append(frame)
        if frame.kind == kind:
            return read
    raise AssertionError(f"the stream closed before {kind}: {read}")


def ids(read):
    return [frame.id for frame in read if frame.id is not None]


class Caller(httpx2.Client):
    def __init__(self, url, token):
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        # Hypercorn drops a connection, unannounced, if a refusal overtakes the request's body.
        limits = httpx2.Limits(max_keepalive_connections=0)
        super().__init__(
            base_url=url,
            headers=headers,
            timeout=PATIENCE,
            limits=limits,
            trust_env=False,
            verify=False,
        )

    def ok(self, method, path, **options):
        response = self.request(method, path, **options)
        assert response.is_success, response.text
        return response.json()

    def start(self, prompt, agent="clerk", **more):
        return self.ok("POST", "/runs", json={"agent": agent, "prompt": prompt, **more})["run_id"]

    def show(self, run_id):
        return self.ok("GET", f"/runs/{run_id}")

    @contextmanager
    def watch(self, run_id, headers=None, **query):
        with self.stream("GET", f"/runs/{run_id}/events", params=query, headers=headers) as stream:
            assert stream.headers["Content-Type"].startswith("text/event-stream"), stream.read()
            yield frames(stream.iter_lines())

    def events(self, run_id, headers=None, **query):
        with self.watch(run_id, headers, **query) as stream:
            return list(stream)

    def stopped(self, run_id):
        """The run, once it has paused or ended."""
        return self.events(run_id, until="stop")[-1].data

    def paused(self, payee, agent="clerk"):
        """The ids of a new run that waits to pay, and of its call."""
        run = self.stopped(self.start(f"pay:{payee}", agent))
        return run["run_id"], run["outcome"]["pending"][0]["id"]

    def decide(self, run_id, call_id, approve=True, **more):
        decision = {"call_id": call_id, "approve": approve, **more}
        return self.post(f"/runs/{run_id}/decisions", json={"decisions": [decision]})

    def answer(self, run_id, call_id, result):
        answer = {"call_id": call_id, "result": result}
        return self.post(f"/runs/{run_id}/answers", json={"answers": [answer]})


class Server(ExitStack):
    """A process that serves `service_agents` from `folder`. Index it by a name in `PEOPLE`."""

    def __init__(self, folder, *options, store="runs.db", kind="serve", agents=AGENTS, env=None):
        super().__init__()
        self.folder, self._log, self._callers = folder, folder / f"{unique()}.log", {}
        tokens = folder / f"{unique()}.toml"
        entries = [
            f'[[tokens]]\nname = "{name}"\ntoken = "{token_of(name)}"\n{rest}'
            for name, rest in PEOPLE.items()
        ]
        tokens.write_text("\n".join(["version = 1", *entries]))
        if kind == "serve":
            command = [COMMAND, "serve", *(f"support.service_agents:{name}" for name in agents)]
            command += ["--store", store, "--port", "0", *options]
            command += ["--tokens", tokens] if env is None else []
        else:
            command = [sys.executable, SUPPORT / "service_agents.py", store, tokens]
        inherited = {k: v for k, v in os.environ.items() if k != "CHECKREIN_TOKEN"}
        with self._log.open("wb") as log:
            self.process = subprocess.Popen(
                command,
                cwd=folder,
                env=inherited | (env or {}),
                stdout=log,
                stderr=log,
            )
        self.callback(self.process.wait)
        self.callback(self.process.kill)

    @property
    def log(self):
        return self._log.read_text()

    @property
    def url(self):
        def announced():
            assert self.process.poll() is None, self.log
            return re.search(r"http://\S+(?=\n)", self.log)

        return until(announced)[0]

    def __getitem__(self, name):
        if name not in self._callers:
            self._callers[name] = self.enter_context(Caller(self.url, name and token_of(name)))
        return self._callers[name]

    def reached(self, gate):
        until((self.folder / f"{gate}.reached").exists)

    def open(self, gate):
        (self.folder / gate).touch()

    def paid(self, payee):
        file = self.folder / f"{payee}.paid"
        return file.read_text() if file.exists() else ""


@pytest.fixture(scope="module", params=["serve", "hypercorn on trio"])
def server(request, tmp_path_factory):
    with Server(tmp_path_factory.mktemp("server"), kind=request.param) as running:
        yield running
        assert "Traceback" not in running.log, running.log
        assert token_of("") not in running.log
