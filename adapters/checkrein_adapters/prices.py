"""List prices, from the data that the genai-prices package ships with. Nothing is fetched."""

from datetime import UTC, datetime, time

from checkrein.models import Price
from checkrein_adapters._extras import needing

with needing("prices"):
    from genai_prices.data_snapshot import get_snapshot
    from genai_prices.types import ModelPrice, TieredPrices

__all__ = ["price_of"]

_PROVIDER_IDS = {"azure.ai.openai": "azure", "x_ai": "x-ai"}
"""The values of `Model.provider` that genai-prices would miss or mistake."""
_RATES = "input_mtok", "output_mtok", "cache_read_mtok", "cache_write_mtok"
_ALWAYS_CHARGED = "requests_kcount", "output_reasoning_mtok", "output_citation_mtok"


def price_of(model: str, *, provider: str | None = None) -> Price:
    """Today's list price in US dollars. If it varies with the hour, the highest.

    Args:
        model: The provider's name for the model.
        provider: Who serves it, as in `Model.provider` or genai-prices. Default: its maker.

    Raises:
        LookupError: The model is unknown, or is not charged by input and output tokens alone.
    """
    if not isinstance(model, str) or not isinstance(provider, str | None):
        raise TypeError("price_of takes the names of a model and a provider, as text")
    wanted = f"{model!r} at {provider!r}" if provider else repr(model)
    advice = "Give the model price=Price(input, output)"
    provider_id = _PROVIDER_IDS.get(provider, provider) if provider else None
    try:
        _, found = get_snapshot().find_provider_model(model, None, provider_id, None)
    except LookupError:
        raise LookupError(
            f"genai-prices has no price for {wanted}. "
            f"{advice}, name its provider, or upgrade genai-prices"
        ) from None

    today = datetime.now(UTC).date()
    hourly = [found.get_prices(datetime.combine(today, time(hour), UTC)) for hour in range(24)]
    listed = max(hourly, key=lambda prices: _rate(prices, "input_mtok", 0) or 0)
    other_units = listed.input_mtok is None and any(vars(listed).values())
    if other_units or any(getattr(listed, name) for name in _ALWAYS_CHARGED):
        raise LookupError(f"{wanted} is not charged by input and output tokens alone. {advice}")
    return _price(listed, 0)


def _price(listed: ModelPrice, tokens: int) -> Price:
    """For a call with so many input tokens, and through `above` for longer ones."""
    tiered = [rate for name in _RATES if isinstance(rate := getattr(listed, name), TieredPrices)]
    starts = [tier.start for rate in tiered for tier in rate.tiers if tier.start >= tokens]
    above = (min(starts), _price(listed, min(starts) + 1)) if starts else None
    input, output, cached, written = (_rate(listed, name, tokens) for name in _RATES)
    return Price(input or 0, output or 0, cached, written, above)


def _rate(listed: ModelPrice, name: str, tokens: int) -> float | None:
    rate = getattr(listed, name)
    if isinstance(rate, TieredPrices):
        rate = next((tier.price for tier in reversed(rate.tiers) if tokens > tier.start), rate.base)
    return None if rate is None else float(rate)
