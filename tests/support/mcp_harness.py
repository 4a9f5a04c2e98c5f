"""Starts and watches the server in mcp_server.py. Test modules import its fixtures."""

import json
import os
import signal
import subprocess
import sys

import psutil
import pytest

from checkrein_adapters.mcp import MCPClient
from support import make, play
from support.mock_openai import until
from support.paths import SUPPORT

SERVER = SUPPORT / "mcp_server.py"


def offer(name, schema=None, **hints):
    return {"name": name, "inputSchema": schema or {"type": "object"}, "annotations": hints}


TOOLS = [
    offer("read", readOnlyHint=True),
    offer("set", idempotentHint=True),
    {"name": "append", "inputSchema": {"type": "object"}},
    offer("count", {"type": "object", "properties": {"n": {"type": "integer"}}}, readOnlyHint=True),
]


class Peer:
    def __init__(self, folder, transport):
        folder.mkdir()
        (folder / "log").touch()
        self.folder, self.is_http = folder, transport == "http"
        self.command = [sys.executable, "-S", str(SERVER), str(folder)]
        self.port, self.process, self.clients = 0, None, []
        self.lists(*TOOLS)
        self.start()

    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}/mcp"

    def client(self, **options):
        self.clients.append(MCPClient(self.url if self.is_http else self.command, **options))
        return self.clients[-1]

    def lists(self, *tools):
        (self.folder / "tools.json").write_text(json.dumps(tools))

    def quirk(self, *names):
        for name in names:
            (self.folder / name).touch()

    def set(self, **settings):
        for name, value in settings.items():
            (self.folder / name).write_text(json.dumps(value))

    def saw(self, kind):
        lines = (self.folder / "log").read_text().split("\n")[:-1]
        return [value for found, value in map(json.loads, lines) if found == kind]

    @property
    def calls(self):
        return [params["name"] for params in self.saw("tools/call")]

    def start(self):
        """Over stdio, that is up to the client."""
        if self.is_http:
            self._reap()
            self.process = subprocess.Popen(
                [*self.command, str(self.port)], stdin=subprocess.PIPE, stdout=subprocess.PIPE
            )
            self.port = int(self.process.stdout.readline())

    async def kill(self):
        os.kill(pid := self.saw("started")[-1], signal.SIGKILL)
        self._reap()
        await until(lambda: not psutil.pid_exists(pid))

    def close(self):
        for client in self.clients:
            client.close()
        self._reap()

    def _reap(self):
        if self.process is not None:
            with self.process:
                self.process.kill()


def alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.fixture
def peers(tmp_path):
    made = []

    def another(transport):
        made.append(Peer(tmp_path / f"peer{len(made)}", transport))
        return made[-1]

    yield another
    for peer in made:
        peer.close()


@pytest.fixture(params=["stdio", "http"])
def peer(request, peers):
    return peers(request.param)


async def ask(tools, *steps, **options):
    """One run in which the model makes these calls, turn by turn."""
    return await play(make([*steps, "done"], *tools, **options))
