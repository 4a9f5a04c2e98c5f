"""A PostgreSQL cluster that a test may stop, and a proxy in front of one that loses things."""

import os
import shutil
import socket
import subprocess
import tempfile
import threading
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest
from psycopg.conninfo import conninfo_to_dict, make_conninfo

from support.databases import BINARIES


class Cluster:
    """Left to its own settings, it would lose the last commits."""

    def __init__(self, folder):
        self.folder, self.data = folder, Path(folder, "data")
        self.url = f"host={folder} user=test dbname=postgres"

    def run(self, program, *arguments):
        command = [Path(os.environ[BINARIES], program), "-D", self.data, *arguments]
        user = Path(self.folder).owner() if os.getuid() == 0 else None
        subprocess.run(command, check=True, user=user, cwd=self.folder, stdout=subprocess.DEVNULL)

    def start(self, settings=""):
        settings += f" -k {self.folder} -c listen_addresses= -c fsync=off -c synchronous_commit=off"
        self.run("pg_ctl", "-l", f"{self.folder}/log", "-o", settings, "start")

    def stop(self, mode="fast"):
        self.run("pg_ctl", "-m", mode, "stop")

    def restart(self, mode="fast", seconds=1.0):
        self.stop(mode)
        time.sleep(seconds)
        self.start()

    @contextmanager
    def standby(self):
        with _cluster() as copy:
            copy.run("pg_basebackup", "-d", self.url, "-R", "-c", "fast", "--no-sync")
            copy.start()
            yield copy


@contextmanager
def _cluster():
    with tempfile.TemporaryDirectory() as folder:
        if os.getuid() == 0:
            shutil.chown(folder, "postgres")
        made = Cluster(folder)
        try:
            yield made
        finally:
            if (made.data / "postmaster.pid").exists():
                made.stop("immediate")


@pytest.fixture
def cluster():
    if not os.environ.get(BINARIES):
        pytest.skip(f"needs PostgreSQL's programs: set {BINARIES}")
    with _cluster() as made:
        made.run("initdb", "-U", "test", "-A", "trust", "-E", "UTF8", "--no-sync")
        made.start()
        yield made


class Proxy:
    """Passes on connections to a server. `url` leads through it."""

    def __init__(self, url):
        self.lead_to(url)
        self._listener = socket.create_server(("127.0.0.1", 0))
        port = self._listener.getsockname()[1]
        self.url = make_conninfo(url, host="127.0.0.1", port=port, sslmode="disable")
        self.connections = 0
        self.is_silent = False
        """New connections get no answer."""
        self.lost = 0
        self._sockets, self._stalled, self._losses = [], set(), []
        threading.Thread(target=self._accept, daemon=True).start()

    def lead_to(self, url):
        given = conninfo_to_dict(url)
        self._server = given["host"], int(given.get("port", 5432))

    def stall(self):
        """The connections made so far stay open, and pass nothing more."""
        self._stalled.update(self._sockets)

    def lose_answer(self, marker, *, late=0.0):
        """Cut off the next client that commits after sending `marker`.

        The server gets its commit all the same, `late` seconds afterwards.
        """
        self._losses.append((marker, late))

    def close(self):
        for each in self._listener, *self._sockets:
            _cut(each)
            each.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                self._sockets.append(client)
                self.connections += 1
                if not self.is_silent:
                    self._join(client)

    def _join(self, client):
        host, port = self._server
        is_local = host.startswith("/")
        self._sockets.append(
            server := socket.socket(socket.AF_UNIX if is_local else socket.AF_INET)
        )
        try:
            server.connect(f"{host}/.s.PGSQL.{port}" if is_local else (host, port))
        except OSError:
            return _cut(client)
        for ends in (client, server), (server, client):
            threading.Thread(target=self._pass_on, args=ends, daemon=True).start()
        return None

    def _pass_on(self, source, target):
        sent = b""
        with suppress(OSError):
            while data := source.recv(65536):
                if source in self._stalled:
                    continue
                sent = data if b"BEGIN" in data else sent + data
                if b"COMMIT\0" in data and data[:1] == b"Q" and self._is_to_lose(sent):
                    _cut(source)
                    self.lost += 1
                    time.sleep(self._losses.pop(0)[1])
                target.sendall(data)
        with suppress(OSError):
            target.shutdown(socket.SHUT_WR)

    def _is_to_lose(self, sent):
        return self._losses and self._losses[0][0] in sent


def _cut(connection):
    with suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)


@contextmanager
def proxied(url):
    proxy = Proxy(url)
    try:
        yield proxy
    finally:
        proxy.close()
