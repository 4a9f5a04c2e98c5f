"""The Chat Completions model."""

from dataclasses import dataclass
from typing import Any, ClassVar, get_args

from checkrein.models import ModelRequest
from checkrein_adapters._formats.hosts import CapField, Host, Key
from checkrein_adapters._formats.model import HttpModel, declared
from checkrein_adapters._http.endpoint import Endpoint
from checkrein_adapters._http.settings import require_type
from checkrein_adapters.openai._chat_history import ChatHistory
from checkrein_adapters.openai._chat_reader import ChatReader
from checkrein_adapters.openai._common import locate


@dataclass(eq=False, repr=False, kw_only=True)
class OpenAIChat(HttpModel):
    """A model behind a Chat Completions API. Share one between agents, runs and event loops.

    Args:
        model: The provider's name for the model.
        base_url: The URL before `/chat/completions`. Default: `OPENAI_BASE_URL`, else OpenAI.
        api_key: Default: the host's own variable, such as `OPENAI_API_KEY`. `""` sends none.
            A function, sync or async, gives the current bearer token.
        price: Needed for a cost budget.
        context_window: The tokens that the model can take, to shorten a conversation in time.
        retries: How often the runtime repeats a call after a transient failure.
        idle_timeout: Seconds without output from the model after which an attempt fails.
        max_tokens: The longest reply, reasoning included. A budget can lower it.
        headers: More request headers. Their values are treated as secrets.
        extra_body: More request fields, such as `temperature`. `None` removes a field.
        echo_reasoning: Send the provider's reasoning back to it with the history.
        native_output: Have the provider enforce the agent's output schema, where the schema
            allows. Default: only at OpenAI, Azure and Anthropic.
        max_connections: Calls in flight on one event loop; more wait their turn.
        connect_timeout: Seconds to make a connection, and for a call of an `api_key` function.
        ssl_context: For a client certificate, or a private certificate authority.
        max_tokens_field: The request field for `max_tokens`. Default: chosen by host.
        drop_tools: Where calls are forbidden, leave the tools out instead of sending
            `tool_choice: "none"`. Default: only for Ollama, which ignores that field.
    """

    max_tokens_field: CapField | None = None
    drop_tools: bool | None = None

    _FORMAT = "openai-chat"
    _HISTORY = ChatHistory
    _READER = ChatReader
    _DEFAULTS: ClassVar[dict[str, Any]] = {"stream_options": {"include_usage": True}}
    _RESERVED: ClassVar[set[str]] = {"n", *get_args(CapField)}

    def _check(self) -> None:
        if self.max_tokens_field not in (None, *get_args(CapField)):
            raise ValueError("max_tokens_field must be 'max_tokens' or 'max_completion_tokens'")
        if self.drop_tools is not None:
            require_type("drop_tools", self.drop_tools, bool)

    def _locate(
        self, base_url: str | None, api_key: Key, headers: dict[str, str]
    ) -> tuple[Host, Endpoint]:
        return locate(b"/chat/completions", base_url, api_key, headers)

    def _body(self, request: ModelRequest, cap: int | None) -> dict[str, Any]:
        body = self._fields.copy()
        if cap is not None:
            body[self.max_tokens_field or self._host.cap_field] = cap
        drop_tools = self._host.drop_tools if self.drop_tools is None else self.drop_tools
        if declared(request) and (request.tools or not drop_tools):
            body["tools"] = [{"type": "function", "function": spec} for spec in declared(request)]
            if not request.tools:
                body["tool_choice"] = "none"
        else:
            body.pop("parallel_tool_calls", None)  # OpenAI rejects it without tools.
        return body

    def _add_schema(self, body: dict[str, Any], schema: dict[str, Any]) -> None:
        format = {"name": "answer", "schema": schema, "strict": True}
        body.setdefault("response_format", {"type": "json_schema", "json_schema": format})
