import anyio
import pytest

from checkrein import Agent, Approve, Budget, Message, Runtime, StopReason, ToolCall, events, hooks
from checkrein.models import ModelError, Reply
from checkrein.testing import call
from support import VIRTUAL, Recording, checked, make, of, play, probe, results

pytestmark = VIRTUAL


class Small(Recording):
    """It overflows past `chars`, as a provider would."""

    def __init__(self, script, chars, *, known=False, summary="the gist"):
        super().__init__(lambda request: summary if request.summarising else script(request))
        self.chars, self.overflows = chars, []
        self.context_window = chars // 4 if known else None

    async def reply(self, request, on_text):
        if (size := sum(len(message.content) for message in request.messages)) > self.chars:
            self.overflows.append(size)
            raise ModelError("too long", kind="overflow")
        return await super().reply(request, on_text)


def reader(turns, thoughts=""):
    def script(request):
        calls = [call("read", n=request.turn), call("read", n=-request.turn)]
        return Reply(thoughts, calls, opaque={"r": 1}) if request.turn < turns else "done"

    return script


def agent_on(model, returns="x" * 1000, **options):
    return Agent("a", model=model, tools=[probe("read", returns=returns)], **options)


@pytest.mark.parametrize("known", [True, False])
async def test_old_results_are_cleared_first(known):
    model = Small(reader(12), 10_000, known=known)
    outcome = await play(agent_on(model))
    assert (outcome.output, outcome.usage.turns, bool(model.overflows)) == ("done", 12, not known)
    assert {event.summarised for event in of(outcome, events.Compacted)} == {0}
    assert all(request.messages[-1].content == "x" * 1000 for request in model.requests[1:])
    assert outcome.messages[2].opaque is None
    assert outcome.messages[-4].opaque == {"r": 1}
    assert {event.result for event in of(outcome, events.ToolFinished)} == {"x" * 1000}


@pytest.mark.parametrize("known", [True, False])
async def test_then_the_past_is_summarised_at_the_runs_expense(known):
    model = Small(reader(15, "hm " * 500), 10_000, known=known)
    async with Runtime() as runtime:
        run = await runtime.start(agent_on(model), "the task")
        async with run.events() as live:
            shown = "".join([e.text async for e in live if isinstance(e, events.TextDelta)])
        outcome = checked(await run.wait())
    assert (outcome.output, outcome.usage.turns, "gist" in shown) == ("done", 15, False)
    assert outcome.messages[0].content == "the task"
    assert "the gist" in outcome.messages[2].content
    replies = of(outcome, events.ModelReplied)
    assert any(event.text == "the gist" and event.tokens > 500 for event in replies)
    assert outcome.usage.tokens == sum(event.tokens for event in replies)


@pytest.mark.parametrize("chars", range(1500, 9000, 700))
async def test_no_call_is_split_from_its_result_wherever_the_limit_falls(chars):
    history = []
    for turn in range(6):
        calls = tuple(ToolCall(f"c{turn}{n}", "read", {}) for n in range(3))
        history += [Message("user", "u" * 400), Message("assistant", "a" * 400, calls)]
        history += [Message("tool", "r" * 300, call_id=each.id) for each in calls]
    model = Small(reader(4), chars)  # it checks the pairs of every request
    outcome = await play(agent_on(model, "x" * 200), "the task", history=history)
    assert outcome.output == "done"
    assert all(r.summarising or "the task" in str(r.messages) for r in model.requests)


async def test_a_huge_result_is_cut_until_it_fits():
    outcome = await play(agent_on(Small(reader(2), 5_000), "x" * 5_000_000))
    assert outcome.output == "done"
    assert "did not fit" in outcome.messages[-2].content


