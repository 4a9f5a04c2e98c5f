"""What an MCP client gets from an agent's tools: lists, results, progress and errors."""

import base64
import logging
import re

import anyio
import pytest
from mcp import MCPError

from checkrein import Agent, Context, Document, Image, NotApplied, events, hooks, tool
from checkrein.stores import MemoryStore, StoreError
from checkrein.testing import ScriptedModel
from support.mcp_serving import IN_PROCESS, KEY, reason, run_of, served, text

pytestmark = IN_PROCESS
PNG, PDF = b"\x89PNG\r\n\x1a\nthe rest", b"%PDF-1.7 the rest"
SECRET = "db-17"
REDACT = hooks.redact(re.compile(r"db-\d+"))
both_protocols = pytest.mark.parametrize("mode", ["auto", "legacy"])


async def echo(words: str) -> str:
    """Say it back, as db-17 would.

    Args:
        words: Not db-17.
    """
    return words


async def refused(request):
    with pytest.raises(MCPError) as caught:
        await request
    return caught.value.code, caught.value.message


@both_protocols
async def test_tools_are_listed_as_the_callers_model_would_see_them(mode):
    tools = [
        echo,
        tool(echo, name="pay", effect=True),
        tool(echo, name="set", effect=True, repeat="safe"),
        tool(echo, name="dig", enabled=lambda ctx: (ctx.owner, ctx.deps) == ("roads", "ann")),
    ]
    agent = Agent("a", tools=tools, hooks=[REDACT])
    async with served(agent, deps=lambda owner, identity, request: identity.name) as replica:
        ours, theirs = await replica.client(mode=mode), await replica.client("ann-of-roads")
        listed = (await ours.list_tools()).tools
        hints = [
            (t.name, t.annotations.read_only_hint, t.annotations.idempotent_hint) for t in listed
        ]
        assert hints == [("echo", True, None), ("pay", False, False), ("set", False, True)]
        assert listed[0].description == "Say it back, as [redacted] would."
        assert listed[0].input_schema["properties"]["words"]["description"] == "Not [redacted]."
        assert (await theirs.list_tools()).tools[-1].name == "dig"
        assert text(await theirs.call_tool("dig", {"words": "dug"})) == "dug"
        assert reason(await ours.call_tool("dig", {"words": "dug"})) == "tool_failed"
        offered = ours.server_capabilities.model_dump(exclude_none=True)
        assert [name for name, value in offered.items() if value] == ["tools"]


@both_protocols
async def test_a_call_is_a_redacted_run_of_the_callers(mode, caplog):
    caplog.set_level(logging.DEBUG)
    agent = Agent("a", tools=[echo], hooks=[hooks.redact(r"db-\d+", restore_for=["echo"])])
    async with served(agent) as replica:
        result = await (await replica.client(mode=mode)).call_tool("echo", {"words": SECRET})
        assert text(result) == "[redacted-1]"
        assert (result.is_error, reason(result)) == (False, "completed")
        started = (await replica.runtime.outcome(run_of(result))).trace[0]
        assert isinstance(started, events.RunStarted)
        assert (started.owner, started.requester, started.call.tool) == ("water", "ann", "echo")
    ours = [r for r in caplog.records if not r.name.startswith(("mcp.client", "client"))]
    assert not [r for r in ours if SECRET in r.getMessage()]


async def test_each_owner_gets_its_own_agent():
    def agent_for(name, owner):
        async def whose() -> str:
            return owner

        return Agent(name, tools=[whose]) if name == "own" else None

    async with served(Agent("a"), agent_for=agent_for) as replica:
        for token, owner in ("ann", "water"), ("ann-of-roads", "roads"):
            assert text(await (await replica.client(token, "own")).call_tool("whose")) == owner


@both_protocols
async def test_progress_images_and_pdfs_reach_the_client(mode):
    async def survey(ctx: Context) -> list:
        ctx.progress(f"At {SECRET}")
        return ["Found", Image(PNG), Document(PDF, "a plan.pdf")]

    heard = []

    async def hear(progress, total, message):
        heard.append((progress, message))

    async with served(Agent("a", tools=[survey], hooks=[REDACT])) as replica:
        result = await (await replica.client(mode=mode)).call_tool("survey", progress_callback=hear)
    assert heard == [(1, "At [redacted]")]
    said, image, pdf = result.content
    assert "Found" in said.text
    assert (image.mime_type, base64.b64decode(image.data)) == ("image/png", PNG)
    assert (pdf.resource.mime_type, base64.b64decode(pdf.resource.blob)) == ("application/pdf", PDF)
    assert str(pdf.resource.uri).endswith("/a%20plan.pdf")


