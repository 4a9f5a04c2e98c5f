"""One host process, for test_processes.py. The world is a file with a line for each effect.

Usage: host.py STORE WORLD BACKEND COMMAND [durable] [SIGNAL:POINT]
"""

import os
import signal
import sys

import anyio

from checkrein import Agent, Approve, NotResumable, Runtime, tool
from checkrein.testing import ScriptedModel, call
from support.databases import open_store

LEASE = 2


def build(world, *, durable=False, at=lambda point: None):
    def note(line):
        with open(world, "a") as file:
            print(line, file=file)

    def count() -> None:
        note("count")

    @tool(effect=True, approval=not durable)
    def submit() -> str:
        note("submit")
        at("after effect")
        return "order 1"

    def script(request):
        return "done" if any(m.role == "tool" for m in request.messages) else batch

    batch = [call("count"), call("submit")]
    return Agent("orders", model=ScriptedModel(script), tools=[count, submit], durable=durable)


async def main(address, world, command, *options):
    def at(point):
        for name in "KILL", "STOP":
            if f"{name}:{point}" in remaining:
                remaining.clear()
                os.kill(os.getpid(), signal.Signals[f"SIG{name}"])

    async def write(writes):
        (first, *_) = writes
        async with turn:
            at("before intent" if first.intent else "")
            receipts = await real_write(writes)
            at("after intent" if first.intent else "after result" if first.results else "")
        return receipts

    async def renew(host, seconds):
        async with turn:
            return await real_renew(host, seconds)

    turn = anyio.Lock()  # so as never to freeze in a transaction, which would lock the database
    remaining, store = list(options), open_store(address)
    real_write, real_renew, store.write, store.renew = store.write, store.renew, write, renew
    agent = build(world, durable="durable" in options, at=at)
    async with Runtime([agent], store=store, lease=LEASE) as runtime:
        if command == "hang":
            hung = Agent("hung", model=ScriptedModel(lambda _: anyio.sleep_forever()))
            run = await runtime.start(hung, "go", run_id="r")
            print("ready", flush=True)
        elif command == "start":
            run = await runtime.start(agent, "go", run_id="r")
        else:
            (pending,) = (await runtime.outcome("r")).pending
            print("ready", flush=True)
            await anyio.to_thread.run_sync(sys.stdin.read)
            try:
                run = await runtime.resume("r", Approve(pending.id, by=f"person {os.getpid()}"))
            except NotResumable as refusal:
                return print(refusal.why)
        outcome = await run.wait()
        return print(outcome.reason, "saved" if outcome.persisted else "unsaved")


if __name__ == "__main__":
    anyio.run(main, *sys.argv[1:3], *sys.argv[4:], backend=sys.argv[3])
