"""G7."""

import logging
import re
from typing import Any

import anyio
import pydantic
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from checkrein import Agent, Approve, Decline, Message, Model, Runtime, events, hooks, tool
from checkrein.models import ModelError, RawCall, Reply
from checkrein.testing import call
from support import SlowStore, approve_all, make, play, probe, results

pytestmark = pytest.mark.anyio
PHONE, NUMBER, OTHER = r"\+27[\d ]{8,11}\d", "+27 82 555 0147", "+27 83 555 0199"


class Pieces(Model):
    def __init__(self, pieces):
        self.pieces = pieces

    async def reply(self, request, on_text):
        for piece in self.pieces:
            on_text(piece)
        return Reply("".join(self.pieces))


async def watch(runtime, run):
    async with run.events() as live:
        return [event async for event in live], await run.wait()


def recording_store():
    writes = []

    async def before(operation, argument):
        writes.append(argument)

    return SlowStore(before), writes


async def test_a_match_reaches_nothing_by_any_route(caplog):
    caplog.set_level(logging.DEBUG)
    shown = []

    @hooks.after_tool
    async def look(result, ctx):
        shown.append(result)

    @hooks.before_tool
    async def leaky(call, ctx):
        if call.tool == "pay":
            return hooks.Ask(f"pay {NUMBER}?")
        return hooks.Deny(f"not {NUMBER}", stop=False) if call.arguments.get("n") == 1 else None

    async def lookup() -> dict[str, object]:
        return {NUMBER: [f"call\n{NUMBER}"]}

    def script(request):
        if request.turn == 1 and request.attempt == 1:
            return ModelError(f"echo {NUMBER}", kind="transient", retry_after=0)
        calls = [call("lookup"), call("fails"), call("send"), call("send", n=1), call(NUMBER)]
        calls += [call("send", n=NUMBER), RawCall("send", '{"n": "\\u002b27 82 555 0147"}')]
        steps = [Reply(f"Ring {NUMBER}", calls, opaque={"thought": NUMBER}), call("pay")]
        return [*steps, f"It is {NUMBER}"][request.turn - 1]

    tools = [lookup, probe("fails", raises=KeyError(NUMBER)), probe("pay")]
    tools += [probe("send", effect=True, returns=NUMBER)]
    agent = make(script, *tools, hooks=[look, leaky, hooks.redact(PHONE)], instructions=NUMBER)
    store, writes = recording_store()
    async with Runtime(store=store) as runtime:
        run = await runtime.start(agent, NUMBER, history=[Message("user", NUMBER)])
        run.tell(NUMBER)
        first = await watch(runtime, run)
        no = Decline(first[1].pending[0].id, by="kim", reason=NUMBER, stop=False)
        second = await watch(runtime, await runtime.resume(run.id, no))
        run = await runtime.start(agent, "go")
        run.cancel(reason=NUMBER)
        everything = [first, second, await run.wait(), agent.model.requests, writes, shown]
    assert re.fullmatch(r"It is \[redacted-\d\]", second[1].output)
    assert "555 01" not in repr(everything) + caplog.text


async def test_a_crashing_hook_s_message_is_redacted():
    @hooks.before_model
    async def crash(request, ctx):
        raise ValueError(NUMBER)

    outcome = await play(make(["hi"], hooks=[crash, hooks.redact(PHONE)]))
    assert outcome.detail == "The hook crash raised ValueError: [redacted-1]"


async def test_different_values_get_different_placeholders_also_in_a_later_run():
    agent = make(["ok"], hooks=[hooks.redact(PHONE)])
    first = await play(agent, f"{NUMBER}, {OTHER}, {NUMBER}")
    assert first.messages[0].content == "[redacted-1], [redacted-2], [redacted-1]"
    second = await play(agent, "+27 84 555 0100", history=first.messages)
    assert second.trace[0].prompt == "[redacted-3]"


async def test_redaction_comes_before_truncation():
    big = probe("big", returns="x" * 39_940 + NUMBER + "y" * 5_000_000 + NUMBER + "z" * 9_995)
    (result,) = results(await play(make([call("big"), "ok"], big, hooks=[hooks.redact(PHONE)])))
    assert re.fullmatch(
        r"x+\[redacted-\n\[truncated: 50000\d\d more characters\]\ned-1\]z+", result
    )


