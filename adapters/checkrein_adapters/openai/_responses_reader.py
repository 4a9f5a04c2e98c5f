"""Builds a `Reply` from the events of a response, and judges how it ended."""

import io
from typing import Any

import msgspec
from msgspec import Raw, Struct

from checkrein.models import ModelError, RawCall, Reply
from checkrein_adapters._formats import layout
from checkrein_adapters._formats.layout import Part
from checkrein_adapters._formats.reader import (
    ReplyReader,
    arguments_text,
    fail_with,
    require_context,
    require_room,
    require_shallow,
)
from checkrein_adapters._http import failures
from checkrein_adapters.openai._allowance import Allowance
from checkrein_adapters.openai._common import tokens_in

_ENDINGS = {"response.completed", "response.incomplete", "response.failed", "response.cancelled"}
_TRUNCATED = {"", "max_output_tokens", "max_tokens", "max_messages", "reasoning_deadline_exceeded"}
_REASONING = {"response.reasoning_summary_text.delta", "response.reasoning_text.delta"}
_NEW_BLOCK = {"response.output_item.added", "response.reasoning_summary_part.added"}
_BETWEEN_MESSAGES = "\n\n"


class _Content(Struct, gc=False):
    type: str = ""
    text: str | None = None
    refusal: str | None = None


class _Item(Struct, gc=False):
    type: str = ""
    id: str | None = None
    status: str | None = None
    phase: str | None = None
    content: list[_Content] | None = None
    call_id: str | None = None
    name: str | None = None
    arguments: Raw = Raw()


class _Details(Struct, gc=False):
    reason: str | None = None


class _Response(Struct, gc=False):
    status: str | None = None
    output: list[Raw] | None = None
    incomplete_details: _Details | None = None
    usage: Any = None
    error: Any = None


class _Event(Struct, gc=False):
    type: str = ""
    delta: Any = None
    item: Raw = Raw()
    response: Raw = Raw()
    error: Any = None


_decode_event = msgspec.json.Decoder(_Event).decode
_decode_item = msgspec.json.Decoder(_Item).decode
_decode_response = msgspec.json.Decoder(_Response).decode


class ResponsesReader(ReplyReader):
    """Text is shown as it streams, but the reply is built from finished items."""

    def _start(self) -> None:
        self._done: list[Raw] = []
        self._streamed: list[str] = []
        self._gap = ""
        self._reason = ""
        self._text = io.StringIO()
        self._refusal: list[str] = []
        self._allowance = Allowance()
        self._cut = self._reasoned = False
        self._calls: list[RawCall] = []
        self._parts: list[Part] = []
        self._readable: list[object] = []
        """The reasoning in the finished items, for a server that does not stream it."""

    def reply(self) -> Reply:
        if refusal := "".join(self._refusal):
            raise ModelError(f"the model refused: {refusal}", kind="refused")
        if self._reason == "content_filter":
            raise ModelError("the provider withheld the reply (content_filter)", kind="refused")
        require_context(self._reason)
        truncated = self._finish == "incomplete" and self._reason in _TRUNCATED
        if not truncated and self._finish != "completed":
            status = f"{self._finish or 'no status'} {self._reason}"
            raise ModelError(f"the reply ended with {status}", kind="transient")
        # llama.cpp calls a reply that it cut off completed.
        truncated = truncated or self._cut or self._used_the_cap()
        text = self._text.getvalue() or "".join(self._streamed)
        return self._result(text, self._calls, truncated, layout.pack(self._parts))

    def _read_event(self, data: bytes) -> bool:
        event = _decode_event(data)
        if event.type == "response.output_text.delta" and isinstance(event.delta, str):
            if event.delta:
                self._streamed.append(self._gap + event.delta)
                self._show(self._streamed[-1])
                self._gap = ""
        elif event.type in _REASONING:
            self._thoughts.show(event.delta)
        elif event.type in _NEW_BLOCK:
            self._thoughts.begin_block()
        elif event.type == "response.output_item.done":
            require_room(len(self._done), "items")
            self._done.append(event.item)
            self._gap = _BETWEEN_MESSAGES if self._streamed else ""
            return True
        elif event.type in _ENDINGS:
            self._end(_decode_response(event.response), event.type.removeprefix("response."))
        elif event.type == "error" or event.error:
            fail_with(data)
        return bool(event.delta) or event.type == "response.output_item.added"

    def _read_document(self, data: bytes) -> None:
        response = _decode_response(data)
        if response.status is None and not response.error:
            text = data.decode(errors="replace")
            raise ModelError(f"the reply is not a response: {text}", kind="transient")
        self._end(response, "")

    def _end(self, response: _Response, status: str) -> None:
        self.tokens = tokens_in(response.usage, "input_tokens", "output_tokens")
        if response.error:
            raise failures.from_body(response.error)
        output = response.output or []
        for item in output if len(output) > len(self._done) else self._done:
            self._take(item)
        for text in () if self._thoughts.any_shown else self._readable:
            self._thoughts.begin_block()
            self._thoughts.show(text)
        if not self._streamed:
            self._show(self._text.getvalue())
        self._reason = (response.incomplete_details or _Details()).reason or ""
        self._finish = response.status or status
        self.closed = self._finish != "failed"  # Azure gives the reason in the next event.

    def _take(self, raw: Raw) -> None:
        require_room(len(self._parts), "items")
        item = _decode_item(raw)
        self._cut |= item.status == "incomplete"
        fields = {name: value for name in ("id", "phase") if (value := getattr(item, name))}
        if not self._reasoned:
            fields.pop("id", None)
        if item.type == "function_call":
            self._calls.append(RawCall(item.name or "", arguments_text(item.arguments)))
            self._parts.append(Part("call", id=item.call_id or "", fields=fields))
        elif item.type == "message":
            content = item.content or ()
            self._refusal += [piece.refusal for piece in content if piece.refusal]
            text = "".join(piece.text or "" for piece in content if piece.type == "output_text")
            self._text.write(_BETWEEN_MESSAGES + text if self._text.tell() and text else text)
            end = self._text.tell()
            self._parts.append(Part("text", (end - len(text), end), fields=fields))
        elif item.type == "reasoning":
            whole = msgspec.json.decode(raw)
            self._allowance.spend([whole])
            require_shallow([whole])
            if isinstance(pieces := whole.get("summary") or whole.get("content"), list):
                self._readable += [each.get("text") for each in pieces if isinstance(each, dict)]
            # With neither, the item is only an id, and the provider was asked to store nothing.
            if whole.get("encrypted_content") or item.content:
                fields = {name: value for name, value in whole.items() if value is not None}
                self._parts.append(Part("reasoning", fields=fields))
                self._reasoned = True
