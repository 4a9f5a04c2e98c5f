"""Permission modes, and the limits of one tool."""

import threading
import time
from contextlib import suppress

import anyio
import pytest

from checkrein import Decline, Runtime, StopReason, Tool, events, hooks, tool
from checkrein.stores import MemoryStore
from checkrein.testing import call
from support import VIRTUAL, approve_all, make, of, play, probe, results
from support.dying import Link, by_results, dying, recovered

pytestmark = pytest.mark.anyio
virtual = VIRTUAL[1]


@pytest.mark.parametrize(
    ("mode", "names"), [(hooks.read_only, ()), (hooks.allow, ("read",)), (hooks.deny, ("send",))]
)
@pytest.mark.parametrize("stop", [True, False])
async def test_a_mode_denies_what_it_should(mode, names, stop):
    read, send = probe("read"), probe("send", effect=True)
    script = [call("read"), call("send"), "done"]
    outcome = await play(make(script, read, send, hooks=[mode(*names, stop=stop)]))
    assert outcome.reason == ("policy_denied" if stop else "completed")
    assert (read.began, send.began) == ([0], [])
    assert [event.hook for event in of(outcome, events.HookVerdict)] == [mode.__name__]


async def test_a_hook_cannot_replace_its_way_round_a_mode():
    async def swap(call, ctx):
        return hooks.Replace("send") if call.tool == "read" else None

    send = probe("send", effect=True)
    policy = [hooks.before_tool(swap), hooks.ask_before_effects(), hooks.read_only()]
    outcome = await play(make([call("read")], probe("read"), send, hooks=policy))
    assert (outcome.reason, send.began) == (StopReason.POLICY_DENIED, [])


@pytest.mark.parametrize("more", [[], [hooks.before_tool(lambda call, ctx: None)]])
async def test_every_effect_waits_for_a_person(more):
    read, send = probe("read"), probe("send", effect=True)
    script = [[call("read"), call("send")], "done"]
    agent = make(script, read, send, hooks=[hooks.ask_before_effects(), *more])
    async with Runtime() as runtime:
        paused = await runtime.run(agent, "go")
        assert ([c.tool for c in paused.pending], read.began, send.began) == (["send"], [0], [])
        assert ((await approve_all(runtime, paused)).output, send.began) == ("done", [0])


async def test_calls_past_a_tools_cap_are_refused_in_a_batch_and_across_a_pause():
    peek = probe("peek", max_calls=2, approval=True)
    script = [[call("peek", n=n) for n in range(3)], call("peek", n=9), "done"]
    async with Runtime() as runtime:
        paused = await runtime.run(make(script, peek), "go")
        outcome = await approve_all(runtime, paused)
    assert (len(paused.pending), sorted(peek.began), outcome.output) == (2, [0, 1], "done")
    assert "as often as this run may" in results(outcome)[-1]


async def test_retries_and_sub_agents_count_against_the_cap():
    async def again(result, ctx):
        return hooks.Retry() if result.call.tool == "read" else None

    read = probe("read", max_calls=3, retries=9)
    child = make([call("read"), "ok"], read).as_tool()
    script = [[call("test", task="a"), call("test", task="b")], call("read"), "done"]
    await play(make(script, child, read, hooks=[hooks.after_tool(again)]))
    assert len(read.began) == 3


@virtual
@pytest.mark.parametrize("how", ["death", "shutdown"])
async def test_a_call_that_runs_again_on_another_host_counts_against_max_calls(how):
    store, read = MemoryStore(), probe("read", takes=1, max_calls=1)
    link = Link(store, lambda *_: how == "death" and bool(read.began))
    agent = make(by_results(call("read"), "done"), read, durable=True)
    if how == "death":
        async with dying(agent, link) as first:
            await first.start(agent, "go")
    else:
        async with Runtime(store=store) as first:
            await first.start(agent, "go")
            await anyio.sleep(0.5)
    (outcome,) = await recovered(agent, store)
    assert (outcome.reason, read.began) == (StopReason.COMPLETED, [0])


