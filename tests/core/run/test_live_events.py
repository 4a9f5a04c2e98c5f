"""Reasoning and tools' progress, which only live readers get."""

import copy
import threading

import anyio
import msgspec
import pytest

from checkrein import Agent, Approve, Context, Message, Model, Runtime, events, hooks, tool
from checkrein.models import ModelError, ModelRequest, Reply
from checkrein.stores import MemoryStore
from checkrein.testing import call
from support import make, play, results

pytestmark = pytest.mark.anyio
REDACT = [hooks.redact(r"sk-\d{4}")]


class Thinks(Model):
    """Plays one list an attempt: reasoning, text in a tuple, an event to wait for, or an error."""

    def __init__(self, *attempts):
        self.attempts = attempts

    async def reply(self, request, on_text):
        said = ""
        for step in self.attempts[request.attempt - 1]:
            if isinstance(step, Exception):
                raise step
            if isinstance(step, anyio.Event):
                await step.wait()
            elif isinstance(step, tuple):
                on_text(step[0])
                said += step[0]
            else:
                request.on_reasoning(step)
        return Reply(said or "done")


def thinker(*steps, **options):
    return Agent("thinker", model=Thinks(steps), **options)


async def read(run, **options):
    async with run.events(**options) as feed:
        return [event async for event in feed]


async def watch(agent, **options):
    async with Runtime(**options) as runtime:
        run = await runtime.start(agent, "go")
        return await read(run), await run.wait()


def innermost(event):
    return innermost(event.event) if isinstance(event, events.SubAgentEvent) else event


def texts(seen, kind):
    return [event.text for event in map(innermost, seen) if isinstance(event, kind)]


def reasoning(seen):
    return "".join(texts(seen, events.ReasoningDelta))


def kinds(seen):
    names = [type(event).__name__ for event in seen]
    return [name for name, before in zip(names, [None, *names], strict=False) if name != before]


def reporting(*reports, **options):
    async def work(ctx: Context) -> str:
        for text in reports:
            ctx.progress(text)
        return "worked"

    return tool(work, **options)


# --- Reasoning ---


@pytest.mark.parametrize("policy", [[], REDACT], ids=["plain", "redacting"])
async def test_reasoning_comes_before_the_text_and_is_not_kept(policy):
    store = MemoryStore()
    seen, outcome = await watch(thinker("Let me ", "ponder", ("Yes",), hooks=policy), store=store)
    assert kinds(seen)[-4:] == ["ReasoningDelta", "TextDelta", "ModelReplied", "RunStopped"]
    assert (reasoning(seen), outcome.output) == ("Let me ponder", "Yes")
    assert [event for event in seen if not events.is_live_only(event)] == outcome.trace
    assert "ponder" not in f"{outcome.messages} {await store.events(outcome.run_id)}"


@pytest.mark.parametrize("size", [1, 3, 50])
async def test_a_match_split_across_pieces_is_redacted(size):
    text = "The key is sk-1234, or sk-5678"
    pieces = [text[start : start + size] for start in range(0, len(text), size)]
    seen, _ = await watch(thinker(*pieces, hooks=REDACT))
    assert reasoning(seen) == "The key is [redacted], or [redacted]"


async def test_text_and_reasoning_do_not_run_into_each_other():
    seen, _ = await watch(thinker("One", ("It is sk-12",), "Two", ("34.",), hooks=REDACT))
    assert reasoning(seen) == "One\n\nTwo"
    assert "".join(texts(seen, events.TextDelta)) == "It is [redacted-1]."


async def test_watching_does_not_change_the_placeholders():
    agent = thinker("Not sk-1111. ", ("It is sk-2222",), hooks=REDACT)
    assert (await watch(agent))[1].output == (await play(agent)).output == "It is [redacted-1]"


@pytest.mark.parametrize("rate_limited", [False, True])
async def test_what_a_failed_attempt_held_back_is_dropped(rate_limited):
    lost = ModelError("lost", kind="transient", retry_after=0, rate_limited=rate_limited)
    seen, _ = await watch(Agent("a", model=Thinks(["It is sk-12", lost], ["Anew"]), hooks=REDACT))
    assert (reasoning(seen), seen[-4].attempt) == ("It is Anew", 2)


async def test_after_model_hooks_withhold_it():
    judge = hooks.after_model(lambda message, ctx: None)
    seen, _ = await watch(thinker("Unjudged", ("Yes",), hooks=[judge]))
    assert (reasoning(seen), texts(seen, events.TextDelta)) == ("", ["Yes"])


@pytest.mark.parametrize("rest", [["34"], ["34", ("Yes",)], []], ids=str)
async def test_a_late_reader_gets_it_from_the_top(rest):
    gate = anyio.Event()
    async with Runtime() as runtime:
        run = await runtime.start(thinker("It is sk-12", gate, *rest, hooks=REDACT), "go")
        await anyio.wait_all_tasks_blocked()
        gate.set()
        assert reasoning(await read(run)) == ("It is [redacted]" if rest else "It is sk-12")


async def test_reasoning_that_is_no_text_fails_the_call():
    assert "on_reasoning takes a str, not int" in (await play(thinker(7))).detail


