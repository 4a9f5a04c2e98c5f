"""The Messages model."""

import os
from typing import Any, ClassVar

import httpx2

from checkrein.models import ModelRequest
from checkrein_adapters._formats import hosts
from checkrein_adapters._formats.history import visible
from checkrein_adapters._formats.model import HttpModel, declared
from checkrein_adapters._http.endpoint import Endpoint
from checkrein_adapters._http.settings import header_value, require_count, require_type
from checkrein_adapters.anthropic._history import MessagesHistory
from checkrein_adapters.anthropic._reader import MessagesReader

_VERSION = {"anthropic-version": "2026-10-21"}
_LEAST_THINKING = 1024


class AnthropicMessages(HttpModel):
    """A model behind a Messages API. Share one between agents, runs and event loops.

    It takes the options of `OpenAIChat`, but for `max_tokens_field` and `drop_tools`. `base_url`
    is the URL before `/v1/messages`; the default is `ANTHROPIC_BASE_URL`, else Anthropic. The key
    comes from `ANTHROPIC_API_KEY` or `ANTHROPIC_AUTH_TOKEN`. Prompt caching is on, unless
    `extra_body` has `{"cache_control": None}`.
    """

    _FORMAT = "anthropic-messages"
    _HISTORY = MessagesHistory
    _READER = MessagesReader
    _DEFAULTS: ClassVar[dict[str, Any]] = {"cache_control": {"type": "ephemeral"}}
    _RESERVED: ClassVar[set[str]] = {"system", "max_tokens"}

    def _check(self) -> None:
        if self.max_tokens is None:
            raise ValueError("max_tokens cannot be None: the Messages API requires it")
        for name in "thinking", "output_config":
            require_type(f"extra_body[{name!r}]", self._fields.get(name, {}), dict)
        if (thinking := self._fields.get("thinking", {}).get("budget_tokens")) is not None:
            require_count("budget_tokens", thinking, least=_LEAST_THINKING)
            if thinking >= self.max_tokens:
                raise ValueError(f"max_tokens includes thinking, so it must be over {thinking}")

    def _locate(
        self, base_url: str | None, api_key: hosts.Key, headers: dict[str, str]
    ) -> tuple[hosts.Host, Endpoint]:
        url = hosts.configured_url(base_url, "ANTHROPIC_BASE_URL")
        url = url or httpx2.URL("https://api.anthropic.com")
        versioned = url.path.rstrip("/").endswith("/v1")
        url = hosts.with_route(url, b"/messages" if versioned else b"/v1/messages")
        host = hosts.host_at(url, hosts.ANTHROPIC)
        token = os.environ.get("ANTHROPIC_AUTH_TOKEN") if host.name == "anthropic" else None
        keys = url.userinfo or "x-api-key" in headers or os.environ.get(host.key_variable)
        if token and api_key is None and not keys:
            token = header_value("ANTHROPIC_AUTH_TOKEN", token)
            headers.setdefault("authorization", f"Bearer {token}")
        hosts.add_key(headers, "x-api-key", url, host, api_key)
        return host, Endpoint(url, headers, _VERSION)

    def _body(self, request: ModelRequest, cap: int | None) -> dict[str, Any]:
        assert cap is not None
        body: dict[str, Any] = self._fields | {"max_tokens": cap}
        if specs := declared(request):
            body["tools"] = [
                {
                    "name": spec.name,
                    "description": spec.description,
                    "input_schema": spec.parameters,
                }
                for spec in specs
            ]
            if not request.tools:
                body["tool_choice"] = {"type": "none"}
        if visible(request.instructions):
            body["system"] = [{"type": "text", "text": request.instructions}]
        # The top-level field caches one conversation. This mark caches what all runs start with.
        if "cache_control" in body and (shared := body.get("system") or body.get("tools")):
            shared[-1]["cache_control"] = body["cache_control"]
        if (body.get("thinking", {}).get("budget_tokens") or 0) >= cap:
            thinking = body.pop("thinking")  # The run's budget has lowered the cap.
            if cap // 2 >= _LEAST_THINKING:
                body["thinking"] = thinking | {"budget_tokens": cap // 2}
        return body

    def _add_schema(self, body: dict[str, Any], schema: dict[str, Any]) -> None:
        format = {"type": "json_schema", "schema": schema}
        body["output_config"] = {"format": format, **body.get("output_config", {})}
