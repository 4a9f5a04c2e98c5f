"""The Responses model."""

from typing import Any, ClassVar

from checkrein.models import ModelError, ModelRequest
from checkrein_adapters._formats.history import visible
from checkrein_adapters._formats.hosts import Host, Key
from checkrein_adapters._formats.model import HttpModel, declared
from checkrein_adapters._http.endpoint import Endpoint
from checkrein_adapters._http.settings import require_count, require_type
from checkrein_adapters.openai._common import locate
from checkrein_adapters.openai._responses_history import ResponsesHistory
from checkrein_adapters.openai._responses_reader import ResponsesReader

_SHORTEST_REPLY = 16


class OpenAIResponses(HttpModel):
    """A model behind a Responses API. Share one between agents, runs and event loops.

    It takes the options of `OpenAIChat`, but for `max_tokens_field` and `drop_tools`. `base_url`
    is the URL before `/responses`. The provider is asked to store nothing.
    """

    _FORMAT = "openai-responses"
    _HISTORY = ResponsesHistory
    _READER = ResponsesReader
    _DEFAULTS: ClassVar[dict[str, Any]] = {"store": False}
    _RESERVED: ClassVar[set[str]] = {
        *("instructions", "max_output_tokens"),
        *("background", "conversation", "previous_response_id"),
    }

    def _check(self) -> None:
        if self.max_tokens is not None:
            require_count("max_tokens", self.max_tokens, least=_SHORTEST_REPLY)
        require_type("extra_body['text']", self._fields.get("text", {}), dict)

    def _locate(
        self, base_url: str | None, api_key: Key, headers: dict[str, str]
    ) -> tuple[Host, Endpoint]:
        return locate(b"/responses", base_url, api_key, headers)

    def _body(self, request: ModelRequest, cap: int | None) -> dict[str, Any]:
        body = self._fields.copy()
        if cap is not None:
            if cap < _SHORTEST_REPLY:
                raise ModelError(f"this API cannot limit a reply to under {_SHORTEST_REPLY} tokens")
            body["max_output_tokens"] = cap
        if visible(request.instructions):
            body["instructions"] = request.instructions
        if specs := declared(request):
            body["tools"] = [
                {
                    "type": "function",
                    "name": spec.name,
                    "description": spec.description,
                    "parameters": spec.parameters,
                    "strict": False,  # Left out, it would make optional arguments required.
                }
                for spec in specs
            ]
            if not request.tools:
                body["tool_choice"] = "none"
        return body

    def _add_schema(self, body: dict[str, Any], schema: dict[str, Any]) -> None:
        format = {"type": "json_schema", "name": "answer", "schema": schema, "strict": True}
        body["text"] = {"format": format, **body.get("text", {})}
