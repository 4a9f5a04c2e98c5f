"""The Chat Completions model."""

from collections.abc import Callable, Mapping
from typing import Any, get_args

import msgspec

from checkrein.models import Model, ModelRequest, Price, Reply
from checkrein_adapters._http.encoding import encode
from checkrein_adapters._http.settings import require_count, require_seconds, require_type
from checkrein_adapters._http.transport import Transport
from checkrein_adapters.openai._history import History
from checkrein_adapters.openai._providers import CapField, resolve
from checkrein_adapters.openai._reader import ChatReader

_RESERVED = {"model", "messages", "tools", "tool_choice", "stream", "n", *get_args(CapField)}


class OpenAIChat(Model):
    """A model behind a Chat Completions API. Share one between agents, runs and event loops.

    Args:
        model: The provider's name for the model.
        base_url: The URL before `/chat/completions`. Default: `OPENAI_BASE_URL`, else OpenAI.
        api_key: Default: the host's own variable, such as `OPENAI_API_KEY`. `""` sends none.
        price: Needed for a cost budget.
        retries: How often the runtime repeats a call after a transient failure.
        idle_timeout: Seconds without output from the model after which an attempt fails.
        max_tokens: The longest reply, reasoning included. A budget can lower it.
        max_tokens_field: The request field for that limit. Default: chosen by host.
        headers: More request headers. Their values are treated as secrets.
        extra_body: More request fields, such as `temperature`. `None` removes a field.
        echo_reasoning: Send the provider's reasoning back to it with the history.
        drop_tools: Where calls are forbidden, leave the tools out instead of sending
            `tool_choice: "none"`. Default: only for Ollama, which ignores that field.
        max_connections: Calls in flight on one event loop; more wait their turn.
    """

    def __init__(
        self,
        model: str,
        *,
        base_url: str | None = None,
        api_key: str | None = None,
        price: Price | None = None,
        retries: int = 2,
        idle_timeout: float = 120,
        max_tokens: int | None = 4096,
        max_tokens_field: CapField | None = None,
        headers: Mapping[str, str] | None = None,
        extra_body: Mapping[str, Any] | None = None,
        echo_reasoning: bool = True,
        drop_tools: bool | None = None,
        max_connections: int = 1000,
    ) -> None:
        require_type("model", model, str)
        if not model.strip():
            raise ValueError("model must name a model, not be empty")
        if price is not None:
            require_type("price", price, Price)
        require_count("retries", retries, least=0)
        require_seconds("idle_timeout", idle_timeout)
        if max_tokens is not None:
            require_count("max_tokens", max_tokens, least=1)
        if max_tokens_field not in (None, *get_args(CapField)):
            raise ValueError("max_tokens_field must be 'max_tokens' or 'max_completion_tokens'")
        require_type("echo_reasoning", echo_reasoning, bool)
        if drop_tools is not None:
            require_type("drop_tools", drop_tools, bool)
        require_count("max_connections", max_connections, least=1)

        self.name = model
        self.price = price
        self.retries = retries
        self.max_tokens = max_tokens
        self._fields = _fixed_fields(model, {} if extra_body is None else extra_body)
        self._provider, self._endpoint = resolve(
            base_url, api_key, {} if headers is None else headers
        )
        self._cap_field = max_tokens_field or self._provider.cap_field
        self._drop_tools = self._provider.drop_tools if drop_tools is None else drop_tools
        self._echo_reasoning = echo_reasoning
        self._opaque_key = f"openai-chat:{self._endpoint.url.netloc.decode()}"
        self._transport = Transport(
            self._endpoint, idle_timeout=idle_timeout, max_connections=max_connections
        )

    def __repr__(self) -> str:
        return f"<OpenAIChat {self.name!r} at {self._endpoint}>"

    async def reply(self, request: ModelRequest, on_text: Callable[[str], None]) -> Reply:
        cap = min((n for n in (request.max_tokens, self.max_tokens) if n is not None), default=None)
        reader = ChatReader(on_text, self._endpoint.secrets, self._opaque_key, cap)
        return await self._transport.post(encode(self._body(request, cap)), reader)

    async def aclose(self) -> None:
        await self._transport.aclose()

    def _body(self, request: ModelRequest, cap: int | None) -> dict[str, Any]:
        history = History(self._provider, self._opaque_key, self._echo_reasoning)
        body = self._fields | {"messages": history.write(request)}
        if cap is not None:
            body[self._cap_field] = cap
        declared = request.declared or request.tools
        if declared and (request.tools or not self._drop_tools):
            body["tools"] = [{"type": "function", "function": spec} for spec in declared]
            if not request.tools:
                body["tool_choice"] = "none"
        else:
            body.pop("parallel_tool_calls", None)  # OpenAI rejects it without tools.
        return body


def _fixed_fields(model: str, extra_body: Mapping[str, Any]) -> dict[str, Any]:
    require_type("extra_body", extra_body, Mapping)
    if reserved := sorted(_RESERVED & extra_body.keys()):
        raise ValueError(f"extra_body cannot set {', '.join(reserved)}: the adapter controls that")
    try:
        extra = msgspec.json.decode(msgspec.json.encode(dict(extra_body)))
    except (TypeError, ValueError, RecursionError) as error:
        raise TypeError(f"extra_body must hold only JSON values: {error}") from None
    fields = {"model": model, "stream": True, "stream_options": {"include_usage": True}, **extra}
    return {name: value for name, value in fields.items() if value is not None}
