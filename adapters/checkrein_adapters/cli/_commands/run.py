"""`checkrein run`: one run of the user's own agent."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, TypeVar

import typer

from checkrein import Document, Image
from checkrein_adapters.cli import _options as o
from checkrein_adapters.cli._approval import Approver
from checkrein_adapters.cli._errors import CommandError
from checkrein_adapters.cli._host import Host
from checkrein_adapters.cli._models import BaseUrl, ModelName, PriceText, replacement, with_model
from checkrein_adapters.cli._text import visible

_File = TypeVar("_File")
_Documents = Annotated[
    list[Path] | None,
    typer.Option("--document", metavar="FILE", help="A PDF to send with the prompt. Repeatable."),
]
_Images = Annotated[
    list[Path] | None,
    typer.Option("--image", metavar="FILE", help="An image to send with the prompt. Repeatable."),
]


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
    document: _Documents = None,
    image: _Images = None,
) -> None:
    """Run an agent, and ask you about calls that need approval or input.

    The exit code says why the run stopped; 0 is completed.
    """
    by, held = o.person(by), o.roles_of(roles)
    chosen = replacement(model, base_url, price)
    documents = [_read(path, Document) for path in document or ()]
    images = [_read(path, lambda data, _: Image(data)) for path in image or ()]
    host = Host(target, store, by, as_json=as_json)
    host.agent = with_model(host.agent, chosen)
    host.start(prompt, Approver(host.notes, by, held).decide, documents=documents, images=images)


def _read(path: Path, make: Callable[[bytes, str], _File]) -> _File:
    try:
        return make(path.read_bytes(), path.name)
    except (OSError, ValueError) as error:
        why = error.strerror if isinstance(error, OSError) else error
        raise CommandError(f"{visible(str(path))}: {why}") from None
