"""What a hook denied is not in the messages that the next turn would send."""

import anyio
import pytest

from checkrein import Agent, Runtime, hooks
from checkrein.testing import call
from support import VIRTUAL, Recording, checked, probe

pytestmark = VIRTUAL


async def judge(subject, ctx):
    said = [subject.prompt] if hasattr(subject, "kind") else [m.content for m in subject.messages]
    return hooks.Deny("no") if "poison" in " ".join(said) else None


@pytest.mark.parametrize("point", ["before_model", "before_state_change", "after_state_change"])
async def test_the_conversation_goes_on_without_a_denied_prompt(point):
    model = Recording(lambda request: "Hello")
    agent = Agent("chat", model=model, hooks=[getattr(hooks, point)(judge)])
    async with Runtime() as runtime:
        first = await runtime.run(agent, "Hi")
        denied = checked(await runtime.run(agent, "poison", history=first.messages))
        last = await runtime.run(agent, "Go on", history=denied.messages)
    assert (denied.reason, last.reason) == ("policy_denied", "completed")
    said = [message.content for message in model.requests[-1].messages if not message.notice]
    assert said == ["Hi", "Hello", "Go on"]


@pytest.mark.parametrize("source", ["tell", "result"])
async def test_what_was_denied_later_in_a_run_goes_and_its_prompt_stays(source):
    read = probe("read", takes=1, returns="poison" if source == "result" else "fine")
    model = Recording([call("read"), "done"])
    agent = Agent("chat", model=model, tools=[read], hooks=[hooks.before_model(judge)])
    async with Runtime() as runtime:
        run = await runtime.start(agent, "Look")
        await anyio.sleep(0.5)
        run.tell("poison" if source == "tell" else "also")
        denied = checked(await run.wait())
    assert (denied.reason, denied.messages[0].content) == ("policy_denied", "Look")
    assert "poison" not in repr(denied.messages)
    assert "succeeded" in denied.messages[-1].content