async def test_a_request_is_still_plain_data():
    await play(agent := make(["hi"]))
    (request,) = agent.model.requests
    assert copy.deepcopy(request) == request
    assert msgspec.json.decode(msgspec.json.encode(request))["turn"] == 1
    ModelRequest([Message("user", "Hi")]).on_reasoning("Nobody listens")


# --- Progress ---


async def test_progress_comes_redacted_between_the_start_and_the_result():
    work = reporting("1 of 2", "using sk-1234")
    seen, outcome = await watch(make([call("work"), "done"], work, hooks=REDACT))
    place = [type(event) for event in seen].index(events.ToolStarted)
    started, *reports, finished = seen[place : place + 4]
    assert [(e.call_id, e.tool, e.text) for e in reports] == [
        (started.call_id, "work", text) for text in ("1 of 2", "using [redacted]")
    ]
    assert finished.result == "worked"
    assert texts(outcome.trace, events.ToolProgress) == []


async def test_a_thread_is_heard_while_it_works():
    heard = threading.Event()

    def work(ctx: Context) -> bool:
        ctx.progress("begun")
        was_heard = heard.wait(20)
        ctx.progress("nearly")
        return was_heard

    seen = []
    async with Runtime() as runtime:
        run = await runtime.start(make([call("work"), "done"], work), "go")
        async with run.events() as feed:
            async for event in feed:
                seen.append(event)
                if isinstance(event, events.ToolProgress):
                    heard.set()
    assert texts(seen, events.ToolProgress) == ["begun", "nearly"]
    assert results(await run.wait()) == ["true"]


def isolated(ctx: Context) -> str:
    ctx.progress("unheard")
    return "worked"


async def test_from_a_process_a_hook_or_a_finished_call_it_does_nothing():
    kept = []

    async def keep(ctx: Context) -> None:
        kept.append(ctx)

    @hooks.before_model
    async def late(request, ctx):
        for each in ctx, *kept:
            each.progress("unheard")

    tools = keep, tool(isolated, isolation="process")
    seen, outcome = await watch(make([call("keep"), call("isolated"), "ok"], *tools, hooks=[late]))
    assert (texts(seen, events.ToolProgress), results(outcome)[1]) == ([], "worked")


@pytest.mark.virtual_time
async def test_a_flood_is_thinned_and_its_latest_report_arrives():
    async def work(ctx: Context) -> None:
        for number in range(10_000):
            ctx.progress(str(number))
        await anyio.sleep(1)
        for _ in range(2_000):
            ctx.progress("steady")
            await anyio.sleep(0.005)

    reports = texts((await watch(make([call("work"), "done"], work)))[0], events.ToolProgress)
    assert reports[:101] == [*map(str, range(100)), "9999"]
    assert 100 <= reports.count("steady") <= 112


async def test_a_long_report_is_redacted_and_then_cut():
    work = reporting("x" * 991 + "sk-1234 " * 20_000, "\ud800")
    seen, _ = await watch(make([call("work"), "done"], work, hooks=REDACT))
    assert texts(seen, events.ToolProgress) == ["x" * 991 + "[redac...", "?"]


async def test_progress_that_is_no_text_fails_the_call():
    outcome = await play(make([call("work"), "done"], reporting(0.5)))
    assert "progress takes a str, not float" in results(outcome)[0]


@pytest.mark.virtual_time
async def test_an_effect_that_finishes_after_a_cancel_is_heard():
    async def work(ctx: Context) -> None:
        run.cancel()
        await anyio.sleep(1)
        ctx.progress("finishing")

    async with Runtime() as runtime:
        run = await runtime.start(make([call("work")], tool(work, effect=True)), "go")
        assert texts(await read(run), events.ToolProgress) == ["finishing"]


# --- Both ---


async def test_sub_agents_are_heard_wrapped_and_redacted_also_after_a_pause():
    def script(request):
        request.on_reasoning(f"turn {request.turn} sk-1234;")
        return call("work") if request.turn == 1 else "done"

    agent = make(script, reporting("at sk-1234", approval=True))
    for policy in [], REDACT:
        helper = agent.as_tool(name="helper", description="Helps.")
        agent = make([call("helper", task="go"), "done"], helper, hooks=policy)
    async with Runtime() as runtime:
        run = await runtime.start(agent, "go")
        seen = await read(run)
        run = await runtime.resume(run.id, Approve((await run.wait()).pending[0].id, by="sam"))
        seen += await read(run)
    assert reasoning(seen) == "turn 1 [redacted];turn 2 [redacted];"
    (report,) = (event for event in seen if isinstance(innermost(event), events.ToolProgress))
    assert report.event.event.text == "at [redacted]"
    assert [event for event in seen if not events.is_live_only(event)] == (await run.wait()).trace


async def test_they_take_no_number_in_the_trace():
    def script(request):
        request.on_reasoning("Hm")
        return call("work") if request.turn == 1 else "done"

    async with Runtime() as runtime:
        run = await runtime.start(make(script, reporting("half")), "go")
        async with run.events():
            trace = (await run.wait()).trace
            assert await read(run, first=len(trace) - 1) == trace[-1:]
