"""Watching a runtime from outside: observers, and the handles of live runs."""

import contextlib

import anyio
import pytest

from checkrein import RunExists, Runtime, events
from checkrein.observers import Observer, Watcher
from checkrein.testing import call
from support import VIRTUAL, approve_all, make, probe

pytestmark = VIRTUAL


class Diary(Observer, Watcher):
    def __init__(self):
        self.events, self.entries = [], []

    def watch(self, stretch):
        self.entries.append(stretch.notes.get("note", "first"))
        stretch.notes.update(note="again", unfit=object())
        self.notes = stretch.notes
        return self

    def event(self, event):
        self.events.append(event)
        self.notes["count"] = len(self.events)

    def around(self, call_id):
        self.entries.append("tool" if call_id else "model")
        return contextlib.nullcontext()

    def close(self, outcome):
        self.entries.append(outcome.reason)


class Broken(Observer):
    def __init__(self, method):
        self.method = method

    def watch(self, stretch):
        watcher = Watcher() if self.method != "watch" else 1 / 0
        setattr(watcher, self.method, lambda *_: 1 / 0)
        return watcher


@pytest.mark.parametrize("method", ["watch", "event", "around", "close"])
async def test_an_observer_sees_every_stretch_even_beside_a_broken_one(method, caplog):
    diary, agent = Diary(), make([call("peek"), "done"], probe("peek", approval=True))
    async with Runtime(observers=[Broken(method), diary]) as runtime:
        outcome = await approve_all(runtime, await runtime.run(agent, "go"))
    assert diary.events == outcome.trace
    assert " ".join(diary.entries) == "first model awaiting_approval again tool model completed"
    assert "An observer raised ZeroDivisionError" in caplog.text


async def test_a_live_run_can_be_found_told_and_read_from_any_event():
    agent = make([call("peek"), "done"], probe("peek", approval=True, takes=10))
    async with Runtime(max_running=1) as runtime:
        paused = await runtime.run(agent, "go", run_id="r", owner="ada", reference="T-1")
        assert (runtime.live("r"), runtime.live_runs(), runtime.accepting) == (None, [], True)
        async with anyio.create_task_group() as group:
            group.start_soon(lambda: approve_all(runtime, paused, owner="ada"))
            await anyio.sleep(4)
            run = runtime.live("r")
            assert (run.agent, run.owner, run.budget) == (agent, "ada", agent.budget)
            assert (run.usage.seconds, runtime.accepting) == (pytest.approx(4), False)
            await runtime.tell("r", "hurry")
            async with run.events(first=2) as live:
                read = [event async for event in live if not isinstance(event, events.TextDelta)]
        trace = (await run.wait()).trace
        assert (read, trace[0].reference) == (trace[2:], "T-1")
        assert agent.model.requests[-1].messages[-1].content == "hurry"
        with pytest.raises(ValueError, match="part of a URL"):
            await runtime.start(agent, "go", run_id="..")
        with pytest.raises(RunExists):
            await runtime.start(agent, "go", run_id="r")
