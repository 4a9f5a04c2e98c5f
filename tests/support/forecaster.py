"""A weather agent on a mock server, and ways to run it."""

from typing import Any

from checkrein import Agent, Budget, Outcome, Runtime, events
from checkrein_adapters.openai import OpenAIChat
from support.mock_openai import MockOpenAI, Step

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
