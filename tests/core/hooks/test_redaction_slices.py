"""G3 and G7 together: long text is redacted exactly, and a slice at a time."""

import json
import re
from collections import Counter
from dataclasses import dataclass

import anyio
import pytest
from anyio.lowlevel import checkpoint
from hypothesis import given, settings
from hypothesis import strategies as st

from checkrein import (
    Agent,
    Approve,
    Budget,
    Decline,
    Message,
    Runtime,
    ToolCall,
    events,
    hooks,
    tool,
)
from checkrein._loop import scanning
from checkrein._vocabulary import limits
from checkrein.hooks._redaction import BARRIERS
from checkrein.models import Model, ModelError, Reply
from checkrein.stores import MemoryStore
from checkrein.testing import call
from support import checked, make, of, play, probe, results, statuses

pytestmark = pytest.mark.anyio
SECRET = "ada@example.org"
BIG = f"Dear {SECRET}, {'some words, ' * 30}" * 600
REDACT = hooks.redact(r"\b\w{1,9}@example\.org")


@pytest.fixture
async def searched(monkeypatch):
    """The characters searched in each pass of the event loop."""
    counts, passes, spans = Counter(), [0], scanning.spans

    def counting(rules, text, key=None):
        reached = 0
        for span in spans(rules, text, key):
            counts[passes[0]] += span[0] - reached
            reached = span[0]
            yield span
        counts[passes[0]] += len(text) - reached

    async def tick():
        while True:
            await checkpoint()
            passes[0] += 1

    monkeypatch.setattr(scanning, "spans", counting)
    async with anyio.create_task_group() as group:
        group.start_soon(tick)
        yield counts
        group.cancel_scope.cancel()


def assert_sliced(searched, outcome):
    assert searched.total() > 50_000
    assert max(searched.values()) < 40_000
    assert SECRET not in repr(outcome)
    assert "Dear [redacted" in repr(outcome)
    assert "[withheld" not in repr(outcome)


@tool(approval=True)
async def note(text: str = "") -> str:
    return "noted"


@dataclass
class Letter:
    text: str


def once(point, verdict):
    verdicts = iter([verdict])

    async def judge(subject, ctx):
        return next(verdicts, None)

    return point(judge)


@hooks.before_model
async def crash(request, ctx):
    raise ValueError(BIG)


PAST = [
    Message("assistant", "", (ToolCall("1", "t", {"a": [BIG]}),), opaque={"b": BIG}),
    Message("tool", BIG, call_id="1"),
    *[Message("user", f"{n} {BIG[:500]}") for n in range(400)],
]
ROUTES = {
    "prompt": {"prompt": BIG},
    "no break": {"prompt": f"{'x' * 300_000} Dear {SECRET}"},
    "many matches": {"prompt": "Dear " + f"{SECRET} " * 10_000},
    "history": {"history": PAST},
    "result": {"returns": BIG[:140_000]},
    "long result": {"returns": BIG * 5},
    "JSON result": {"returns": {"body": BIG}},
    "JSON rows": {"returns": [{"body": BIG[:100]}] * 5_000},
    "many results": {"script": [[call("t", n=n) for n in range(60)], "ok"], "returns": BIG[:2_000]},
    "exception": {"raises": ValueError(BIG[:140_000])},
    "reply": {"script": [BIG]},
    "reasoning": {"script": [Reply(BIG[:99], opaque={"thought": BIG})]},
    "model error": {"script": [ModelError(BIG)]},
    "arguments": {"script": [call("note", text=BIG)]},
    "many calls": {"script": [[call("note", text=f"{n} {BIG[:999]}") for n in range(200)]]},
    "typed answer": {"script": [json.dumps({"text": BIG})], "output": Letter},
    "denial": {"hook": lambda: once(hooks.before_tool, hooks.Deny(BIG))},
    "question": {"hook": lambda: once(hooks.before_tool, hooks.Ask(BIG))},
    "replacement": {"hook": lambda: once(hooks.before_tool, hooks.Replace("note", {"text": BIG}))},
    "new text": {"hook": lambda: once(hooks.after_tool, hooks.Redact(BIG))},
    "hook error": {"hook": lambda: crash},
}


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.long(keep=14)
async def test_long_text_is_searched_a_slice_at_a_time(route, searched):
    case = ROUTES[route]
    made = probe("t", returns=case.get("returns", "ok"), raises=case.get("raises"))
    policy = [REDACT, case["hook"]()] if "hook" in case else [REDACT]
    options = {"output": case["output"]} if "output" in case else {}
    script, budget = case.get("script", [call("t"), "ok"]), Budget(turns=5)
    agent = make(script, made, note, hooks=policy, budget=budget, **options)
    outcome = await play(agent, case.get("prompt", "go"), history=case.get("history", ()))
    assert_sliced(searched, outcome)


