"""Builds a `Reply` from the events of a message, and judges how it ended."""

from typing import Any

import msgspec
from msgspec import Raw, Struct

from checkrein.models import ModelError, RawCall, Reply, Tokens
from checkrein_adapters._formats import layout
from checkrein_adapters._formats.layout import Part
from checkrein_adapters._formats.reader import (
    ReplyReader,
    arguments_text,
    count,
    fail_with,
    require_context,
    require_room,
)

_FINISHED = {"end_turn", "stop_sequence", "tool_use"}
_TRUNCATED = {"max_tokens", "pause_turn"}
_COUNTS = (
    "input_tokens",
    "cache_read_input_tokens",
    "cache_creation_input_tokens",
    "output_tokens",
)


class _Block(Struct, gc=False):
    """A content block, or a delta to one."""

    type: str = ""
    text: str | None = None
    thinking: str | None = None
    signature: str | None = None
    data: str | None = None
    content: Raw = Raw()
    encrypted_content: str | None = None
    id: str | None = None
    name: str | None = None
    input: Raw = Raw()
    partial_json: str | None = None
    stop_reason: str | None = None


class _Message(Struct, gc=False):
    content: list[_Block] | None = None
    stop_reason: str | None = None
    usage: Any = None
    error: Any = None


class _Event(Struct, gc=False):
    type: str = ""
    index: int = 0
    message: _Message | str | None = None
    content_block: _Block | None = None
    delta: _Block | None = None
    usage: Any = None
    error: Any = None


class _Open(Struct):
    """A block as it started, and what has been streamed into it."""

    block: _Block
    pieces: list[str]
    signature: list[str]
    arguments: str
    encrypted: str | None = None


_decode_event = msgspec.json.Decoder(_Event).decode
_decode_message = msgspec.json.Decoder(_Message).decode


class MessagesReader(ReplyReader):
    def _start(self) -> None:
        self._blocks: list[_Open] = []
        self._by_index: dict[int, _Open] = {}
        self._counts: dict[str, int] = {}
        self._compactions: list[Any] = []
        """The usage of each compaction by the server, which the other counts leave out."""

    def reply(self) -> Reply:
        if self._finish == "refusal":
            raise ModelError("the model refused", kind="refused")
        require_context(self._finish)
        if self._finish not in _FINISHED and self._finish not in _TRUNCATED:
            reason = self._finish or "missing"
            raise ModelError(f"the reply ended with stop_reason {reason}", kind="transient")
        text, calls, parts = "", [], []
        for each in self._blocks:
            block, content = each.block, "".join(each.pieces)
            if block.type == "text":
                text += content
                parts.append(Part("text", (len(text) - len(content), len(text))))
            elif block.type == "tool_use":
                calls.append(RawCall(block.name or "", content or each.arguments))
                parts.append(Part("call", id=block.id or ""))
            elif block.type == "thinking":
                signed = {"thinking": content, "signature": "".join(each.signature)}
                parts.append(Part("reasoning", fields={"type": block.type, **signed}))
            elif block.type == "redacted_thinking":
                parts.append(Part("reasoning", fields={"type": block.type, "data": block.data}))
            elif block.type == "compaction" and content:
                proof = {"signature": "".join(each.signature), "encrypted_content": each.encrypted}
                fields = {"type": block.type, "content": content, **proof}
                parts.append(Part("reasoning", fields={k: v for k, v in fields.items() if v}))
        return self._result(text, calls, self._finish in _TRUNCATED, layout.pack(parts))

    def _read_event(self, data: bytes) -> bool:
        event = _decode_event(data)
        if event.type == "content_block_delta" and event.delta:
            if (each := self._by_index.get(event.index)) is None:
                raise ModelError("the reply continues a block that never began", kind="transient")
            return self._extend(each, event.delta)
        if event.type == "content_block_start" and event.content_block:
            self._by_index[event.index] = self._open(event.content_block)
            return True
        if event.type == "message_start" and isinstance(event.message, _Message):
            self._count(event.message.usage)
        elif event.type == "message_delta":
            self._end(event.delta.stop_reason if event.delta else None, event.usage)
        elif event.type == "message_stop":
            self.closed = True
        elif event.type == "error" or event.error:
            fail_with(data)
        return False

    def _read_document(self, data: bytes) -> None:
        message = _decode_message(data)
        if message.error:
            fail_with(data)
        if message.content is None:
            text = data.decode(errors="replace")
            raise ModelError(f"the reply is not a message: {text}", kind="transient")
        for block in message.content:
            self._open(block)
        self._end(message.stop_reason, message.usage)

    def _open(self, block: _Block) -> _Open:
        require_room(len(self._blocks), "blocks")
        self._blocks.append(each := _Open(block, [], [], arguments_text(block.input)))
        self._thoughts.begin_block()
        self._extend(each, block)
        return each

    def _extend(self, each: _Open, delta: _Block) -> bool:
        piece = delta.text or delta.thinking or delta.partial_json
        if each.block.type == "compaction":
            piece = arguments_text(delta.content)
            each.encrypted = delta.encrypted_content or each.encrypted
        if piece:
            each.pieces.append(piece)
            if each.block.type == "text":
                self._show(piece)
            elif each.block.type == "thinking":
                self._thoughts.show(piece)
        if delta.signature:
            each.signature.append(delta.signature)
        return bool(piece or delta.signature)

    def _count(self, usage: Any) -> None:
        """Counts are cumulative, and one that is null has not changed."""
        for name in _COUNTS:
            if (number := count(usage, name)) is not None:
                self._counts[name] = number
                self._began |= number > 0
        if isinstance(usage, dict) and isinstance(steps := usage.get("iterations"), list):
            self._compactions = [
                step
                for step in steps
                if isinstance(step, dict) and step.get("type") == "compaction"
            ]

    def _end(self, stop_reason: str | None, usage: Any) -> None:
        self._finish = stop_reason or self._finish
        self._count(usage)
        fresh, cached, written, output = (
            self._counts.get(name, 0) + sum(count(each, name) or 0 for each in self._compactions)
            for name in _COUNTS
        )
        # The output count at the start says nothing of a reply that ends without one.
        if count(usage, "output_tokens") is not None and (input := fresh + cached + written):
            self.tokens = Tokens(input, output, cached, written)
