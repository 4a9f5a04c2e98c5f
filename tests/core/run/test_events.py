"""The trace, its live view, and `tell`."""

import anyio
import msgspec
import pytest

from checkrein import Approve, Budget, Overloaded, Runtime, events, hooks
from checkrein.models import ModelError
from checkrein.testing import call
from support import VIRTUAL, approve_all, make, play, probe

pytestmark = VIRTUAL


async def read(run):
    async with run.events() as live:
        return [event async for event in live]


def without_text(seen):
    return [event for event in seen if not isinstance(event, events.TextDelta)]


async def test_the_trace_tells_the_story_in_order_and_round_trips_as_json():
    outcome = await play(make([call("work"), "done"], probe("work", takes=3)))
    encoded = msgspec.json.encode(outcome)
    assert " ".join(event["type"] for event in msgspec.json.decode(encoded)["trace"]) == (
        "run_started notice model_called model_replied tool_started tool_finished "
        "model_called model_replied run_stopped"
    )
    assert msgspec.json.decode(encoded, type=type(outcome)) == outcome
    assert outcome.trace[-1].at - outcome.trace[0].at == pytest.approx(3, abs=0.01)


async def test_readers_see_the_trace_and_the_streamed_text_whenever_they_come():
    async with Runtime() as runtime:
        run = await runtime.start(make([call("work"), "a rather long answer"], probe("work")), "go")
        seen, outcome = await read(run), await run.wait()
        assert without_text(seen) == outcome.trace == await read(run)
    deltas = [event.text for event in seen if isinstance(event, events.TextDelta)]
    assert ("".join(deltas), len(deltas)) == ("a rather long answer", 3)


async def test_a_resumed_stretch_shows_only_its_own_events():
    async with Runtime() as runtime:
        paused = await runtime.run(make([call("pay"), "done"], probe("pay", approval=True)), "go")
        run = await runtime.resume(paused.run_id, Approve(paused.pending[0].id, by="sam"))
        assert paused.trace + without_text(await read(run)) == (await run.wait()).trace


async def test_a_slow_or_departed_reader_does_not_hold_up_the_run():
    async with Runtime() as runtime:
        run = await runtime.start(make([call("work"), "done"], probe("work", takes=1)), "go")
        async with run.events() as departing:
            await anext(departing)
        async with run.events() as slow:
            first = await anext(slow)
            outcome = await run.wait()
            assert without_text([first, *[event async for event in slow]]) == outcome.trace
    assert outcome.usage.seconds == pytest.approx(1, abs=0.01)


async def test_a_timeout_around_the_next_event_loses_nothing():
    async with Runtime() as runtime:
        run = await runtime.start(make([call("work"), "done"], probe("work", takes=5)), "go")
        seen, timeouts = [], 0
        async with run.events() as live:
            while not (seen and isinstance(seen[-1], events.RunStopped)):
                with anyio.move_on_after(0.7) as scope:
                    seen.append(await anext(live))
                timeouts += scope.cancelled_caught
        assert (without_text(seen), timeouts) == ((await run.wait()).trace, 7)


async def tell_after(seconds, agent):
    async with Runtime() as runtime:
        run = await runtime.start(agent, "go")
        if seconds:
            await anyio.sleep(seconds)
        run.tell("and hurry")
        outcome = await run.wait()
        return await approve_all(runtime, outcome) if outcome.pending else outcome


async def slow_answer(request):
    await anyio.sleep(2)
    return f"answer {request.turn}"


async def test_tell_straight_after_start_reaches_the_first_call():
    agent = make(["done"])
    await tell_after(0, agent)
    assert [request.messages[-1].content for request in agent.model.requests] == ["and hurry"]


async def test_tell_comes_after_the_results_and_survives_a_pause():
    tools = probe("work", takes=2), probe("pay", approval=True)
    agent = make([[call("work"), call("pay")], "done"], *tools)
    await tell_after(1, agent)
    assert [m.content for m in agent.model.requests[1].messages[-3:]] == ["ok", "ok", "and hurry"]


async def test_a_run_about_to_finish_takes_another_turn_within_budget():
    assert (await tell_after(1, make(slow_answer))).output == "answer 2"
    outcome = await tell_after(1, make(slow_answer, budget=Budget(turns=1)))
    assert (outcome.limit, outcome.output) == ("turns", "answer 1")
    assert outcome.messages[-1].content == "and hurry"


async def test_unread_messages_are_bounded():
    async with Runtime() as runtime:
        run = await runtime.start(make(["done"]), "go")
        for _ in range(100):
            run.tell("more")
        with pytest.raises(Overloaded, match="100 unread"):
            run.tell("too many")


@pytest.mark.parametrize("during", ["a hook", "a back-off"])
async def test_tell_reaches_a_call_that_was_being_prepared(during):
    @hooks.before_model
    async def slow(request, ctx):
        await anyio.sleep(2 * (during == "a hook"))

    def script(request):
        first_try = during == "a back-off" and request.attempt == 1
        return (
            ModelError("busy", kind="transient", retry_after=2)
            if first_try
            else request.messages[-1].content
        )

    outcome = await tell_after(1, make(script, hooks=[slow]))
    assert (outcome.output, outcome.usage.turns) == ("and hurry", 1)
