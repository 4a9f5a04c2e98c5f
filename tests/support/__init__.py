"""What the runtime's tests share."""

import anyio
import msgspec
import pytest
from msgspec.structs import replace

from checkrein import Agent, Approve, Runtime, StopReason, events, tool
from checkrein.stores import MemoryStore, Store
from checkrein.testing import ScriptedModel

VIRTUAL = [pytest.mark.anyio, pytest.mark.virtual_time]


class Recording(ScriptedModel):
    """A scripted model that keeps its requests and, like a provider, rejects a broken history."""

    def __init__(self, script, **options):
        super().__init__(script, **options)
        self.requests = []

    async def reply(self, request, on_text):
        self.requests.append(request)
        assert_paired(request.messages)
        return await super().reply(request, on_text)


class WholeStore(MemoryStore):
    """Like a store written for release 1, it knows neither parts nor labels."""

    parts = Store.parts

    async def write(self, writes):
        return await super().write([replace(each, parts=None, labels=None) for each in writes])


class Wrapper(Store):
    """Written for release 1, it passes on the methods that a store had then."""

    def __init__(self, store):
        self.store = store


for method in Store.__abstractmethods__:
    setattr(Wrapper, method, lambda self, *a, name=method, **k: getattr(self.store, name)(*a, **k))
Wrapper.__abstractmethods__ = frozenset()


class SlowStore(MemoryStore):
    """Awaits `before(operation, argument)` ahead of each operation: to delay, hang or fail it."""

    parts = MemoryStore.parts

    def __init__(self, before):
        super().__init__()
        self.before = before

    async def load(self, run_id):
        await self.before("load", run_id)
        return await super().load(run_id)

    async def claim(self, run_id, revision, host):
        await self.before("claim", run_id)
        return await super().claim(run_id, revision, host)

    async def write(self, writes):
        for write in writes:
            kind = "intent" if write.intent else "result" if write.results else "events"
            status = write.record.status if write.record else kind
            await self.before(kind if status == "running" and kind != "events" else status, write)
        return await super().write(writes)


def make(script, *tools, **options):
    return Agent("test", model=Recording(script), tools=tools, **options)


def probe(name, *, takes=0, raises=None, returns="ok", **options):
    """A tool that lists the `n` of each call in `.began`, and in `.done` if it got to the end."""

    async def body(n: int = 0) -> str:
        made.began.append(n)
        await anyio.sleep(takes)
        if raises is not None:
            raise raises
        made.done.append(n)
        return returns

    made = tool(body, name=name, **options)
    made.began, made.done = [], []
    return made


async def play(agent, prompt="go", *, store=None, **options):
    async with Runtime(store=store) as runtime:
        return checked(await runtime.run(agent, prompt, **options))


async def approve_all(runtime, outcome, **options):
    decisions = [Approve(pending.id, by="sam") for pending in outcome.pending]
    return checked(await (await runtime.resume(outcome.run_id, *decisions, **options)).wait())


def checked(outcome):
    """What holds for every outcome."""
    assert msgspec.json.decode(msgspec.json.encode(outcome))["reason"] == outcome.reason
    stops = of(outcome, events.RunStopped)
    assert stops[-1].reason is outcome.reason
    if not outcome.reason.is_pause:
        assert_paired(outcome.messages)
        assert outcome.pending == []
    assert (outcome.limit is not None) == (outcome.reason is StopReason.BUDGET_EXHAUSTED)
    return outcome


def assert_paired(messages):
    waiting, seen = [], set()
    for message in messages:
        if message.role == "tool":
            assert message.call_id == waiting.pop(0)
        else:
            assert not waiting, f"calls without results: {waiting}"
            waiting = [call.id for call in message.calls]
            assert len(seen | set(waiting)) == len(seen) + len(waiting), "an id was used twice"
            seen.update(waiting)
    assert not waiting, f"calls without results: {waiting}"


def of(outcome, kind):
    return [event for event in outcome.trace if isinstance(event, kind)]


def results(outcome):
    return [message.content for message in outcome.messages if message.role == "tool"]


def notices(outcome, kind):
    return [event.text for event in of(outcome, events.Notice) if event.kind == kind]


def statuses(outcome):
    return [(effect.tool, effect.status) for effect in outcome.effects]
