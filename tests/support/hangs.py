"""A host in which everything hangs. The deadline tests run it and read what it prints."""

import os
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

import anyio

from checkrein import Agent, Budget, Runtime, hooks, tool
from checkrein.testing import ScriptedModel, call


async def awaits() -> None:
    await anyio.sleep_forever()


def blocks() -> None:
    threading.Event().wait()


async def swallows() -> None:
    while True:
        try:
            await anyio.sleep(0.01)
        except anyio.get_cancelled_exc_class():
            pass


async def swallows_everything() -> None:
    while True:
        try:  # noqa: SIM105
            await anyio.sleep(0.01)
        except BaseException:
            pass


@tool(isolation="process")
def spins(report_to: str) -> None:
    child = subprocess.Popen([sys.executable, "-c", "while True: pass"])
    Path(report_to).write_text(f"{os.getpid()} {child.pid}")
    while True:
        pass


def agent(script, *tools, given=()):
    model = ScriptedModel(script)
    return Agent("a", model=model, tools=tools, hooks=given, budget=Budget(seconds=3))


async def calls_while_idle():
    """How many Python calls the loop's thread makes in a fifth of a second with nothing to do."""
    calls = []
    sys.setprofile(lambda *_: calls.append(1))
    await anyio.sleep(0.2)
    sys.setprofile(None)
    return len(calls)


async def main(pids):
    agents = [agent([call(f.__name__)], f) for f in (awaits, blocks, swallows, swallows_everything)]
    agents += [
        agent([call("spins", report_to=str(pids))], spins),
        agent(lambda request: swallows()),
        agent(["hi"], given=[hooks.before_model(lambda *_: blocks())]),
        agent(["hi"], given=[hooks.before_model(lambda *_: swallows())]),
    ]
    async with Runtime(cleanup=0.2) as runtime:
        for run in [await runtime.start(each, "go") for each in agents]:
            print((await run.wait()).limit)
        await anyio.sleep(0.6)
        calls = min([await calls_while_idle() for _ in range(3)])
    print(pids.read_text())
    print("loop wakings while idle:", "few" if calls < 1000 else calls)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        anyio.run(main, Path(folder, "pids"), backend=sys.argv[1])
