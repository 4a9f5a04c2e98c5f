"""The bridge itself: one request to the wrapped model for each attempt."""

import asyncio
import re
from collections.abc import Callable, Iterator
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlsplit

import pydantic_ai as pai
from pydantic_ai import direct, models
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.wrapper import WrapperModel
from pydantic_ai.output import OutputObjectDefinition

from checkrein.models import Model, ModelError, ModelRequest, Price, Rate, Reply
from checkrein_adapters._formats import documents
from checkrein_adapters._formats.images import SentImages
from checkrein_adapters._formats.schemas import strict
from checkrein_adapters._formats.thoughts import Thoughts
from checkrein_adapters._formats.tools import ToolCache, Tools
from checkrein_adapters._http.settings import require_count, require_type
from checkrein_adapters.pydantic_ai import _failures, _messages, _retries

_MAX_TOKENS = 4096
_ABOUT_THE_SCHEMA = re.compile(r"schema|format|grammar|structured", re.IGNORECASE)
_ABOUT_REASONING = re.compile(r"thinking|reasoning|signature|encrypted", re.IGNORECASE)


@dataclass
class _Conversation:
    """What the provider has rejected so far. It lives in `ModelRequest.scratch`."""

    images: SentImages = field(default_factory=SentImages)
    takes_schema: bool = True
    reasoning_from: int = 0


class PydanticAIModel(Model):
    """Wraps a Pydantic AI model, or the name of one. It works on asyncio only."""

    def __init__(
        self,
        model: models.Model | str,
        *,
        price: Price | None = None,
        context_window: int | None = None,
        retries: int = 2,
        rate: Rate | None = None,
        max_tokens: int | None = None,
        native_output: bool | None = None,
    ) -> None:
        if not isinstance(model, models.Model | str):
            raise TypeError(
                "model must be a Pydantic AI model, such as GoogleModel(...), or its name, "
                f"not {type(model).__name__}"
            )
        if price is not None:
            require_type("price", price, Price)
        if rate is not None:
            require_type("rate", rate, Rate)
        for name, count in ("context_window", context_window), ("max_tokens", max_tokens):
            if count is not None:
                require_count(name, count, least=1)
        require_count("retries", retries, least=0)
        if native_output is not None:
            require_type("native_output", native_output, bool)

        self._model = model = models.infer_model(model)
        self._leaves = leaves = list(_leaves(model))
        self.name, self.provider = model.model_name, model.system
        self.price, self.context_window, self.retries = price, context_window, retries
        self.rate = rate
        own_caps = ((leaf.settings or {}).get("max_tokens") or _MAX_TOKENS for leaf in leaves)
        self._max_tokens = max_tokens or min(own_caps)
        self._native_output = native_output
        self._streams = all(
            type(leaf).request_stream is not models.Model.request_stream for leaf in leaves
        )
        host = urlsplit(model.base_url or "").netloc.rpartition("@")[2]
        self._key = f"pydantic-ai:{model.system}:{host}"
        self._secrets = _failures.secrets_of(leaves)
        self._one_try = _retries.turn_off(leaves)
        self._tools = ToolCache()
        self._kept_open: AsyncExitStack | None = None

    def __repr__(self) -> str:
        return f"<PydanticAIModel {self.name!r} of {self.provider}>"

    async def reply(self, request: ModelRequest, on_text: Callable[[str], None]) -> Reply:
        try:
            asyncio.get_running_loop()
        except RuntimeError:
            raise ModelError(
                "PydanticAIModel needs asyncio, as the providers' SDKs do. "
                "On trio, use OpenAIChat, OpenAIResponses or AnthropicMessages"
            ) from None
        scratch = {} if request.scratch is None else request.scratch
        sent: _Conversation = scratch.setdefault(self, _Conversation())
        tools = self._tools.of(request.declared or request.tools)
        while True:
            schema = self._schema(request, tools) if sent.takes_schema else None
            try:
                return tools.as_meant(await self._ask(request, sent, tools, schema, on_text))
            except ModelError as error:
                if error.billed or not self._mend(request, sent, schema, error):
                    raise

    async def aclose(self) -> None:
        kept, self._kept_open = self._kept_open, None
        if kept is not None:
            await kept.aclose()

    async def _ask(
        self,
        request: ModelRequest,
        sent: _Conversation,
        tools: Tools,
        schema: dict[str, Any] | None,
        on_text: Callable[[str], None],
    ) -> Reply:
        parameters = _parameters(request, tools, schema)
        settings = self._one_try.copy()
        settings["max_tokens"] = min(self._max_tokens, request.max_tokens or self._max_tokens)
        if tools.specs and not request.tools:
            settings["tool_choice"] = "none"
        shown = [tools.as_sent(sent.images.of(message)) for message in request.messages]
        messages = _messages.write(shown, self._key, sent.reasoning_from)
        options: Any = {"model_settings": settings, "model_request_parameters": parameters}
        stream, thoughts = None, Thoughts(request.on_reasoning, self._secrets)
        try:
            async with self._model as model:
                await self._keep_open()
                messages = model.prepare_messages(messages, parameters)
                with _retries.one_try():
                    if not self._streams:
                        response = await direct.model_request(model, messages, **options)
                        thoughts.show(response.thinking)
                        on_text(response.text or "")
                    else:
                        async with direct.model_request_stream(
                            model, messages, **options
                        ) as stream:
                            async for event in stream:
                                if text := _text_of(event):
                                    thoughts.interrupt()
                                    on_text(text)
                                else:
                                    _show_reasoning(event, thoughts)
                        response = stream.get()
        except Exception as error:
            so_far = None if stream is None else stream.get()
            raise _failures.of_error(error, so_far, self._secrets) from None
        _failures.check(response)
        return _messages.read(response, self._key)

    async def _keep_open(self) -> None:
        """Pydantic AI closes its connections when the last user leaves, so stay until `aclose`."""
        if self._kept_open is None:
            self._kept_open = AsyncExitStack()
            await self._kept_open.enter_async_context(self._model)

    def _schema(self, request: ModelRequest, tools: Tools) -> dict[str, Any] | None:
        native = self._native_output
        if native is None:  # under a schema, many models cannot call tools
            profiles = (leaf.profile for leaf in self._leaves)
            native = not tools.specs and all(p.get("supports_json_schema_output") for p in profiles)
        return strict(request.output_schema) if native and request.output_schema else None

    def _mend(
        self, request: ModelRequest, sent: _Conversation, schema: object, error: ModelError
    ) -> bool:
        """A rejection costs nothing. Leave out for good what it is about, if that can be done."""
        if documents.drop_or_explain(sent.images, request.messages, error):
            return True
        if error.kind not in ("permanent", "overflow"):
            return False
        text, messages = str(error), request.messages
        if sent.images.drop(messages, text):
            return True
        has_reasoning = any(self._key in (m.opaque or ()) for m in messages[sent.reasoning_from :])
        if error.kind == "overflow":
            return False
        if has_reasoning and _ABOUT_REASONING.search(text):
            sent.reasoning_from = len(messages)
        elif schema and _ABOUT_THE_SCHEMA.search(text):
            sent.takes_schema = False
        else:
            return False
        return True


