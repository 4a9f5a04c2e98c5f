"""A damaged record in a store, through every call that reads one.

An input is lines: the run's status, its record's data, and its events in the ledger.
"""

from collections.abc import Awaitable, Callable
from functools import cache
from typing import Any

import anyio
import msgspec
from trio.testing import MockClock

from checkrein import Agent, Approve, Budget, NotResumable, Outcome, Runtime, hooks, tool
from checkrein.stores import MemoryStore, RunRecord, Store, Write
from checkrein.testing import ScriptedModel, call
from support import SlowStore, approve_all

RUN = "the-run"


@tool(effect=True, approval=True)
async def pay(cents: int) -> str:
    return "paid to secret-1"


async def look(place: str) -> str:
    return "nothing"


_HELPER = Agent("helper", model=ScriptedModel([call("pay", cents=2), "Paid."]), tools=[pay])
AGENT = Agent(
    "payer",
    model=ScriptedModel(
        [[call("look", place="a"), call("pay", cents=1)], call("helper", task="Pay"), "[1]"]
    ),
    tools=[look, pay, _HELPER.as_tool()],
    hooks=[hooks.redact(r"secret-\d")],
    budget=Budget(cost=5),
    output=list[int],
    durable=True,
)
_BYSTANDER = Agent("bystander", model=ScriptedModel(["Fine."]))


def virtually(main: Callable[..., Awaitable[Any]], *arguments: Any) -> Any:
    """On a clock that jumps, so that a hang shows at once."""

    async def bounded() -> Any:
        with anyio.fail_after(120):
            return await main(*arguments)

    options = {"clock": MockClock(autojump_threshold=0)}
    return anyio.run(bounded, backend="trio", backend_options=options)


@cache
def seeds() -> list[bytes]:
    """Every record that a real run writes on its way through two approvals, whole and in parts."""
    whole, heads = _records(_Whole), _records(SlowStore)
    stub = b'running\n{"version":1}\n' + b"\n".join(whole[-1].split(b"\n")[2:-1])
    return [*(b"\n".join(each.split(b"\n")[:2]) for each in whole), *whole[::3], *heads, stub]


class _Whole(SlowStore):
    parts = Store.parts


def _records(kind: type[SlowStore]) -> list[bytes]:
    """Lines: the status, the record, the events, and each part as `@NAME DATA`."""
    found, ledger, parts = [], [], {}

    async def note(operation: str, write: object) -> None:
        if isinstance(write, Write):
            ledger[write.first_event :] = write.events
            parts.update(write.parts or {})
            if record := write.record:
                kept = [b"@%s %s" % (name.encode(), data) for name, data in parts.items() if data]
                found.append(b"\n".join([record.status.encode(), record.data, *ledger, *kept]))

    async def main() -> None:
        async with Runtime(store=kind(note)) as runtime:
            outcome = await runtime.run(AGENT, "Pay secret-2", run_id=RUN)
            while outcome.pending:
                outcome = await approve_all(runtime, outcome)
        assert outcome.output == [1]

    virtually(main)
    return found


def check(data: bytes) -> str:
    """Each call gives a typed result or its documented refusal, and other runs go on."""
    status, record, *lines = [*data.split(b"\n"), b""]
    events = [line for line in lines if line and line[:1] != b"@"]
    named = (line[1:].partition(b" ") for line in lines if line[:1] == b"@")
    parts = {name.decode(errors="replace"): part for name, _, part in named}
    status = status.decode() if status in (b"running", b"ended") else "paused"

    async def main(act: Callable[[Runtime], Awaitable[str]]) -> str:
        store, expires = MemoryStore(), 1e10 if status == "paused" else None
        saved = RunRecord(RUN, 1, status, AGENT.name, None, 0.0, 0.0, None, expires, record)
        await store.write([Write(RUN, "a lost host", 1, saved, 0, events, parts=parts)])
        async with Runtime([AGENT], store=store) as runtime:
            try:
                result = await act(runtime)
            except NotResumable as refusal:
                result = refusal.why
            await _read(runtime)
            assert (await runtime.run(_BYSTANDER, "Hi")).output == "Fine."
            return result

    virtually(main, _cancel)
    return virtually(main, go_on)


async def go_on(runtime: Runtime) -> str:
    for run in await runtime.recover():
        _typed(await run.wait())
    pending = outcome.pending if (outcome := await _read(runtime)) else []
    run = await runtime.resume(RUN, *(Approve(each.id, by="sam") for each in pending))
    return _typed(await run.wait())


async def _cancel(runtime: Runtime) -> str:
    run = await runtime.cancel(RUN, by="sam", reason="enough")
    return _typed(await run.wait()) if run else "ended"


async def _read(runtime: Runtime) -> Outcome | None:
    try:
        return await runtime.outcome(RUN)
    except ValueError as error:
        assert str(error).startswith(f"Run {RUN} cannot be read: its record "), repr(error)
        return None


def _typed(outcome: Outcome) -> str:
    assert msgspec.json.decode(msgspec.json.encode(outcome))["reason"] == outcome.reason
    return outcome.reason
