"""`checkrein run`: one run of the user's own agent."""

import getpass
import io
import json
import os
import sys
from typing import Annotated

import anyio
import msgspec
import typer

from checkrein import Agent, Runtime, StopReason
from checkrein_adapters.cli._approval import Approver
from checkrein_adapters.cli._errors import EXIT_CODES, FAILURE, CommandError
from checkrein_adapters.cli._follow import follow
from checkrein_adapters.cli._screen import Output, Screen
from checkrein_adapters.cli._signals import Interrupts
from checkrein_adapters.cli._target import load_agent
from checkrein_adapters.cli._timeline import Timeline

_NOT_KEPT = (
    "Nobody decided, so the pending call was not run. The pause is not kept: "
    "run the command again at a terminal, or pipe in the answers."
)


def run(
    target: Annotated[
        str, typer.Argument(metavar="TARGET", help="module:agent, or path/to/file.py:agent.")
    ],
    prompt: Annotated[str, typer.Argument(metavar="PROMPT", help="What to ask of the agent.")],
    as_json: Annotated[
        bool, typer.Option("--json", help="Put only the outcome on stdout, as JSON.")
    ] = False,
    by: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Who decides and cancels. Default: the OS user."),
    ] = None,
) -> None:
    """Run an agent, and ask you about calls that need approval.

    The exit code says why the run stopped; 0 is completed.
    """
    by = _os_user() if by is None else by
    if not by.strip() or not by.isprintable():
        raise CommandError("--by must be a person's name")
    document = _reserve_stdout() if as_json else None
    if isinstance(sys.stdout, io.TextIOWrapper):  # keeps what tools print in its place
        sys.stdout.reconfigure(line_buffering=True)
    agent = load_agent(target)
    raise typer.Exit(anyio.run(_run, agent, prompt, by, document))


async def _run(agent: Agent, prompt: str, by: str, document: Output | None) -> int:
    screen, questions = Screen(1), Screen(2)
    timeline, interrupts = Timeline(screen), Interrupts(by)
    async with Runtime([agent]) as runtime:
        started = await runtime.start(agent, prompt)
        outcome = await follow(
            runtime, started, timeline, Approver(questions, by).decide, interrupts
        )
        timeline.summarise(outcome)
        if outcome.reason is StopReason.AWAITING_APPROVAL:
            questions.say(_NOT_KEPT, "yellow")
        if document is not None:
            document.write(json.dumps(msgspec.to_builtins(outcome)) + "\n")
        code = EXIT_CODES[outcome.reason]
        if failure := (document or screen.output).failure:
            questions.error(f"The run is {outcome.reason}, but its output was lost: {failure}")
            code = code or FAILURE
        interrupts.leave(code)  # a stuck tool can delay leaving the block
    return code


def _reserve_stdout() -> Output:
    """Send all else that is written to stdout, by any code or child process, to stderr."""
    reserved = os.dup(1)
    os.dup2(2, 1)
    return Output(reserved)


def _os_user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        return f"uid {os.getuid()}"
