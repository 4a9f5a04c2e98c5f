"""Which server to call, with which key, and what is known about its habits."""

import os
from collections.abc import Mapping
from typing import Any, Literal

import httpx2
from msgspec import Struct

from checkrein_adapters._http.endpoint import Endpoint, parse_url
from checkrein_adapters._http.settings import checked_headers, header_value

CapField = Literal["max_tokens", "max_completion_tokens"]


class Provider(Struct, frozen=True):
    key_variable: str = "OPENAI_API_KEY"
    hosted: bool = True
    """A public service, which needs a key and HTTPS."""
    cap_field: CapField = "max_tokens"
    drop_tools: bool = False
    default_reasoning: str | None = None
    default_extra_content: dict[str, Any] | None = None
    """Stand-ins for providers that reject a tool call whose reasoning is no longer at hand."""


_AZURE = Provider("AZURE_OPENAI_API_KEY", cap_field="max_completion_tokens")
_UNSIGNED = {"google": {"thought_signature": "skip_thought_signature_validator"}}
_BY_DOMAIN = {
    "api.openai.com": Provider(cap_field="max_completion_tokens"),
    "openai.azure.com": _AZURE,
    "openai.azure.us": _AZURE,
    "cognitiveservices.azure.com": _AZURE,
    "api.cognitive.microsoft.com": _AZURE,
    "services.ai.azure.com": _AZURE,
    "openrouter.ai": Provider("OPENROUTER_API_KEY"),
    "deepseek.com": Provider("DEEPSEEK_API_KEY", default_reasoning=""),
    "googleapis.com": Provider("GEMINI_API_KEY", default_extra_content=_UNSIGNED),
    "anthropic.com": Provider("ANTHROPIC_API_KEY"),
    "groq.com": Provider("GROQ_API_KEY"),
    "mistral.ai": Provider("MISTRAL_API_KEY"),
    "together.ai": Provider("TOGETHER_API_KEY"),
    "together.xyz": Provider("TOGETHER_API_KEY"),
    "x.ai": Provider("XAI_API_KEY"),
    "ollama.com": Provider("OLLAMA_API_KEY", drop_tools=True),
}
_OLLAMA_PORT = 11434


def resolve(
    base_url: str | None, api_key: str | None, headers: Mapping[str, str]
) -> tuple[Provider, Endpoint]:
    """Complete the settings from the environment."""
    url = _base_url(base_url, api_key)
    provider = _provider_at(url)
    if provider.hosted and url.scheme != "https":
        raise ValueError(f"the URL of {url.host} must start with https://, to protect the key")

    headers = checked_headers(headers)
    has_credentials = bool(url.userinfo or headers.keys() & {"authorization", "api-key"})
    if api_key is not None:
        key = header_value("api_key", api_key)
    elif has_credentials:
        key = ""
    else:
        key = header_value(provider.key_variable, os.environ.get(provider.key_variable, ""))
        if provider.hosted and not key:
            raise ValueError(f"{url.host} needs a key: pass api_key or set {provider.key_variable}")
    if key:
        name, value = ("api-key", key) if provider is _AZURE else ("authorization", f"Bearer {key}")
        if name in headers:
            raise ValueError(f"pass api_key or the {name} header, not both")
        headers[name] = value
    return provider, Endpoint(_chat_url(url, provider), headers)


def _base_url(base_url: str | None, api_key: str | None) -> httpx2.URL:
    if base_url is not None:
        return parse_url("base_url", base_url)
    if text := os.environ.get("OPENAI_BASE_URL"):
        return parse_url("OPENAI_BASE_URL", text)
    has_openai_key = bool(os.environ.get("OPENAI_API_KEY"))
    if not has_openai_key and (text := os.environ.get("AZURE_OPENAI_ENDPOINT")):
        return parse_url("AZURE_OPENAI_ENDPOINT", text)
    if has_openai_key or api_key:
        return httpx2.URL("https://api.openai.com/v1")
    raise ValueError(
        "OpenAIChat has no server to call. For OpenAI, pass api_key or set OPENAI_API_KEY; "
        "for another server, pass base_url or set OPENAI_BASE_URL"
    )


def _provider_at(url: httpx2.URL) -> Provider:
    host = "." + url.host.rstrip(".")
    for domain, provider in _BY_DOMAIN.items():
        if host.endswith("." + domain):
            return provider
    azure = os.environ.get("AZURE_OPENAI_ENDPOINT")
    if azure and parse_url("AZURE_OPENAI_ENDPOINT", azure).netloc == url.netloc:
        return _AZURE
    return Provider(hosted=False, drop_tools=url.port == _OLLAMA_PORT)


def _chat_url(url: httpx2.URL, provider: Provider) -> httpx2.URL:
    path, mark, query = url.raw_path.partition(b"?")
    path = path.rstrip(b"/").removesuffix(b"/chat/completions")
    if provider is _AZURE:
        path = path or b"/openai/v1"
        if b"/openai/deployments/" in path and "api-version" not in url.params:
            raise ValueError("the URL of an Azure deployment must end in ?api-version=...")
    return url.copy_with(raw_path=path + b"/chat/completions" + mark + query)