@pytest.mark.parametrize("summary", ["", "long " * 900, call("read"), ModelError("no")])
async def test_what_cannot_fit_is_a_typed_ending_and_no_request_is_repeated(summary):
    model = Small(reader(9, "hm " * 500), 4_000, summary=summary)
    outcome = await play(agent_on(model, "ok"))
    assert outcome.reason is StopReason.MODEL_FAILED
    assert len(model.overflows) <= 2


async def test_it_can_be_turned_off():
    outcome = await play(agent_on(Small(reader(12), 10_000, known=True), compact=False))
    assert (outcome.reason, of(outcome, events.Compacted)) == (StopReason.MODEL_FAILED, [])


async def test_a_summary_passes_through_hooks_and_redaction():
    asked = []

    @hooks.before_model
    async def note(request, ctx):
        asked.append(request.summarising)

    model = Small(reader(9, "hm " * 500), 8_000, known=True, summary="ring 555")
    outcome = await play(agent_on(model, "ok", hooks=[note, hooks.redact("555")]))
    assert (True in asked, "ring [redacted-1]" in outcome.messages[2].content) == (True, True)


@pytest.mark.parametrize("tokens", range(3_000, 12_000, 900))
async def test_a_summary_does_not_break_the_budget(tokens):
    model = Small(reader(99, "hm " * 300), 4_000, known=True, summary="gist " * 60)
    outcome = await play(agent_on(model, "ok", budget=Budget(tokens=tokens)))
    assert outcome.limit == "tokens"
    assert outcome.usage.tokens <= tokens + 10


@pytest.mark.parametrize(
    ("reason", "script", "options"),
    [
        ("policy_denied", [[call("read"), call("no")]], {"hooks": [hooks.deny("no")]}),
        ("budget_exhausted", [[call("read"), call("slow")]], {"budget": Budget(seconds=1)}),
        ("awaiting_approval", [[call("read"), call("peek"), call("read", n=1)]], {}),
        ("cancelled", [[call("read"), call("slow")]], {}),
        ("loop_detected", [call("read")], {}),
        ("tool_failed", [call("broken")], {}),
        ("effect_unknown", [[call("lost"), call("read")]], {}),
        ("model_failed", [call("read"), ModelError("down")], {}),
    ],
)
async def test_a_conversation_goes_on_after_any_stop(reason, script, options):
    tools = probe("read"), probe("slow", takes=9), probe("broken", raises=OSError())
    tools += (probe("peek", approval=True),)
    agent = make(script, *tools, probe("lost", effect=True, raises=OSError()), **options)
    async with Runtime() as runtime:
        run = await runtime.start(agent, "go")
        await anyio.sleep(2)
        run.cancel()
        first = await run.wait()
        second = checked(await runtime.run(make(["fine"]), "and now?", history=first.messages))
    assert (first.reason, second.output) == (reason, "fine")
    assert second.messages[: len(first.messages)] == first.messages


async def test_a_loop_is_still_a_loop_when_its_results_are_cleared():
    model = Small(lambda request: call("read"), 10_000, known=True)
    assert (await play(agent_on(model, "x" * 4_500))).reason is StopReason.LOOP_DETECTED


async def test_a_summary_that_was_only_a_precaution_may_fail():
    model = Small(reader(9, "hm " * 300), 8_000, known=True, summary=ModelError("no"))
    assert (await play(agent_on(model, "ok"))).output == "done"
    assert any(request.summarising for request in model.requests)


async def test_a_persons_edit_outlasts_the_result():
    model = Small(lambda r: call("pay", n=100) if r.turn == 1 else reader(9)(r), 8_000)
    tools = [probe("pay", approval=True, returns="y" * 999), probe("read", returns="x" * 1000)]
    async with Runtime() as runtime:
        paused = await runtime.run(Agent("a", model=model, tools=tools), "go")
        edit = Approve(paused.pending[0].id, by="sam", arguments={"n": 10})
        first = results(await (await runtime.resume(paused.run_id, edit)).wait())[0]
    assert ('{"n":10}' in first, "cleared" in first) == (True, True)
