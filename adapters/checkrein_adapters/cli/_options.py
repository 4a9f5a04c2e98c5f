"""The arguments and options that several commands share."""

import getpass
import os
from typing import Annotated

import typer

from checkrein_adapters.cli._errors import CommandError
from checkrein_adapters.cli._location import STORE_VARIABLE


def as_text(value: str | None) -> str | None:
    """Bytes that are not text, which a shell can pass on, can be neither stored nor looked up."""
    return value and value.encode(errors="replace").decode()


Target = Annotated[
    str, typer.Argument(metavar="TARGET", help="module:agent, or path/to/file.py:agent.")
]
RunId = Annotated[str, typer.Argument(metavar="RUN", help="The run's id.", callback=as_text)]
CallId = Annotated[str, typer.Argument(metavar="CALL", help="The call's id.", callback=as_text)]
AnswerText = Annotated[
    str, typer.Argument(metavar="TEXT", help="The result of the call.", callback=as_text)
]
StoreName = Annotated[
    str | None,
    typer.Option(
        "--store",
        metavar="PATH_OR_URL",
        help=f"A SQLite file or a postgresql:// URL. Default: ${STORE_VARIABLE}, or your own file.",
    ),
]
By = Annotated[
    str | None,
    typer.Option("--by", metavar="NAME", help="Who is recorded as acting. Default: the OS user."),
]
Roles = Annotated[
    list[str] | None,
    typer.Option("--role", metavar="ROLE", help="A role of that person. Can be repeated."),
]
Reason = Annotated[
    str, typer.Option("--reason", metavar="TEXT", help="Why, for the record.", callback=as_text)
]
OutcomeAsJson = Annotated[
    bool, typer.Option("--json", help="Put only the outcome on stdout, as JSON.")
]
AsJsonLines = Annotated[bool, typer.Option("--json", help="Print JSON Lines.")]
AgentName = Annotated[
    str | None,
    typer.Option("--agent", metavar="NAME", help="Only this agent's runs.", callback=as_text),
]
OwnerName = Annotated[
    str | None,
    typer.Option("--owner", metavar="NAME", help="Only this owner's runs.", callback=as_text),
]
Since = Annotated[
    str | None,
    typer.Option("--since", metavar="TIME", help="Started at or after: 2h, 7d or an ISO date."),
]
Until = Annotated[str | None, typer.Option("--until", metavar="TIME", help="Started before.")]
Limit = Annotated[int, typer.Option("--limit", metavar="N", min=1, help="List at most N runs.")]
After = Annotated[
    str | None,
    typer.Option(
        "--after", metavar="RUN", help="Go on with a list after this run.", callback=as_text
    ),
]


def person(by: str | None) -> str:
    by = _os_user() if by is None else by
    if not by.strip() or not by.isprintable():
        raise CommandError("--by must be a person's name")
    return by


def roles_of(roles: list[str] | None) -> tuple[str, ...]:
    if any(not role.strip() or not role.isprintable() for role in roles or ()):
        raise CommandError("--role must be a role's name")
    return tuple(roles or ())


def _os_user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        return f"uid {os.getuid()}"
