"""`checkrein serve`: host agents behind the HTTP API and the console."""

import logging
import os
import secrets
import threading
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import anyio
import typer

from checkrein_adapters._sockets import allow_many_sockets
from checkrein_adapters.cli import _options as o
from checkrein_adapters.cli._errors import FAILURE, LOG_FORMAT, CommandError, reporting
from checkrein_adapters.cli._location import Location
from checkrein_adapters.cli._screen import Screen
from checkrein_adapters.cli._target import load_agent
from checkrein_adapters.cli._text import visible

if TYPE_CHECKING:
    from checkrein_adapters.service import Identity

TOKEN_VARIABLE = "CHECKREIN_TOKEN"
_STRONG_TOKEN_CHARS = 16
_LOOPBACK = ("127.0.0.1", "::1", "localhost")
_CLOSING_SECONDS = 10


def serve(
    targets: Annotated[
        list[str],
        typer.Argument(metavar="TARGET...", help="module:agent, or path/to/file.py:agent."),
    ],
    store: o.StoreName = None,
    host: Annotated[str, typer.Option(metavar="ADDRESS", help="Where to listen.")] = "127.0.0.1",
    port: Annotated[
        int, typer.Option(metavar="N", min=0, max=65535, help="0 picks a free one.")
    ] = 8000,
    tokens: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help=f"Tokens and their roles. Default: ${TOKEN_VARIABLE}."),
    ] = None,
    drain: Annotated[
        float, typer.Option(metavar="SECONDS", help="How long live runs get after SIGTERM.")
    ] = 20,
    lease: Annotated[
        float, typer.Option(metavar="SECONDS", help="Silence after which its runs are taken over.")
    ] = 30,
    max_running: Annotated[int, typer.Option(metavar="N", help="Runs at once.")] = 10_000,
    max_streams: Annotated[
        int, typer.Option(metavar="N", help="Open event streams for each identity.")
    ] = 1_000,
    mcp_hold: Annotated[
        float, typer.Option(metavar="SECONDS", help="How long an MCP call waits for a decision.")
    ] = 4,
) -> None:
    """Serve agents over HTTP, with a console for operators."""
    with reporting(ImportError):
        from checkrein_adapters.service import Service, _server, bearer_tokens  # noqa: F401

    location, notes = Location(store), Screen(2)
    made_up = None if tokens or TOKEN_VARIABLE in os.environ else secrets.token_urlsafe(24)
    identities = _from_file(tokens) if tokens else _single(made_up or os.environ[TOKEN_VARIABLE])
    _check_strength(identities, host, notes)
    agents = [load_agent(target) for target in dict.fromkeys(targets)]
    logging.basicConfig(format=LOG_FORMAT)
    allow_many_sockets()

    async def announce(url: str) -> None:
        notes.write(f"Serving {visible(', '.join(agent.name for agent in agents))} at {url}\n")
        if made_up:
            notes.write(f"{TOKEN_VARIABLE} is not set. Until this stops, use the token {made_up}\n")
        try:
            await anyio.sleep_forever()
        finally:
            notes.say(f"Draining for up to {drain:g} s. Another signal cuts that short.")
            _exit_within(drain + _CLOSING_SECONDS)

    async def main() -> None:
        async with location.open(create=True) as opened:
            with reporting(ValueError):
                service = Service(
                    agents,
                    store=opened,
                    authenticate=bearer_tokens(identities),
                    drain=drain,
                    lease=lease,
                    max_running=max_running,
                    max_streams=max_streams,
                    mcp_hold=mcp_hold,
                )
            try:
                await service.serve(host=host, port=port, beside=announce)
            except OSError as error:
                raise CommandError(
                    f"Cannot listen at {host}, port {port}: {error}", FAILURE
                ) from None

    anyio.run(main)


def _single(token: str) -> dict[str, "Identity"]:
    from checkrein_adapters.service._identity import ROLES, Identity, require_token

    try:
        require_token(token := token.strip())
    except ValueError as error:
        raise CommandError(f"{TOKEN_VARIABLE} cannot be used. {error}") from None
    return {token: Identity("operator", ROLES, every_owner=True)}


def _from_file(path: Path) -> dict[str, "Identity"]:
    from checkrein_adapters.service._token_file import read_tokens

    try:
        return read_tokens(path)
    except OSError as error:
        raise CommandError(f"The token file {path} cannot be read: {error.strerror}") from None
    except ValueError as error:
        raise CommandError(f"The token file {path} cannot be used: {error}") from None


def _check_strength(identities: dict[str, "Identity"], host: str, notes: Screen) -> None:
    for token, identity in identities.items():
        if len(token) < _STRONG_TOKEN_CHARS:
            weak = f"The token of {identity.name!r} has under {_STRONG_TOKEN_CHARS} characters"
            if host not in _LOOPBACK:
                raise CommandError(f"{weak}, which is allowed only on loopback")
            notes.say(f"{weak}, so it could be guessed.", "yellow")


def _exit_within(seconds: float) -> None:
    """Whatever a stuck tool or a silent store does."""
    timer = threading.Timer(seconds, os._exit, [FAILURE])
    timer.daemon = True
    timer.start()