@pytest.mark.long
async def test_so_is_a_stream(searched):
    async with Runtime() as runtime:
        run = await runtime.start(make([BIG], hooks=[REDACT]), "go")
        async with run.events() as live:
            pieces = [event.text async for event in live if isinstance(event, events.TextDelta)]
        outcome = await run.wait()
    assert "".join(pieces) == outcome.output
    assert_sliced(searched, outcome)


async def test_so_are_tells_and_no_reply_overtakes_them(searched):
    def script(request):
        if request.turn == 1:
            run.tell(BIG)
            run.tell("last")
        return "ok"

    agent = make(script, hooks=[REDACT])
    async with Runtime() as runtime:
        run = await runtime.start(agent, "go")
        outcome = await run.wait()
    told = [message.content for message in agent.model.requests[1].messages[-2:]]
    assert told == [BIG.replace(SECRET, "[redacted-1]"), "last"]
    assert_sliced(searched, outcome)


@pytest.mark.parametrize("decide", [Approve, Decline])
async def test_so_are_edits_and_reasons(decide, searched):
    said = {"arguments": {"text": BIG}} if decide is Approve else {"reason": BIG}
    async with Runtime() as runtime:
        paused = await runtime.run(make([call("note"), "ok"], note, hooks=[REDACT]), "go")
        run = await runtime.resume(paused.run_id, decide(paused.pending[0].id, by="sam", **said))
        assert_sliced(searched, await run.wait())


@pytest.mark.parametrize("first", [[], [REDACT]], ids=["added later", "from the start"])
async def test_so_is_an_enqueued_run_and_it_is_searched_only_once(first, searched):
    store = MemoryStore()
    async with Runtime(store=store) as runtime:
        run_id = await runtime.enqueue(make(["ok"], durable=True, hooks=first), BIG)
    async with Runtime([make(["ok"], durable=True, hooks=[REDACT])], store=store) as runtime:
        (run,) = await runtime.recover(run_id)
        assert_sliced(searched, await run.wait())
    assert searched.total() < len(BIG) + 1_000


async def test_a_short_text_waits_for_nothing():
    async with Runtime() as runtime:
        run = await runtime.start(make(["ok"], hooks=[REDACT]), SECRET)
        run.cancel()
        assert (await run.wait()).messages[0].content == "[redacted-1]"


@pytest.mark.parametrize("route", ["prompt", "reply", "result"])
@pytest.mark.parametrize("how", ["cancel", "deadline"])
@pytest.mark.long(keep=2)
async def test_a_stop_does_not_wait_for_the_search(route, how, searched):
    huge = BIG * 20
    made = probe("t", returns={"body": huge}, effect=True)
    agent = make([call("t") if route == "result" else huge], made, hooks=[REDACT])
    async with Runtime() as runtime:
        run = await runtime.start(agent, huge if route == "prompt" else "go")
        while searched.total() < 50_000:
            await checkpoint()
        if how == "cancel":
            run.cancel(reason=f"ask {SECRET}", finish="nothing")
        else:
            run._actor.deadline = 0  # a busy loop gives a virtual clock no chance to move
        outcome = checked(await run.wait())
    assert outcome.reason == ("cancelled" if how == "cancel" else "budget_exhausted")
    assert how == "deadline" or outcome.detail.endswith("ask [redacted-1]")
    assert searched.total() < 100_000
    assert SECRET not in repr(outcome)
    assert isinstance(outcome.trace[0], events.RunStarted)
    assert statuses(outcome) == ([("t", "applied")] if route == "result" else [])


@pytest.mark.parametrize("patience", [0, 60])
async def test_a_shutdown_during_the_search_loses_nothing_of_a_stored_run(patience):
    store, agent = MemoryStore(), make(["ok"], durable=True, hooks=[REDACT])
    async with Runtime(store=store) as runtime:
        run_id = await runtime.enqueue(make(["ok"], durable=True), BIG)
    async with Runtime([agent], store=store, shutdown_timeout=patience) as runtime:
        assert await runtime.recover(run_id)
    async with Runtime([agent], store=store) as runtime:
        (run,) = await runtime.recover(run_id)
        outcome = await run.wait()
    assert of(outcome, events.RunStarted)[0].prompt == BIG.replace(SECRET, "[redacted-1]")
    assert outcome.output == "ok"


