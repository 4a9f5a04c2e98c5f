"""A model behind an HTTP API, whatever its wire format."""

import re
import ssl
from abc import abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, InitVar, dataclass
from functools import partial
from typing import Any, ClassVar

import msgspec
from msgspec.structs import replace

from checkrein.models import Model, ModelError, ModelRequest, Price, Rate, Reply, ToolSpec
from checkrein_adapters._formats.dialects import Dialect
from checkrein_adapters._formats.history import History
from checkrein_adapters._formats.hosts import Host, Key
from checkrein_adapters._formats.reader import ReplyReader
from checkrein_adapters._formats.tools import ToolCache
from checkrein_adapters._http.encoding import encode
from checkrein_adapters._http.endpoint import Endpoint
from checkrein_adapters._http.settings import (
    checked_headers,
    require_count,
    require_seconds,
    require_type,
)
from checkrein_adapters._http.transport import Transport

_STALE_REASONING = re.compile(
    r"bound to a different conversation|invalid .?signature.? in .?thinking"
    r"|thinking.? blocks .{0,50}cannot be modified|invalid_encrypted_content"
    r"|provided without its required|item with id .rs_",
    re.IGNORECASE,
)
_THINKING_MISSING = re.compile(r"must start with a thinking block|Expected .?thinking.? or")
_SCHEMA_REFUSED = re.compile(
    r"response_format|json_schema|text\.format|output.(config\.)?format|grammar|schema is too",
    re.IGNORECASE,
)


