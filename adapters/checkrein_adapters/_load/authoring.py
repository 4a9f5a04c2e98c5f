"""Writes the simulated model's script: from a file, from named calls, or from an agent's tools."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec

from checkrein import Agent, Runtime, Tool
from checkrein.models import ModelError, ModelRequest, Price
from checkrein.testing import ScriptedModel
from checkrein_adapters._load.examples import example_of
from checkrein_adapters._load.script import Call, Step

_FILE_BYTES, _DEFAULT_CALLS = 2**20, 3
_ANSWER = "This is the simulated model's answer. It is about as long as a short reply."


def tools_of(agent: Agent[Any]) -> dict[str, Tool[..., Any]]:
    return {tool.name: tool for tool in agent.tools if isinstance(tool, Tool)}


def default_calls(agent: Agent[Any]) -> list[str]:
    """Its first few tools that are not effects, as far as its budget goes."""
    budget = agent.budget
    room = [_DEFAULT_CALLS, budget.tool_calls, budget.turns and max(0, budget.turns - 2)]
    harmless = [name for name, tool in tools_of(agent).items() if not tool.effect]
    return harmless[: min(limit for limit in room if limit is not None)]


def from_calls(agent: Agent[Any], calls: list[str]) -> list[Step]:
    """Each is `TOOL` or `TOOL={arguments}`."""
    steps = []
    for text in calls:
        name, given, arguments = text.partition("=")
        try:
            parsed = msgspec.json.decode(arguments, type=dict[str, Any]) if given else {}
        except (ValueError, RecursionError) as error:
            raise ValueError(f"The arguments for {name!r} are no JSON object: {error}") from None
        steps.append(Step(calls=(_filled(agent, Call(name, parsed)),)))
    return steps


def from_file(agent: Agent[Any], path: Path) -> list[Step]:
    """A JSON list with a call, or a list of calls, for each turn. It may end with the answer."""
    try:
        with path.open("rb") as file:
            if len(data := file.read(_FILE_BYTES + 1)) > _FILE_BYTES:
                raise ValueError("it is larger than 1 MiB")
        turns = msgspec.json.decode(data, type=list[str | Call | list[Call]])
        if any(isinstance(turn, str) for turn in turns[:-1]) or not all(turns):
            raise ValueError("no turn may be empty, and only the last may be text")
    except (OSError, ValueError, RecursionError) as error:
        raise ValueError(f"The script {path} cannot be used: {error}") from None
    return [
        Step(turn)
        if isinstance(turn, str)
        else Step(
            calls=tuple(_filled(agent, c) for c in (turn if isinstance(turn, list) else [turn]))
        )
        for turn in turns
    ]


async def with_answer(agent: Agent[Any], steps: list[Step]) -> tuple[Step, ...]:
    """End the script with an answer, of the agent's output type if it has one."""
    if steps and not steps[-1].calls:
        return tuple(steps)
    schemas = []

    def note_schema(request: ModelRequest) -> Exception:
        schemas.append(request.output_schema)
        return ModelError("Only the request was wanted")

    async with Runtime() as runtime:
        model = ScriptedModel(note_schema, price=Price(0, 0))
        await runtime.run(replace(agent, model=model, hooks=()), "Hello", owner="load test")
    schema = schemas[0] if schemas else None
    return *steps, Step(msgspec.json.encode(example_of(schema)).decode() if schema else _ANSWER)


def _filled(agent: Agent[Any], call: Call) -> Call:
    """Make up the required arguments that were left out."""
    tools = tools_of(agent)
    if call.tool not in tools:
        raise ValueError(
            f"The agent has no tool {call.tool!r}. It has: {', '.join(tools) or 'none'}"
        )
    made_up = example_of(tools[call.tool].spec.parameters)
    return Call(call.tool, (made_up if isinstance(made_up, dict) else {}) | call.arguments)
