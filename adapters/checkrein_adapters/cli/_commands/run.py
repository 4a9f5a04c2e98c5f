"""`checkrein run`: one run of the user's own agent."""

from dataclasses import replace
from typing import Annotated

import typer

from checkrein_adapters.cli import _options as o
from checkrein_adapters.cli._approval import Approver
from checkrein_adapters.cli._errors import CommandError
from checkrein_adapters.cli._host import Host
from checkrein_adapters.cli._models import BaseUrl, ModelName, PriceText, chosen_model, price_from


def run(
    target: o.Target,
    prompt: Annotated[str, typer.Argument(metavar="PROMPT", help="What to ask of the agent.")],
    as_json: o.OutcomeAsJson = False,
    by: o.By = None,
    roles: o.Roles = None,
    store: o.StoreName = None,
    model: ModelName = None,
    base_url: BaseUrl = None,
    price: PriceText = None,
) -> None:
    """Run an agent, and ask you about calls that need approval.

    The exit code says why the run stopped; 0 is completed.
    """
    by, held = o.person(by), o.roles_of(roles)
    if price is not None and model is None:
        raise CommandError("--price needs --model")
    chosen = chosen_model(model, base_url, price_from(price))
    host = Host(target, store, by, as_json=as_json)
    if chosen is not None:
        try:
            host.agent = replace(host.agent, model=chosen)
        except ValueError as error:
            advice = ", which here is --price INPUT,OUTPUT" if chosen.price is None else ""
            raise CommandError(f"{error}{advice}") from None
    host.start(prompt, Approver(host.notes, by, held).decide)
