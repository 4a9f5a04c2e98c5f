"""What OpenAI's two formats share: finding the server, and counting tokens."""

import os
from typing import Any

import httpx2

from checkrein.models import Tokens
from checkrein_adapters._formats import hosts
from checkrein_adapters._formats.reader import count
from checkrein_adapters._http.endpoint import Endpoint
from checkrein_adapters._http.settings import header_value

_ACCOUNT = {"openai-organization": "OPENAI_ORG_ID", "openai-project": "OPENAI_PROJECT_ID"}


def locate(
    route: bytes, base_url: str | None, api_key: hosts.Key, headers: dict[str, str]
) -> tuple[hosts.Host, Endpoint]:
    url = hosts.configured_url(base_url, "OPENAI_BASE_URL") or _default_url(api_key)
    host = hosts.host_at(url, hosts.OPENAI)
    if not host.public:
        azure = hosts.configured_url(None, "AZURE_OPENAI_ENDPOINT")
        if azure and azure.netloc == url.netloc:
            host = hosts.AZURE
    if host is not hosts.AZURE:
        hosts.add_key(headers, "authorization", url, host, api_key)
        return host, Endpoint(hosts.with_route(url, route), headers, _account(host, headers))

    if "/openai/deployments/" in url.path and "api-version" not in url.params:
        raise ValueError("the URL of an Azure deployment must end in ?api-version=...")
    hosts.add_key(headers, "api-key", url, host, api_key)
    return host, Endpoint(hosts.with_route(url, route, b"/openai/v1"), headers)


def _account(host: hosts.Host, headers: dict[str, str]) -> dict[str, str]:
    """These go with `OPENAI_API_KEY`. Where that is not set, they go with any key for OpenAI."""
    key = os.environ.get("OPENAI_API_KEY", "").strip()
    if not (headers.get("authorization") == f"Bearer {key}" if key else host is hosts.OPENAI):
        return {}
    ids = {name: header_value(var, os.environ.get(var, "")) for name, var in _ACCOUNT.items()}
    return {name: value for name, value in ids.items() if value}


def _default_url(api_key: hosts.Key) -> httpx2.URL:
    has_openai_key = bool(os.environ.get("OPENAI_API_KEY"))
    if not has_openai_key and (azure := hosts.configured_url(None, "AZURE_OPENAI_ENDPOINT")):
        return azure
    if has_openai_key or api_key:
        return httpx2.URL("https://api.openai.com/v1")
    raise ValueError(
        "the model has no server to call. For OpenAI, pass api_key or set OPENAI_API_KEY; "
        "for another server, pass base_url or set OPENAI_BASE_URL"
    )


def tokens_in(usage: Any, input_name: str, output_name: str) -> Tokens | None:
    """A count that is missing, zero or absurd is left for the runtime to estimate."""
    input, output = count(usage, input_name), count(usage, output_name)
    total = count(usage, "total_tokens")
    if not input or (output is None and total is None):
        return None
    details = usage.get(f"{input_name}_details")
    cached = count(details, "cached_tokens") or count(usage, "prompt_cache_hit_tokens") or 0
    cached = min(cached, input)
    written = min(count(details, "cache_write_tokens") or 0, input - cached)
    # Gemini counts reasoning in the total alone.
    return Tokens(input, max(output or 0, (total or 0) - input), cached, written)