def _leaves(model: models.Model) -> Iterator[models.Model]:
    """The models that do the work, inside any that wrap them."""
    if isinstance(model, WrapperModel):
        yield from _leaves(model.wrapped)
    elif isinstance(model, FallbackModel):
        for inner in model.models:
            yield from _leaves(inner)
    else:
        yield model


def _parameters(
    request: ModelRequest, tools: Tools, schema: dict[str, Any] | None
) -> models.ModelRequestParameters:
    instructions = [pai.InstructionPart(request.instructions)] if request.instructions else []
    return models.ModelRequestParameters(
        instruction_parts=instructions,
        function_tools=[
            pai.ToolDefinition(
                name=spec.name,
                description=spec.description,
                parameters_json_schema=spec.parameters,
                strict=False,
            )
            for spec in tools.specs
        ],
        output_mode="native" if schema else "text",
        output_object=OutputObjectDefinition(schema, "answer", strict=True) if schema else None,
    )


def _show_reasoning(event: object, thoughts: Thoughts) -> None:
    match event:
        case pai.PartStartEvent(part=pai.ThinkingPart(content=text)):
            thoughts.begin_block()
            thoughts.show(text)
        case pai.PartDeltaEvent(delta=pai.ThinkingPartDelta(content_delta=piece)):
            thoughts.show(piece)


def _text_of(event: object) -> str:
    match event:
        case pai.PartStartEvent(part=pai.TextPart(content=text)):
            return text
        case pai.PartDeltaEvent(delta=pai.TextPartDelta(content_delta=text)):
            return text
    return ""
