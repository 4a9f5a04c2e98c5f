"""Helpers for the OpenAIChat tests, and proof that the mock is as strict as they assume."""

from typing import Any

import pytest

from checkrein import Agent, Budget, Outcome, Runtime, events
from checkrein_adapters.openai import OpenAIChat
from mock_openai import MockOpenAI, Step, faults

PROMPT = "What is the weather in Paris?"


async def get_weather(city: str = "here") -> str:
    """Get the weather in a city."""
    return f"Sunny in {city}"


def agent_for(server: MockOpenAI, *, tools: Any = (get_weather,), **options: Any) -> Agent:
    settings = {
        name: options.pop(name) for name in ("budget", "hooks", "instructions") if name in options
    }
    settings.setdefault("budget", Budget(seconds=60))
    model = OpenAIChat("mock", **{"base_url": server.url, "api_key": "", **options})
    return Agent("forecaster", model=model, tools=tools, **settings)


async def run(agent: Agent, prompt: str = PROMPT, **options: Any) -> Outcome:
    async with Runtime() as runtime:
        return await runtime.run(agent, prompt, **options)


async def converse(*script: Step, **options: Any) -> tuple[Outcome, MockOpenAI]:
    """One run against a script. Every request must have been well formed."""
    with MockOpenAI(*script) as server:
        outcome = await run(agent_for(server, **options))
    assert server.rejected == []
    return outcome, server


def traced(outcome: Outcome, kind: type) -> list[Any]:
    return [event for event in outcome.trace if isinstance(event, kind)]


def executed(outcome: Outcome) -> list[dict[str, Any]]:
    return [event.arguments for event in traced(outcome, events.ToolStarted)]


def _asks(id: str = "a", name: str = "f", arguments: Any = "{}") -> dict[str, Any]:
    call = {"id": id, "function": {"name": name, "arguments": arguments}}
    return {"role": "assistant", "content": None, "tool_calls": [call]}


_USER = {"role": "user", "content": "hi"}
_RESULT = {"role": "tool", "tool_call_id": "a", "content": "ok"}


@pytest.mark.parametrize(
    ("messages", "fault"),
    [
        ([_asks()], "a call without a result"),
        ([_RESULT], "a result without a call"),
        ([_asks(), _RESULT, _asks(), _RESULT], "bad or duplicate call id"),
        ([_asks(name="a.b"), _RESULT], "bad function name"),
        ([_asks(arguments="[]"), _RESULT], "arguments must be a string that holds a JSON object"),
        ([_asks(arguments={}), _RESULT], "arguments must be a string that holds a JSON object"),
        ([_asks(), _RESULT | {"content": ""}], "empty tool message"),
        ([_USER], "roles must alternate"),
    ],
)
def test_the_mock_rejects_a_badly_formed_conversation(messages, fault):
    assert list(faults({"messages": [_USER, *messages]})) == [fault]