@dataclass(eq=False, repr=False)
class HttpModel(Model):
    """A subclass supplies the format: its server, request body, `History` and `ReplyReader`."""

    model: InitVar[str]
    _: KW_ONLY
    base_url: InitVar[str | None] = None
    api_key: InitVar[Key] = None
    price: Price | None = None
    context_window: int | None = None
    retries: int = 2
    rate: Rate | None = None
    idle_timeout: InitVar[float] = 300
    max_tokens: int | None = 4096
    headers: InitVar[Mapping[str, str] | None] = None
    extra_body: InitVar[Mapping[str, Any] | None] = None
    echo_reasoning: bool = True
    native_output: bool | None = None
    max_connections: InitVar[int] = 1000
    connect_timeout: InitVar[float] = 8
    ssl_context: InitVar[ssl.SSLContext | None] = None

    _FORMAT: ClassVar[str]
    """Part of the key in `Message.opaque`. A new layout of that data needs a new name."""
    _HISTORY: ClassVar[type[History]]
    _READER: ClassVar[type[ReplyReader]]
    _DEFAULTS: ClassVar[dict[str, Any]]
    """Request fields that `extra_body` may change or remove."""
    _RESERVED: ClassVar[set[str]]

    def __post_init__(
        self,
        model: str,
        base_url: str | None,
        api_key: Key,
        idle_timeout: float,
        headers: Mapping[str, str] | None,
        extra_body: Mapping[str, Any] | None,
        max_connections: int,
        connect_timeout: float,
        ssl_context: ssl.SSLContext | None,
    ) -> None:
        require_type("model", model, str)
        if not model.strip():
            raise ValueError("model must name a model, not be empty")
        if self.price is not None:
            require_type("price", self.price, Price)
        if self.rate is not None:
            require_type("rate", self.rate, Rate)
        for name in "context_window", "max_tokens":
            if getattr(self, name) is not None:
                require_count(name, getattr(self, name), least=1)
        require_count("retries", self.retries, least=0)
        require_seconds("idle_timeout", idle_timeout)
        require_seconds("connect_timeout", connect_timeout)
        if ssl_context is not None:
            require_type("ssl_context", ssl_context, ssl.SSLContext)
            if ssl_context.protocol == ssl.PROTOCOL_TLS_SERVER:
                raise ValueError("ssl_context is a server's: use ssl.create_default_context()")
        require_type("echo_reasoning", self.echo_reasoning, bool)
        if self.native_output is not None:
            require_type("native_output", self.native_output, bool)
        require_count("max_connections", max_connections, least=1)

        self.name = model
        self._fields = self._fixed_fields({} if extra_body is None else extra_body)
        self._check()
        checked = checked_headers({} if headers is None else headers)
        self._host, self._endpoint = self._locate(base_url, api_key, checked)
        if ssl_context is not None and self._endpoint.url.scheme != "https":
            raise ValueError("ssl_context needs a base_url that starts with https://")
        self.provider = self._host.name
        self._key = f"{self._FORMAT}:{self._endpoint.url.netloc.decode()}"
        self._dialect = Dialect.guess(model, self._HISTORY.RESULTS_HAVE_A_ROLE, self.echo_reasoning)
        self._tools = ToolCache()
        self._transport = Transport(
            self._endpoint,
            key=api_key if callable(api_key) else None,
            ssl_context=ssl_context,
            connect_timeout=connect_timeout,
            idle_timeout=idle_timeout,
            max_connections=max_connections,
        )

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name!r} at {self._endpoint}>"

    async def reply(self, request: ModelRequest, on_text: Callable[[str], None]) -> Reply:
        history, tools = self._history(request), self._tools.of(declared(request))
        request = replace(request, declared=tools.specs)
        cap = self.max_tokens
        if cap is None or (request.max_tokens is not None and request.max_tokens < cap):
            cap = request.max_tokens
        native = self._host.native_output if self.native_output is None else self.native_output
        may_think = True
        while True:
            body = self._body(request, cap)
            if schema := native and history.schema_for(request):
                self._add_schema(body, schema)
            if not may_think:
                del body["thinking"]
            reader = partial(
                self._READER, on_text, key=self._key, cap=cap, on_reasoning=request.on_reasoning
            )
            content = history.write(request, encode(body), self._dialect, tools)
            try:
                reply = await self._transport.post(content, reader)
            except ModelError as error:
                # A rejection costs nothing. Each of these mends the request once, and for good.
                if self._adapt(history, error):
                    if not error.billed:
                        continue
                    error.kind = "transient"  # The runtime charges for it, and then asks again.
                if error.billed or error.kind != "permanent":
                    raise
                if _STALE_REASONING.search(str(error)) and history.drop_reasoning():
                    continue
                if _THINKING_MISSING.search(str(error)) and "thinking" in body:
                    may_think = False
                elif _SCHEMA_REFUSED.search(str(error)) and schema:
                    history.drop_schema()
                else:
                    raise
            else:
                return tools.as_meant(history.noted(reply))

    async def aclose(self) -> None:
        await self._transport.aclose()

    @abstractmethod
    def _check(self) -> None:
        """Refuse settings that this format cannot send."""

    @abstractmethod
    def _locate(
        self, base_url: str | None, api_key: Key, headers: dict[str, str]
    ) -> tuple[Host, Endpoint]:
        """Complete the settings from the environment."""

    @abstractmethod
    def _body(self, request: ModelRequest, cap: int | None) -> dict[str, Any]:
        """The request's fields, but for the conversation and the output schema."""

    @abstractmethod
    def _add_schema(self, body: dict[str, Any], schema: dict[str, Any]) -> None:
        """Hold the answer to a strict schema, unless `extra_body` chose a format."""

    def _adapt(self, history: History, error: ModelError) -> bool:
        """Learn from an error how to write the conversation. Returns whether that has changed."""
        if error.kind in ("refused", "malformed"):
            return False
        reason = str(error)  # It may be transient: llama.cpp gives a template's error as a 500.
        self._dialect = self._dialect.after(reason)
        if history.dialect.after(reason) != history.dialect:
            return True
        if error.kind != "transient" and history.drop_images(reason):
            return True
        return history.drop_documents(error)

    def _history(self, request: ModelRequest) -> History:
        scratch = {} if request.scratch is None else request.scratch
        if (history := scratch.get(self)) is None:
            history = scratch[self] = self._HISTORY(self._host, self._key, self._dialect)
        return history

    def _fixed_fields(self, extra_body: Mapping[str, Any]) -> dict[str, Any]:
        require_type("extra_body", extra_body, Mapping)
        ours = {"model", "stream", "tools", "tool_choice", self._HISTORY.FIELD, *self._RESERVED}
        if taken := sorted(ours & extra_body.keys()):
            raise ValueError(f"extra_body cannot set {', '.join(taken)}: the adapter controls that")
        try:
            extra = msgspec.json.decode(msgspec.json.encode(dict(extra_body)))
        except (TypeError, ValueError, RecursionError) as error:
            raise TypeError(f"extra_body must hold only JSON values: {error}") from None
        fields = {"model": self.name, "stream": True, **self._DEFAULTS, **extra}
        return {name: value for name, value in fields.items() if value is not None}


def declared(request: ModelRequest) -> tuple[ToolSpec, ...]:
    return request.declared or request.tools
