"""`checkrein chat`: a conversation with the user's own agent."""

from typing import Annotated

import typer

from checkrein_adapters.cli import _options as o
from checkrein_adapters.cli._chat import Chat
from checkrein_adapters.cli._models import BaseUrl, ModelName, PriceText, replacement, with_model


def chat(
    target: o.Target,
    conversation: Annotated[
        str | None, typer.Option(metavar="ID", help="Go on with this one, or begin it.")
    ] = None,
    by: o.By = None,
    roles: o.Roles = None,
    store: o.StoreName = None,
    model: ModelName = None,
    base_url: BaseUrl = None,
    price: PriceText = None,
) -> None:
    """Talk with an agent, in a conversation that is kept.

    Ctrl-C cancels a turn, and Ctrl-D leaves.
    """
    by, held = o.person(by), o.roles_of(roles)
    chosen = replacement(model, base_url, price)
    host = Chat(target, store, by, held, conversation)
    host.agent = with_model(host.agent, chosen)
    host.talk()
