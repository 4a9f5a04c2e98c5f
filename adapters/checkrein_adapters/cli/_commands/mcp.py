"""`checkrein mcp`: an agent's tools as an MCP server on stdin and stdout."""

import logging
import math
import os
from typing import Annotated

import anyio
import typer

from checkrein import Runtime
from checkrein_adapters.cli import _options as o
from checkrein_adapters.cli._errors import LOG_FORMAT, CommandError, reporting
from checkrein_adapters.cli._host import reserve_stdout
from checkrein_adapters.cli._location import Location
from checkrein_adapters.cli._signals import Interrupts
from checkrein_adapters.cli._target import load_agent

_DRAIN_SECONDS = 20


def mcp(
    target: o.Target,
    store: o.StoreName = None,
    by: o.By = None,
    hold: Annotated[
        float, typer.Option(metavar="SECONDS", help="How long a call waits for a decision.")
    ] = 4,
) -> None:
    """Offer an agent's tools to an MCP client, such as a coding assistant, over stdio."""
    with reporting(ImportError):
        from checkrein_adapters.mcp._server import Caller, answer_stdin

    if not 0 <= hold < math.inf:
        raise CommandError(f"--hold must be finite and at least 0, not {hold}")
    person, location = o.person(by), Location(store)
    replies = os.fdopen(reserve_stdout().fileno(), "w", encoding="utf-8", newline="\n")
    agent = load_agent(target)
    logging.basicConfig(format=LOG_FORMAT)

    async def answer(caller: Caller, client_left: anyio.Event) -> None:
        try:
            await answer_stdin(caller, replies)
        except* BrokenPipeError:
            pass
        client_left.set()

    async def main() -> None:
        async with location.open(create=True) as opened, anyio.create_task_group() as group:
            async with Runtime([agent], store=opened) as runtime:
                interrupts, client_left = Interrupts(person), anyio.Event()
                caller = Caller(runtime, agent, person, person, None, hold)
                group.start_soon(answer, caller, client_left)
                with interrupts.until_signalled():
                    await client_left.wait()
                    await runtime.drain(_DRAIN_SECONDS)
            interrupts.leave(0)
            if not client_left.is_set():  # a thread is reading stdin, and would be waited for
                os._exit(0)

    anyio.run(main)
