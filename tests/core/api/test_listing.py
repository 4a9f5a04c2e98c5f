"""What a caller with a model of its own can learn about an agent's tools."""

import re

import anyio
import pytest

from checkrein import Agent, Budget, Runtime, hooks, tool
from checkrein.testing import ScriptedModel


def look() -> str:
    """Look at host db-17."""
    return "seen"


def agent_of(*tools, **options):
    return Agent("a", model=ScriptedModel(["Done"]), tools=tools, **options)


@pytest.mark.anyio
async def test_the_tools_are_those_that_a_run_declares():
    async def is_ours(ctx):
        return ctx.owner == "us"

    declared = []
    agent = Agent(
        "a",
        model=ScriptedModel(lambda request: declared.append([*request.tools]) or "Done"),
        tools=[
            look,
            tool(look, name="pro", enabled=lambda ctx: ctx.deps == "pro"),
            tool(look, name="ours", enabled=is_ours),
        ],
        hooks=[hooks.redact(re.compile(r"db-\d+"))],
    )
    async with Runtime() as runtime:
        for owner, deps, second in ("us", "free", "ours"), ("them", "pro", "pro"):
            specs = await runtime.tools(agent, owner=owner, deps=deps)
            await runtime.run(agent, "Go", owner=owner, deps=deps)
            assert specs == declared.pop()
            assert [spec.name for spec in specs] == ["look", second]
            assert "db-17" not in repr(specs)


@pytest.mark.anyio
@pytest.mark.virtual_time
async def test_an_enabled_function_that_slips_or_hangs_lists_nothing():
    async def slips(ctx):
        return "false"

    async def hangs(ctx):
        await anyio.sleep_forever()

    async with Runtime() as runtime:
        for function, error in (slips, TypeError), (hangs, TimeoutError):
            with pytest.raises(error):
                await runtime.tools(
                    agent_of(tool(look, enabled=function), budget=Budget(seconds=5))
                )


def test_an_agent_says_which_calls_need_approval():
    effect, judge = tool(look, effect=True), hooks.before_tool(lambda call, ctx: None)
    assert (effect.repeat, tool(look).repeat) == ("never", None)
    for agent, expected in [
        (agent_of(effect), "never"),
        (agent_of(effect, hooks=[hooks.read_only()]), "never"),
        (agent_of(effect, hooks=[hooks.ask_before_effects()]), "always"),
        (agent_of(tool(look, approval=True)), "always"),
        (agent_of(tool(look, approval=lambda arguments: True)), "sometimes"),
        (agent_of(look, hooks=[judge]), "sometimes"),
        (agent_of(agent_of().as_tool(name="look")), "sometimes"),
    ]:
        assert agent.approval_of("look") == expected
