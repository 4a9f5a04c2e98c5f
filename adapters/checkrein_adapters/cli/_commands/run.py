"""`checkrein run`: one run of the user's own agent."""

from typing import Annotated

import typer

from checkrein_adapters.cli import _options as o
from checkrein_adapters.cli._approval import Approver
from checkrein_adapters.cli._host import Host


def run(
    target: o.Target,
    prompt: Annotated[str, typer.Argument(metavar="PROMPT", help="What to ask of the agent.")],
    as_json: o.OutcomeAsJson = False,
    by: o.By = None,
    roles: o.Roles = None,
    store: o.StoreName = None,
) -> None:
    """Run an agent, and ask you about calls that need approval.

    The exit code says why the run stopped; 0 is completed.
    """
    by, held = o.person(by), o.roles_of(roles)
    host = Host(target, store, by, as_json=as_json)
    host.start(prompt, Approver(host.notes, by, held).decide)
