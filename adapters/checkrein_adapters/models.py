"""The model that a string such as `anthropic:NAME` means. See docs/models.md."""

from contextlib import suppress
from importlib import import_module

from checkrein.models import Model, Price

__all__ = ["model_from"]

_ADAPTERS = {
    "anthropic": ("anthropic", "AnthropicMessages"),
    "openai": ("openai", "OpenAIChat"),
    "openai-responses": ("openai", "OpenAIResponses"),
}


def model_from(text: str, base_url: str | None = None, price: Price | None = None) -> Model:
    """Build `anthropic:NAME`, `openai:NAME` or `openai-responses:NAME`, as `--model` does.

    With `base_url`, a bare name means Chat Completions. Without `price`, the model gets its list
    price if genai-prices is installed and knows it. Raises `ValueError` for any other text, and
    `ImportError` if the model's extra is not installed.
    """
    prefix, colon, name = text.partition(":")
    if not colon or prefix not in _ADAPTERS:
        if base_url is None:
            raise ValueError(
                "The model must be anthropic:NAME, openai:NAME or openai-responses:NAME, "
                f"not {text!r}"
            )
        prefix, name = "openai", text
    module, adapter = _ADAPTERS[prefix]
    build = getattr(import_module(f"checkrein_adapters.{module}"), adapter)
    model: Model = build(name, base_url=base_url, price=price)
    if price is None and model.provider:
        with suppress(ImportError, LookupError):
            from checkrein_adapters.prices import price_of

            model.price = price_of(name, provider=model.provider)
    return model