@pytest.mark.parametrize(
    ("patterns", "value", "expected"),
    [
        ([r'a"b\nc'], {"k": 'a"b\nc'}, '{"k":"[redacted-1]"}'),
        ([r"\d{6}"], {"pin": 123456}, '{"pin":"[redacted-1]"}'),
        ([r'"pin":\s*"\w+"'], {"pin": "abc"}, "{[redacted-1]}"),
        (["abcd", "cdef"], "abcdef", "[redacted-1]"),
        ([r"\d+"], {"n": "7"}, '{"n":"[redacted-1]"}'),
        (["z*"], "abc", "abc"),
    ],
)
async def test_escapes_numbers_and_overlaps_hide_nothing(patterns, value, expected):
    agent = make([call("w"), "ok"], probe("w", returns=value), hooks=[hooks.redact(*patterns)])
    assert results(await play(agent)) == [expected]


async def test_a_call_that_holds_a_placeholder_is_corrected_not_run():
    sent = []

    async def sms(to: str) -> None:
        sent.append(to)

    script = [call("sms", to="[redacted-1]"), call("sms", to=OTHER), "ok"]
    outcome = await play(make(script, sms, hooks=[hooks.redact(PHONE)]), NUMBER)
    assert (sent, outcome.output) == ([], "ok")
    assert all("withheld value" in result for result in results(outcome))


async def test_only_a_named_tool_gets_real_values_and_only_the_checkpoint_keeps_them():
    sent = []

    @tool(effect=True, approval=True)
    async def sms(to: str) -> str:
        sent.append(to)
        return f"sent to {to}"

    async def log(text: str) -> None:
        sent.append(text)

    given = [hooks.redact(PHONE, restore_for=["sms"]), hooks.redact("hunter2")]
    script = [call("log", text="[redacted-1]"), call("sms", to="[redacted-2]")]
    script += [call("sms", to="[redacted-1]"), "ok"]
    store, writes = recording_store()
    async with Runtime(store=store) as runtime:
        paused = await runtime.run(make(script, sms, log, hooks=given), f"{NUMBER}, hunter2")
        outcome = await approve_all(runtime, paused)
    assert (sent, results(outcome)[-1]) == ([NUMBER], "sent to [redacted-1]")
    holding = [write for write in writes if NUMBER in repr(write)]
    assert {write.record.status for write in holding} == {"paused", "running"}
    assert NUMBER not in repr([(w.events, w.intent, w.results) for w in holding])
    assert NUMBER not in repr([paused, outcome])
    assert "hunter2" not in repr(writes)


async def test_a_match_written_in_by_a_hook_or_an_approver_is_redacted():
    @tool(approval=True)
    async def sms(to: str) -> str:
        return str(to == NUMBER)

    @hooks.before_tool
    async def fill_in(call, ctx):
        return hooks.Rewrite({"to": OTHER}) if call.arguments["to"] == "them" else None

    agent = make(
        [call("sms", to="them"), "ok"], sms, hooks=[fill_in, hooks.redact(PHONE, restore_for="sms")]
    )
    async with Runtime() as runtime:
        paused = await runtime.run(agent, "go")
        edit = Approve(paused.pending[0].id, by="sam", arguments={"to": NUMBER})
        outcome = await (await runtime.resume(paused.run_id, edit)).wait()
    assert results(outcome)[0].endswith("True")
    assert "555 01" not in repr([paused, outcome])


async def test_a_validation_error_does_not_quote_part_of_a_real_value():
    class Form(pydantic.BaseModel):
        age: int

    async def submit(form: Form) -> None: ...

    script = [call("submit", form={"age": "x" * 15 + "[redacted-1]" + "x" * 90}), "ok"]
    agent = make(script, submit, hooks=[hooks.redact(PHONE, restore_for=["submit"])])
    assert "+27" not in repr(await play(agent, NUMBER))


async def stream(pieces, *patterns):
    async with Runtime() as runtime:
        agent = Agent("a", model=Pieces(pieces), hooks=[hooks.redact(*patterns)])
        seen, outcome = await watch(runtime, await runtime.start(agent, "."))
    return [e.text for e in seen if isinstance(e, events.TextDelta)], outcome.output


async def test_a_match_split_across_chunks_is_redacted_and_the_rest_still_streams():
    deltas, output = await stream(list(f"Ring {NUMBER} now"), PHONE)
    assert deltas == ["R", "i", "n", "g", " [redacted-1] n", "o", "w"]
    assert output == "Ring [redacted-1] now"


