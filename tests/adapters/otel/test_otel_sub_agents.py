"""A tree of runs is one trace, and is counted once."""

import anyio
import pytest

from checkrein import Agent, Answer, Runtime, Wait, hooks
from checkrein.testing import ScriptedModel, call
from checkrein_adapters.sqlite import SQLiteStore
from support import approve_all, probe
from support.otel import MARKER, NUMBER, SDK, priced

pytestmark = pytest.mark.anyio
CHILD = "invoke_agent boss > execute_tool ask > invoke_agent aide"


def family(*tools, task="Do it", **options):
    aide = priced("aide", [call(tools[0].name), "Done."], *tools)
    return priced("boss", [call("ask", task=task), "ok"], aide.as_tool(name="ask"), **options)


async def test_a_child_nests_under_its_call_and_is_counted_once():
    sdk = SDK()
    async with Runtime(observers=[sdk.observer()]) as runtime:
        outcome = await runtime.run(family(probe("work", cost=10)), "go")
    assert sdk.paths() == [
        "invoke_agent boss",
        *["invoke_agent boss > chat scripted"] * 2,
        "invoke_agent boss > execute_tool ask",
        CHILD,
        *[f"{CHILD} > chat scripted"] * 2,
        f"{CHILD} > execute_tool work",
    ]
    assert sdk.one("execute_tool ask").attributes["checkrein.status"] == "ok"
    assert {span.attributes["gen_ai.conversation.id"] for span in sdk.spans()} == {outcome.run_id}
    assert sdk.total("gen_ai.client.token.usage") == outcome.usage.tokens == 60
    assert sdk.by("checkrein.cost", "gen_ai.agent.name") == {"boss": 14}
    assert sdk.by("checkrein.runs", "gen_ai.agent.name") == {"boss": 1}
    assert sdk.by("checkrein.runs.live", "gen_ai.agent.name") == {"boss": 0}


async def test_a_child_resumes_under_its_call_after_a_restart(tmp_path):
    sdk, agent = SDK(), family(probe("send", effect=True, approval=True, cost=10))
    options = {"store": SQLiteStore(tmp_path / "db"), "observers": [sdk.observer()]}
    async with Runtime(**options) as runtime:
        paused = await runtime.run(agent, "go")
    async with Runtime([agent], **options) as runtime:
        outcome = await approve_all(runtime, paused)
    assert sdk.paths().count(CHILD) == 2 and f"{CHILD} > execute_tool send" in sdk.paths()
    first, second = sdk.spans("invoke_agent aide")
    assert second.links[0].context.span_id == first.context.span_id
    assert sdk.total("checkrein.cost") == outcome.usage.cost == 14


async def test_children_side_by_side_each_have_their_own_call():
    sdk, aide = SDK(), priced("aide", ["Done."])
    model = ScriptedModel([[call("ask", task="one"), call("ask", task="two")], "ok"])
    async with Runtime(observers=[sdk.observer()]) as runtime:
        await runtime.run(Agent("boss", model=model, tools=[aide.as_tool(name="ask")]), "go")
    assert sdk.paths().count(CHILD) == 2
    assert len({span.parent.span_id for span in sdk.spans("invoke_agent aide")}) == 2


@pytest.mark.virtual_time
async def test_a_child_s_abandoned_worker_is_counted_once():
    async def slow() -> None:
        with anyio.CancelScope(shield=True):
            await anyio.sleep(4)

    slow.name, sdk = "slow", SDK()
    async with Runtime(observers=[sdk.observer()]) as runtime:
        run = await runtime.start(family(slow), "go")
        await anyio.sleep(1)
        run.cancel()
        assert (await run.wait()).abandoned == ["slow"]
    assert sdk.total("checkrein.workers.abandoned") == 1
    assert f"{CHILD} > execute_tool slow" in sdk.paths()


@pytest.mark.parametrize("content", [False, True])
async def test_a_child_has_its_parent_s_setting_and_redactions(content):
    sdk, fails = SDK(), probe("work", raises=ValueError(f"{MARKER} {NUMBER}"))
    agent = family(fails, task=MARKER, hooks=[hooks.redact(hooks.PHONES)])
    async with Runtime(observers=[sdk.observer(content=content)]) as runtime:
        await runtime.run(agent, "go")
    assert (MARKER in sdk.everything()) is content and "555 01" not in sdk.everything()
    for name in "execute_tool ask", "invoke_agent aide", "execute_tool work":
        assert (MARKER in sdk.one(name).to_json()) is content


async def test_a_childs_wait_is_no_error_and_its_answer_is_not_exported():
    async def question() -> Wait:
        return Wait(MARKER)

    sdk, aide = SDK(), priced("aide", [call("question"), "Done."], question)
    agent = priced("boss", [call("aide")], aide.as_tool(handoff=True))
    async with Runtime(observers=[sdk.observer()]) as runtime:
        paused = await runtime.run(agent, "go")
        answer = Answer(paused.pending[0].id, MARKER, by=MARKER)
        assert (await (await runtime.resume(paused.run_id, answer)).wait()).output == "Done."
    assert all(span.status.is_ok for span in sdk.spans())
    noted = {event.name for span in sdk.spans() for event in span.events}
    assert noted == {"checkrein.input_requested", "checkrein.input_received"}
    assert MARKER not in sdk.everything()
