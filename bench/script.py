"""The script that every contender plays, with the same constant-time model and the same tool."""

# No `from __future__ import annotations`: some peers evaluate a tool's hints on every call.
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from bench import loops

PROMPT, ANSWER, MAX_TURNS = "go", "done", 10_000
STREAMED_ANSWER = "The three keys were looked up in turn, and each of them gave the expected value."


@dataclass(slots=True)
class Run:
    """One run's script and what it did. The model and the tool find it through `RUN`."""

    turns: int = 4
    park_in: Literal["model", "tool", None] = None
    deadline: float | None = None
    owner: str | None = None
    cancel: Callable[[], object] | None = None
    """The contender's own cancel, if it has one."""
    gate: Any = None
    """A future, set once the run has parked and pending while it stays so."""
    model_calls: int = 0
    tool_calls: int = 0

    async def pause(self, park: bool) -> None:
        if park:
            self.gate = loops.future()
            await self.gate
        else:
            await loops.sleep(0)


Play = Callable[[Run], Awaitable[object]]
"""A contender: it plays a run and returns the final text."""
RUN: ContextVar[Run] = ContextVar("RUN")


class Call(NamedTuple):
    id: str
    arguments: str


class WrongAnswer(Exception):
    pass


def check(ok: bool, problem: str) -> None:
    if not ok:
        raise AssertionError(problem)


async def next_call(last_message: object) -> Call | None:
    """Play one model turn: a tool call, or None for the final answer."""
    run = RUN.get()
    if run.model_calls:
        check(f"value-k{run.model_calls}" in str(last_message), "tool result not seen")
    run.model_calls = n = run.model_calls + 1
    await run.pause(run.park_in == "model" and n == 2)
    return Call(f"call_{n}", f'{{"key": "k{n}"}}') if n < run.turns else None


async def lookup(key: str) -> dict[str, str]:
    """Look up a key."""
    run = RUN.get()
    run.tool_calls += 1
    await run.pause(run.park_in == "tool")
    return {"key": key, "value": f"value-{key}"}


async def complete(play: Play, run: Run) -> None:
    """Play a run to its end and verify it."""
    RUN.set(run)
    if (answer := await play(run)) != ANSWER:
        raise WrongAnswer(answer)
    check((run.model_calls, run.tool_calls) == (run.turns, run.turns - 1), "wrong call counts")


async def complete_over_http(play: Play, run: Run) -> None:
    """The server answers only a conversation that has shown it each tool result in turn."""
    RUN.set(run)
    if (answer := await play(run)) != STREAMED_ANSWER:
        raise WrongAnswer(answer)
    check(run.tool_calls == run.turns - 1, "wrong call count")