PATTERNS = [r"a+b", r"\bab\b", r"(?i)A[^c]B", r"(?<=a)b+", r"a(?!b)", r"^a", r"(?m)^b", r"a$"]
PATTERNS += [r"(?s)a.b", r"a.*", r"(a|bc)\1", r"(?i:C)\s\S", r"[a-b]{2}(?= c)", r"(?>a+)\W"]


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(
    st.lists(st.text("abcx \n", max_size=4), max_size=8),
    st.lists(st.sampled_from(PATTERNS), min_size=1, max_size=2),
)
@pytest.mark.long
def test_streamed_text_is_redacted_exactly_as_the_whole_is(pieces, patterns):
    deltas, output = anyio.run(stream, [*pieces, "x"], *patterns)
    assert "".join(deltas) == output


@pytest.mark.parametrize(
    ("arguments", "options", "cause"),
    [
        ((), {}, "at least one"),
        (("(",), {}, "not a valid"),
        (("a",), {"restore_for": ["x"]}, "no tool"),
    ],
)
def test_a_bad_redaction_is_refused_when_the_agent_is_built(arguments, options, cause):
    with pytest.raises(ValueError, match=cause):
        make(["hi"], hooks=[hooks.redact(*arguments, **options)])


@pytest.mark.parametrize("shift", range(0, 30, 7))
@pytest.mark.long(keep=7)
async def test_a_long_json_result_is_redacted_as_far_as_it_is_kept(shift):
    rows = ["x" * shift] + [{"note": f'a"b {NUMBER}'}] * 100_000
    agent = make(
        [call("big"), "ok"], probe("big", returns=rows), hooks=[hooks.redact(PHONE, 'a"b')]
    )
    (result,) = results(await play(agent))
    assert (len(result) < 50_100, "+2" in result, 'a\\"' in result) == (True, False, False)
    assert re.search(r"\[truncated: \d{7} more characters\]\n.*\[redacted-\d\]\"}]$", result)


async def test_bytes_tool_definitions_and_instructions_are_redacted_too():
    @tool(approval=True)
    async def read(number: str = NUMBER) -> bytes:
        """Such as +27 82 555 0147."""
        return number.encode()

    agent = make([call("read"), "ok"], read, hooks=[hooks.redact(PHONE)], instructions=OTHER)
    async with Runtime() as runtime:
        outcome = await approve_all(runtime, await runtime.run(agent, "go"))
    assert (results(outcome)[0][:10], "555 01" in repr(agent.model.requests)) == (
        "[redacted-",
        False,
    )
    assert {request.instructions for request in agent.model.requests} == {"[redacted-1]"}


@pytest.mark.parametrize("value", ["madeUp7Value", 'made"Up\n7Value', 73519264, ["madeUp7Value"]])
@pytest.mark.parametrize(
    "pattern", [hooks.SECRETS, r'"password":"[^"]*"', r'(?<=word": ")[^"]+'], ids=range(3)
)
async def test_a_value_is_seen_beside_its_key_at_any_depth(value, pattern):
    got = []

    async def login(user: str, accounts: list[dict[str, Any]]) -> str:
        got.append(accounts)
        return "ok"

    script = [call("login", user="ada", accounts=[{"password": value, "n": 1}]), "ok"]
    outcome = await play(make(script, login, hooks=[hooks.redact(pattern, restore_for="login")]))
    hidden = ["[redacted-1]"] if isinstance(value, list) else "[redacted-1]"
    started = next(event for event in outcome.trace if isinstance(event, events.ToolStarted))
    assert started.arguments == {"user": "ada", "accounts": [{"password": hidden, "n": 1}]}
    assert not re.search("made|7Value|73519264", repr(outcome))
    assert got == [[{"password": str(value) if isinstance(value, int) else value, "n": 1}]]


@pytest.mark.parametrize("restore_for", [(), "login"])
async def test_an_argument_named_password_is_nowhere_in_the_outcome(restore_for):
    got = []

    async def login(user: str, password: str) -> str:
        got.append(password)
        return "ok"

    script = [call("login", user="ada", password="madeUp7Value"), "ok"]
    redaction = hooks.redact(hooks.SECRETS, restore_for=restore_for)
    outcome = await play(make(script, login, hooks=[redaction]))
    replied = next(event for event in outcome.trace if isinstance(event, events.ModelReplied))
    assert replied.calls[0].arguments == {"user": "ada", "password": "[redacted-1]"}
    assert "madeUp7Value" not in repr((outcome, list(outcome.trace)))
    assert got == (["madeUp7Value"] if restore_for else [])
