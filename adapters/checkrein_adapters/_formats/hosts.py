"""Which key a host gets, and what is known about its habits."""

import os
from typing import Any, Literal

import httpx2
from msgspec import Struct

from checkrein_adapters._http.endpoint import parse_url
from checkrein_adapters._http.settings import header_value
from checkrein_adapters._http.tokens import KeyFunction

Key = str | KeyFunction | None
CapField = Literal["max_tokens", "max_completion_tokens"]


class Host(Struct, frozen=True):
    name: str
    """As OpenTelemetry's `gen_ai.provider.name`."""
    key_variable: str
    public: bool = True
    """A public service, which needs a key and HTTPS."""
    native_output: bool = False
    """It can hold an answer to a schema and still let the model call tools."""
    cap_field: CapField = "max_tokens"
    drop_tools: bool = False
    default_reasoning: str | None = None
    default_extra_content: dict[str, Any] | None = None
    """Stand-ins for providers that reject a tool call whose reasoning is no longer at hand."""


OPENAI = Host("openai", "OPENAI_API_KEY", native_output=True, cap_field="max_completion_tokens")
AZURE = Host(
    "azure.ai.openai", "AZURE_OPENAI_API_KEY", native_output=True, cap_field="max_completion_tokens"
)
ANTHROPIC = Host("anthropic", "ANTHROPIC_API_KEY", native_output=True)
_UNSIGNED = {"google": {"thought_signature": "skip_thought_signature_validator"}}
_BY_DOMAIN = {
    "api.openai.com": OPENAI,
    "openai.azure.com": AZURE,
    "openai.azure.us": AZURE,
    "cognitiveservices.azure.com": AZURE,
    "api.cognitive.microsoft.com": AZURE,
    "services.ai.azure.com": AZURE,
    "anthropic.com": ANTHROPIC,
    "openrouter.ai": Host("openrouter", "OPENROUTER_API_KEY"),
    "deepseek.com": Host("deepseek", "DEEPSEEK_API_KEY", default_reasoning=""),
    "googleapis.com": Host("gcp.gemini", "GEMINI_API_KEY", default_extra_content=_UNSIGNED),
    "groq.com": Host("groq", "GROQ_API_KEY"),
    "mistral.ai": Host("mistral_ai", "MISTRAL_API_KEY"),
    "together.ai": Host("together", "TOGETHER_API_KEY"),
    "together.xyz": Host("together", "TOGETHER_API_KEY"),
    "x.ai": Host("x_ai", "XAI_API_KEY"),
    "ollama.com": Host("ollama", "OLLAMA_API_KEY", drop_tools=True),
}
_OLLAMA_PORT = 11434


def host_at(url: httpx2.URL, maker: Host) -> Host:
    """A host that is not known goes by the name and the key variable of the format's `maker`."""
    name = "." + url.host.rstrip(".")
    for domain, host in _BY_DOMAIN.items():
        if name.endswith("." + domain):
            return host
    return Host(maker.name, maker.key_variable, public=False, drop_tools=url.port == _OLLAMA_PORT)


def configured_url(base_url: str | None, variable: str) -> httpx2.URL | None:
    if base_url is not None:
        return parse_url("base_url", base_url)
    text = os.environ.get(variable)
    return parse_url(variable, text) if text else None


def with_route(url: httpx2.URL, route: bytes, root: bytes = b"") -> httpx2.URL:
    """The URL of `route`, given its base or itself. `root` is the path of a bare host."""
    path, mark, query = url.raw_path.partition(b"?")
    path = path.rstrip(b"/").removesuffix(route) or root
    return url.copy_with(raw_path=path + route + mark + query)


def add_key(headers: dict[str, str], name: str, url: httpx2.URL, host: Host, api_key: Key) -> None:
    """Put `api_key` in the header `name`; or the host's own key, if there is no other proof.

    A function's tokens are left to the transport, which sends them in the Authorization header.
    """
    if host.public and url.scheme != "https":
        raise ValueError(f"the URL of {url.host} must start with https://, to protect the key")
    if callable(api_key):
        if url.userinfo or "authorization" in headers:
            raise ValueError(
                "an api_key function needs the Authorization header, so it cannot be combined with "
                "that header or with a user name in base_url"
            )
        return
    if api_key is not None:
        if not isinstance(api_key, str):
            raise TypeError(
                f"api_key must be a str or a function that gives one, not {type(api_key).__name__}"
            )
        key = header_value("api_key", api_key)
    elif url.userinfo or headers.keys() & {"authorization", "api-key", name}:
        return
    else:
        key = header_value(host.key_variable, os.environ.get(host.key_variable, ""))
        if host.public and not key:
            raise ValueError(f"{url.host} needs a key: pass api_key or set {host.key_variable}")
    if key:
        if name in headers:
            raise ValueError(f"pass api_key or the {name} header, not both")
        headers[name] = f"Bearer {key}" if name == "authorization" else key
