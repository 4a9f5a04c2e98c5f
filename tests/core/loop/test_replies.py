"""Replies that are odd, broken or missing."""

import anyio
import pytest

from checkrein import Agent, Budget, Model, Runtime, StopReason, events
from checkrein.models import ModelError, RawCall, Reply
from checkrein.testing import call
from support import VIRTUAL, approve_all, make, notices, of, play, probe, results

pytestmark = VIRTUAL

SLIPS = {
    "invented tool": call("wrok"),
    "wrong type": call("work", n="one"),
    "unknown argument": call("work", m=1),
    "not an object": RawCall("work", "[1]"),
    "cut-off arguments": RawCall("work", '{"n": 1'),
    "deep nesting": RawCall("work", '{"n":' + "[" * 100 + "]" * 100 + "}"),
    "bottomless nesting": RawCall("work", '{"n":' + "[" * 100_000),
    "huge arguments": call("work", n="x" * 1_000_001),
    "lone surrogate": RawCall("w\ud800", '{"n": "\ud800"}'),
    "too many calls": [call("work")] * 1001,
    "length limit": Reply("", [RawCall("work", "{}")], truncated=True),
    "cut-off text": Reply("The answer is", truncated=True),
    "empty": " \n",
    "rejected by the provider": ModelError("tool_use_failed", kind="malformed"),
}


@pytest.mark.parametrize("slip", SLIPS)
async def test_a_slip_is_corrected_and_never_run(slip):
    work = probe("work")
    outcome = await play(make([SLIPS[slip], call("work", n=7), "done"], work))
    assert (outcome.output, work.began) == ("done", [7])
    assert notices(outcome, "correction") or results(outcome)[0].startswith("Not run")


@pytest.mark.parametrize("slip", SLIPS)
async def test_a_slip_that_persists_ends_the_run(slip):
    work = probe("work")
    outcome = await play(make([SLIPS[slip]], work), budget=Budget(tokens=None))
    assert (outcome.reason, outcome.usage.turns) == (StopReason.MODEL_FAILED, 4)
    assert (outcome.output, work.began) == (None, [])


@pytest.mark.parametrize("blank", ["", " \n", "null", "{}"])
async def test_blank_arguments_mean_none(blank):
    work = probe("work")
    outcome = await play(make([RawCall("work", blank), "done"], work))
    assert (work.began, of(outcome, events.ModelReplied)[0].calls[0].arguments) == ([0], {})


async def test_text_shaped_like_a_call_is_flagged_and_not_run():
    work = probe("work")
    outcome = await play(make(['{"name": "work", "arguments": {}}'], work))
    assert (work.began, of(outcome, events.ModelReplied)[0].call_shaped) == ([], True)
    assert "looks like a tool call" in outcome.detail


@pytest.mark.parametrize(
    ("error", "attempts", "advice"),
    [
        (ModelError("busy", kind="transient"), 3, "may help"),
        (ModelError("bad key"), 1, "will not help"),
        (ModelError("no", kind="refused"), 1, "refused"),
        (ModelError("too long", kind="overflow"), 1, "overflows"),
        (RuntimeError("bug"), 1, "will not help"),
    ],
)
async def test_a_failed_model_says_whether_retrying_can_help(error, attempts, advice):
    agent = make([error])
    outcome = await play(agent)
    assert (outcome.reason, advice in outcome.detail) == (StopReason.MODEL_FAILED, True)
    assert (len(agent.model.requests), outcome.usage.turns, outcome.usage.tokens) == (
        attempts,
        1,
        0,
    )


@pytest.mark.parametrize(("asked", "waits"), [(None, [0.5, 1]), (30, [30, 30])])
async def test_retries_back_off(asked, waits):
    times = []

    def script(request):
        times.append(anyio.current_time())
        return ModelError("busy", kind="transient", retry_after=asked)

    await play(make(script))
    for wait, earlier, later in zip(waits, times[:-1], times[1:], strict=True):
        assert wait * (1 if asked else 0.75) - 1e-3 <= later - earlier <= wait + 1e-3


async def test_a_retry_discards_what_streamed_and_pays_for_both_attempts():
    class Flaky(Model):
        async def reply(self, request, on_text):
            on_text("Hel")
            if request.attempt == 1:
                raise ModelError("cut off", kind="transient")
            on_text("lo")
            return Reply("Hello")

    async with Runtime() as runtime:
        run = await runtime.start(Agent("a", model=Flaky()), "go")
        async with run.events() as live:
            kinds = (events.TextDelta, events.ModelFailed)
            seen = [
                (e.attempt, getattr(e, "text", None)) async for e in live if isinstance(e, kinds)
            ]
        outcome = await run.wait()
    assert seen == [(1, "Hel"), (1, None), (2, "Hel"), (2, "lo")]
    assert [m.content for m in outcome.messages if m.role == "assistant"] == ["Hello"]
    charges = [event.tokens for event in of(outcome, (events.ModelFailed, events.ModelReplied))]
    assert (min(charges) > 0, sum(charges)) == (True, outcome.usage.tokens)


@pytest.mark.parametrize(
    "reply", [None, Reply(5), Reply("", ["work"]), Reply("a", opaque={"": print})]
)
async def test_an_adapter_that_returns_nonsense_fails_only_its_run(reply):
    class Broken(Model):
        async def reply(self, request, on_text):
            return reply

    assert (await play(Agent("a", model=Broken()))).reason is StopReason.MODEL_FAILED


async def test_opaque_data_comes_back_unchanged_after_a_pause():
    opaque = {"provider": [{"thinking": "", "signature": "c2ln"}, {"z": 1, "a": 2}]}
    agent = make([Reply("", [call("pay")], opaque=opaque), "done"], probe("pay", approval=True))
    async with Runtime() as runtime:
        await approve_all(runtime, await runtime.run(agent, "go"))
    assert repr(agent.model.requests[1].messages[-2].opaque) == repr(opaque)
