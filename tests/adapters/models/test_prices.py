"""List prices, checked against genai-prices' own calculation; and models named in a command."""

import subprocess
import sys
from datetime import UTC, datetime

import pytest
from genai_prices import Usage, calc_price
from genai_prices.data import providers

from checkrein.models import Tokens
from checkrein_adapters.models import model_from
from checkrein_adapters.prices import price_of

COUNTS = [Tokens(1000, 200), Tokens(9000, 50, 6000, 2000), Tokens(900_000, 50, 500_000, 1000)]


def theirs(tokens, model, provider, hour=None):
    usage = Usage(
        input_tokens=tokens.input,
        output_tokens=tokens.output,
        cache_read_tokens=tokens.cached,
        cache_write_tokens=tokens.cache_written,
    )
    now = datetime.now(UTC)
    at = now if hour is None else now.replace(hour=hour, minute=0)
    return float(
        calc_price(usage, model, provider_id=provider, genai_request_timestamp=at).total_price
    )


@pytest.mark.parametrize(
    ("provider", "id"),
    [
        *((name, name) for name in ("anthropic", "openai", "groq", "together", "openrouter")),
        ("azure.ai.openai", "azure"),
        ("gcp.gemini", "google"),
        ("mistral_ai", "mistral"),
        ("x_ai", "x-ai"),
    ],
)
@pytest.mark.long(keep=5)
def test_every_model_of_a_provider_costs_what_genai_prices_calculates(provider, id):
    [models] = [each.models for each in providers if each.id == id]
    checked = 0
    for name in [model.id for model in models]:
        try:
            price = price_of(name, provider=provider)
        except LookupError:
            continue
        checked += 1
        edge = [Tokens(price.above[0] + extra, 9) for extra in (0, 1)] if price.above else []
        for tokens in COUNTS + edge:
            assert price.of(tokens) == pytest.approx(theirs(tokens, name, id)), name
    assert checked > len(models) / 2


def test_a_name_alone_finds_the_maker_with_cache_rates_and_the_long_context_tier():
    price = price_of("claude-sonnet-4-5")
    assert price.cached < price.input < price.cache_written
    assert price.above[1].input > price.input


def test_a_price_that_varies_with_the_hour_is_the_highest():
    hourly = {theirs(COUNTS[1], "deepseek-v4-pro", "deepseek", hour) for hour in range(24)}
    assert price_of("deepseek-v4-pro").of(COUNTS[1]) == pytest.approx(max(hourly))


@pytest.mark.parametrize(
    ("model", "provider", "words"),
    [
        ("no-such-model", None, "no price for 'no-such-model'"),
        ("gpt-4o", "nobody", "no price for 'gpt-4o' at 'nobody'"),
        ("sonar", "perplexity", "not charged by input and output tokens alone"),
        ("whisper-large-v3", "groq", "not charged by input and output tokens alone"),
    ],
)
def test_what_has_no_price_in_tokens_is_an_error_never_free(model, provider, words):
    with pytest.raises(LookupError, match=words):
        price_of(model, provider=provider)


def test_without_genai_prices_the_import_names_the_extra():
    script = "import sys; sys.modules['genai_prices'] = None; import checkrein_adapters.prices"
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "checkrein[prices]" in result.stderr


@pytest.mark.parametrize(
    ("text", "adapter", "name", "priced"),
    [
        ("anthropic:claude-sonnet-4-5", "AnthropicMessages", "claude-sonnet-4-5", True),
        ("openai-responses:gpt-4o", "OpenAIResponses", "gpt-4o", True),
        ("openai:smol:135m", "OpenAIChat", "smol:135m", False),
        ("smol:135m", "OpenAIChat", "smol:135m", False),
    ],
)
def test_a_string_picks_a_model_and_its_list_price(text, adapter, name, priced):
    model = model_from(text, "http://127.0.0.1:1/v1")
    assert (type(model).__name__, model.name) == (adapter, name)
    assert model.price == (price_of(name) if priced else None)
