"""A process tool that never began changed nothing, and none outlives its host."""

import contextlib
import os
import resource
import signal
import subprocess
import sys
import threading
import time

import psutil
import pytest

from checkrein import Context, Runtime, tool
from checkrein.testing import call
from support import make, play, results, statuses


@tool(isolation="process", effect=True)
def pay(ctx: Context) -> None:
    os._exit(3)


class FailsToLoad:
    def __init__(self, *recipe):
        self.recipe = recipe

    def __reduce__(self):
        return self.recipe


def refuse(*args, **kwargs):
    raise RuntimeError("can't start new thread")


@pytest.mark.anyio
@pytest.mark.parametrize(
    ("deps", "broken", "said"),
    [
        (threading.Lock(), None, "cannot pickle"),
        (FailsToLoad(int, ("many",)), None, "could not start: ValueError"),
        (FailsToLoad(os._exit, (7,)), None, "could not start: it ended with status 7"),
        (None, (sys, "executable", "/no/such/python"), "could not start: FileNotFoundError"),
        (b"x" * 500_000, (sys, "executable", "false"), "could not start: it ended with status 1"),
        (None, (threading.Thread, "start", refuse), "new thread"),
    ],
    ids=["pickling", "unpickling", "early death", "no program", "unread request", "no thread"],
)
@pytest.mark.long(keep=7)
async def test_an_effect_that_never_began_has_failed(monkeypatch, deps, broken, said):
    if broken:
        monkeypatch.setattr(*broken)
    outcome = await play(make([call("pay"), "done"], pay), deps=deps)
    assert (outcome.reason, statuses(outcome)) == ("completed", [("pay", "failed")])
    assert said in results(outcome)[0]


@pytest.mark.anyio
async def test_an_effect_that_found_no_file_descriptor_has_failed():
    before = resource.getrlimit(resource.RLIMIT_NOFILE)
    async with Runtime() as runtime:
        resource.setrlimit(resource.RLIMIT_NOFILE, (3, before[1]))
        try:
            outcome = await runtime.run(make([call("pay"), "done"], pay), "go")
        finally:
            resource.setrlimit(resource.RLIMIT_NOFILE, before)
    assert statuses(outcome) == [("pay", "failed")]
    assert "Too many open files" in results(outcome)[0]


@pytest.mark.anyio
async def test_an_effect_that_died_once_it_had_begun_is_unknown():
    assert statuses(await play(make([call("pay"), "done"], pay))) == [("pay", "unknown")]


HOST = """
import os, signal, subprocess, sys, time
from checkrein import Agent, tool
from checkrein.testing import ScriptedModel, call

def spin():
    child = subprocess.Popen(["sleep", "60"])
    print(os.getpid(), child.pid, file=sys.stderr, flush=True)
    sum(range(10**11))

@tool(isolation="process")
def work() -> None:
    spin()

def fork(*_):
    if not os.fork():
        print(os.getpid(), file=sys.stderr, flush=True)
        time.sleep(60)
        os._exit(0)

if __name__ == "__main__":
    signal.signal(signal.SIGUSR1, fork)
    Agent("a", model=ScriptedModel([call("work")]), tools=[work]).run_sync("go")
elif sys.argv[1] == "importing":
    spin()
"""


def is_running(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


@pytest.mark.parametrize("when", ["working", "importing", "forked"])
@pytest.mark.long(keep=2)
def test_a_tool_that_is_busy_in_c_dies_with_its_host_and_so_do_its_children(tmp_path, when):
    (script := tmp_path / "script.py").write_text(HOST)
    command = [sys.executable, "-Wignore::DeprecationWarning", script, when]  # for the fork
    with subprocess.Popen(command, stderr=subprocess.PIPE) as host:
        family = [psutil.Process(int(pid)) for pid in host.stderr.readline().split()]
        forks = []
        try:
            if when == "forked":
                host.send_signal(signal.SIGUSR1)
                forks.append(psutil.Process(int(host.stderr.readline())))
            assert list(map(is_running, family)) == [True, True]
            host.kill()
            give_up = time.monotonic() + 10
            while any(map(is_running, family)):
                assert time.monotonic() < give_up
                time.sleep(0.01)
        finally:
            host.kill()
            for process in filter(is_running, family + forks):
                process.kill()