async def test_a_retry_is_told_that_it_may_lack_an_image():
    async def snap() -> Image:
        return Image(PNG)

    async with served(Agent("a", tools=[snap])) as replica:
        client = await replica.client()
        first, again = [await client.call_tool("snap", meta={KEY: "k"}) for _ in range(2)]
    assert [block.type for block in first.content] == ["image"]
    assert not again.is_error and "images or PDFs" in text(again)


async def test_a_sub_agent_is_a_tool_like_any_other():
    helper = Agent("helper", model=ScriptedModel(["Mended"]))
    async with served(Agent("a", tools=[helper.as_tool()])) as replica:
        result = await (await replica.client()).call_tool("helper", {"task": "Mend it"})
    assert (text(result), result.is_error) == ("Mended", False)


async def test_failures_and_denials_are_error_results_that_name_the_cause():
    async def broken() -> str:
        raise OSError(f"{SECRET} is down")

    @tool(effect=True)
    async def bounces() -> str:
        raise NotApplied("no such account")

    tools = [echo, broken, bounces, tool(broken, name="lost", effect=True), tool(echo, name="drop")]
    async with served(Agent("a", tools=tools, hooks=[REDACT, hooks.deny("drop")])) as replica:
        client = await replica.client()
        for name, arguments, why, cause in [
            ("echo", {"words": 7}, "tool_failed", "words"),
            ("echo", None, "tool_failed", "words"),
            ("broken", {}, "tool_failed", "is down"),
            ("bounces", {}, "tool_failed", "no such account"),
            ("lost", {}, "effect_unknown", "is down"),
            ("drop", {"words": "all"}, "policy_denied", "drop is forbidden"),
        ]:
            result = await client.call_tool(name, arguments)
            assert (result.is_error, reason(result)) == (True, why)
            assert cause in text(result) and SECRET not in text(result)


async def test_a_halt_refuses_new_calls_and_does_not_deny_that_an_earlier_one_ran():
    async with served(Agent("a", tools=[echo, tool(echo, name="pay", effect=True)])) as replica:
        client = await replica.client()
        assert text(await client.call_tool("pay", {"words": "paid"})) == "paid"
        for scope in {"tool": "echo"}, {"owner": "water"}:
            halt = await replica.runtime.halt(**scope, by="chief", reason="An audit")
            result = await client.call_tool("echo", {"words": "hello"})
            assert result.is_error and "halt" in text(result)
            assert text(await client.call_tool("pay", {"words": "paid"})) == "paid"
            await replica.runtime.lift(halt.id, by="chief")
        assert text(await client.call_tool("echo", {"words": "hello"})) == "hello"


@both_protocols
async def test_bad_requests_get_the_protocols_error(mode):
    async with served(Agent("a", tools=[echo])) as replica:
        client = await replica.client(mode=mode)
        assert await refused(client.call_tool("eco")) == (-32602, "There is no tool 'eco'")
        for key in "", 7, "k" * 201:
            code, message = await refused(client.call_tool("echo", {}, meta={KEY: key}))
            assert (code, message) == (-32602, f"{KEY} must be text of 1 to 200 characters")
        assert "cursor" in (await refused(client.list_tools(cursor="x")))[1]
        assert (await refused(client.list_prompts()))[0] == -32601
        assert await replica.runs() == []


async def test_a_full_runtime_refuses_with_an_error_result():
    entered = anyio.Event()

    async def slow() -> str:
        entered.set()
        await anyio.sleep_forever()

    async with served(Agent("a", tools=[slow, echo]), max_running=1) as replica:
        client = await replica.client()
        await replica.runtime.start_call(replica.runtime.agents["a"], "slow", {})
        await entered.wait()
        result = await client.call_tool("echo", {"words": "hello"})
        assert result.is_error and text(result).startswith("NOT RUN: ")


async def test_a_failure_of_the_store_or_of_enabled_shows_nobody_its_text(caplog):
    class Down(MemoryStore):
        async def search(self, *args, **options):
            raise StoreError("No route to store.internal")

    def enabled(ctx):
        raise LookupError(SECRET)

    async with served(Agent("a", tools=[tool(echo, enabled=enabled)]), Down()) as replica:
        client = await replica.client()
        code, message = await refused(client.call_tool("echo", {"words": "hello"}))
        assert code == -32603 and message.endswith("the store is not answering")
        assert await refused(client.list_tools()) == (
            -32603,
            "The tools could not be listed: LookupError",
        )
    assert "store.internal" in caplog.text and SECRET not in caplog.text