@pytest.mark.parametrize("passes", range(4))
async def test_a_shutdown_and_a_cancel_leave_alone_an_ending_that_is_being_saved(
    passes, monkeypatch
):
    class Slow(MemoryStore):
        async def write(self, writes):
            if any(write.record and write.record.is_over for write in writes):
                saving.set()
                await cancelled.wait()
            return await super().write(writes)

    async def cancel():
        for _ in range(passes):
            await checkpoint()
        run.cancel(by="kim")
        cancelled.set()

    monkeypatch.setattr(limits, "SLICE_CHARS", 1)
    saving, cancelled = anyio.Event(), anyio.Event()
    async with anyio.create_task_group() as group, Runtime(store=Slow()) as runtime:
        run = await runtime.start(make(["ok"], durable=True, hooks=[REDACT]), "go")
        await saving.wait()
        group.start_soon(cancel)
    outcome = await run.wait()
    assert (outcome.reason, outcome.persisted) == ("completed", True)


PATTERNS = [
    *(r"a+", r"^a", r"(?m)^b.*$", r"(?<=a)b+(?=c)", r"\bab\b", r"(a|b)\1", r"a[\s\S]*c", r"b*"),
    *(r"|ab", r"(?i)AB?", r"c\Z", "# why\n(?x) a b  # note", r"(?P<n>a)?(?(n)b|c)", r"(?s)(?i)a.C"),
]


@settings(max_examples=500, derandomize=True, deadline=None, database=None)
@given(st.text("abc \n", max_size=40), st.sampled_from(PATTERNS), st.integers(1, 5))
def test_slices_find_what_one_search_finds(text, source, size):
    pattern = re.compile(source, re.VERBOSE if "#" in source else 0)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(limits, "SLICE_CHARS", size)
        steps = scanning.matches(pattern, hooks.redact(pattern).seekers[pattern], text)
        found = [m for m in steps if not isinstance(m, int)]
    assert [m.span() for m in found if m[0]] == [m.span() for m in pattern.finditer(text) if m[0]]


@pytest.mark.parametrize("size", [100_000, 400_000])
@pytest.mark.parametrize("shape", [str, lambda text: text.split(", ")], ids=["plain", "JSON"])
@pytest.mark.long(keep=2)
async def test_a_cut_result_keeps_both_ends_and_no_part_of_a_match(size, shape):
    for shift in range(0, 18, 3):
        text = f"first{'.' * shift}, " + f"{SECRET}, " * (size // 17) + f"{'.' * shift}last"
        agent = make([call("t"), "ok"], probe("t", returns=shape(text)), hooks=[REDACT])
        (result,) = results(await play(agent))
        assert re.fullmatch(r'\W*first.*\n\[truncated: \d+ more characters\]\n.*last"?]?', result)
        assert len(result) <= 50_000
        assert not re.search("ada|@|mple|rg", result)


async def test_of_many_rows_only_the_ends_are_searched(searched):
    rows = [{"n": n, "password": "madeUp7Value", "tel": "+27 82 555 0147"} for n in range(20_000)]
    redact = hooks.redact(hooks.SECRETS, hooks.EMAILS, hooks.PHONES)
    (result,) = results(
        await play(make([call("t"), "ok"], probe("t", returns=rows), hooks=[redact]))
    )
    assert result.startswith('[{"n":0,')
    assert re.search(r'{"n":19999,[^{]*$', result)
    assert not re.search("made|Value|0147", result)
    assert searched.total() < 200_000


async def test_a_stream_with_no_barrier_is_not_searched_for_one_at_every_pause(monkeypatch):
    pauses, pattern = [], re.compile("zzz")
    monkeypatch.setitem(BARRIERS, pattern, lambda text, place: pauses.append(text[place]))

    class Bulky(Model):
        name = "bulky"

        async def reply(self, request, on_text):
            on_text("1 " * 5_000)
            return Reply("1 " * 5_000)

    async with Runtime() as runtime:
        run = await runtime.start(Agent("a", model=Bulky(), hooks=[hooks.redact(pattern)]), "go")
        async with run.events() as live:
            pieces = [event.text async for event in live if isinstance(event, events.TextDelta)]
    assert "".join(pieces) == "1 " * 5_000
    assert 0 < pauses.count(" ") < 10
