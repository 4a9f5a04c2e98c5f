"""The options that choose a model."""

from dataclasses import replace
from typing import Annotated

import typer

from checkrein import Agent
from checkrein.models import Model, Price
from checkrein_adapters.cli._errors import CommandError, reporting
from checkrein_adapters.models import model_from

_FORMS = "anthropic:NAME, openai:NAME or openai-responses:NAME"

ModelName = Annotated[
    str | None, typer.Option("--model", metavar="MODEL", help=f"Use this model: {_FORMS}.")
]
BaseUrl = Annotated[
    str | None,
    typer.Option("--base-url", metavar="URL", help="Its server. Default: the provider's own."),
]
PriceText = Annotated[
    str | None,
    typer.Option(
        "--price", metavar="INPUT,OUTPUT", help="Its cost per million tokens. Default: list price."
    ),
]


def price_from(text: str | None) -> Price | None:
    if text is None:
        return None
    try:
        input, output = map(float, text.split(","))
        return Price(input, output)
    except ValueError:
        raise CommandError(f"--price must be two amounts, such as 3,15, not {text!r}") from None


def chosen_model(text: str | None, base_url: str | None, price: Price | None) -> Model | None:
    """What a command's `--model` and `--base-url` ask for, if anything."""
    if text is None and base_url is not None:
        raise CommandError("--base-url needs --model")
    with reporting(ImportError, ValueError):
        return None if text is None else model_from(text, base_url, price)


def replacement(name: str | None, base_url: str | None, price: str | None) -> Model | None:
    """The model that the options put in place of an agent's own, if any."""
    if price is not None and name is None:
        raise CommandError("--price needs --model")
    return chosen_model(name, base_url, price_from(price))


def with_model(agent: Agent, model: Model | None) -> Agent:
    if model is None:
        return agent
    try:
        return replace(agent, model=model)
    except ValueError as error:
        advice = ", which here is --price INPUT,OUTPUT" if model.price is None else ""
        raise CommandError(f"{error}{advice}") from None