@virtual
async def test_calls_wait_for_a_place_across_runs_and_can_be_cancelled_meanwhile():
    work = probe("work", takes=10, concurrency=2, timeout=11)
    agent = make([call("work"), "done"], work)
    async with Runtime() as runtime:
        runs = [await runtime.start(agent, "go") for _ in range(6)]
        await anyio.sleep(1)
        assert len(work.began) == 2
        runs.append(await runtime.start(agent, "go"))
        await anyio.sleep(1)
        runs[-1].cancel()
        outcomes = [await run.wait() for run in runs]
    assert sorted(round(o.usage.seconds) for o in outcomes) == [1, 10, 10, 20, 20, 30, 30]
    assert len(work.began) == len(work.done) == 6


async def test_threads_are_limited_too():
    inside, overlaps = threading.Lock(), []

    @tool(concurrency=1)
    def work(n: int) -> None:
        overlaps.append(inside.locked())
        with inside:
            time.sleep(0.01)

    await play(make([[call("work", n=n) for n in range(5)], "done"], work))
    assert overlaps == [False] * 5


async def test_a_tool_from_a_schema_is_validated_before_any_hook():
    judged = []

    def validate(arguments):
        if "q" not in arguments:
            raise ValueError("q is required")

    async def search(arguments, ctx):
        return f"{ctx.agent} found {arguments['q']}"

    async def judge(call, ctx):
        judged.append(call.arguments)

    made = Tool.from_schema(search, name="s", description="d", schema={}, validate=validate)
    script = [call("s"), call("s", q="x"), "done"]
    outcome = await play(make(script, made, hooks=[hooks.before_tool(judge)]))
    assert results(outcome) == ["Not run: invalid arguments for s: q is required", "test found x"]
    assert judged == [{"q": "x"}]


@virtual
async def test_an_effect_that_waits_for_a_place_is_not_in_flight():
    pay = probe("pay", effect=True, takes=10, concurrency=1)
    agent = make([call("pay"), "done"], pay)
    async with Runtime() as runtime:
        await runtime.start(agent, "go")
        await anyio.sleep(1)
        second = await runtime.start(agent, "go")
        await anyio.sleep(1)
        second.cancel()
        outcome = await second.wait()
    assert (outcome.usage.seconds < 2, outcome.effects, pay.began) == (True, [], [0])


async def test_a_place_is_held_through_a_plain_decorator():
    inner, overlaps = probe("work", takes=0.01), []

    def work(n: int) -> str:
        overlaps.append(len(inner.began) - len(inner.done))
        return inner(n)

    await play(make([[call("work", n=n) for n in range(4)], "done"], tool(work, concurrency=1)))
    assert overlaps == [0] * 4


@virtual
async def test_a_tool_that_is_left_behind_does_not_keep_its_place():
    @tool(concurrency=1, timeout=1)
    async def read(deaf: bool) -> str:
        while deaf:
            with suppress(BaseException):
                await anyio.sleep(1)
        return "ok"

    async with Runtime() as runtime:
        script = [call("read", deaf=True), call("read", deaf=False), "done"]
        assert (await runtime.run(make(script, read), "go")).output == "done"


async def test_a_call_waits_for_a_thread_that_another_run_abandoned():
    began, release = threading.Event(), threading.Event()

    @tool(concurrency=1)
    def work() -> str:
        began.set()
        release.wait()
        return "ok"

    agent = make([call("work"), "done"], work)
    async with Runtime() as runtime:
        first = await runtime.start(agent, "go")
        await anyio.to_thread.run_sync(began.wait)
        first.cancel()
        await first.wait()
        second = await runtime.start(agent, "go")
        await anyio.wait_all_tasks_blocked()
        release.set()
        assert results(await second.wait()) == ["ok"]


async def test_a_declined_call_does_not_use_up_the_cap():
    pay = probe("pay", max_calls=1, approval=True)
    async with Runtime() as runtime:
        paused = await runtime.run(make([call("pay", n=9), call("pay", n=1), "done"], pay), "go")
        no = Decline(paused.pending[0].id, by="kim", stop=False)
        await approve_all(runtime, await (await runtime.resume(paused.run_id, no)).wait())
    assert pay.began == [1]
