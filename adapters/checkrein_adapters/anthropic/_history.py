"""Writes a conversation as the alternating messages of the Messages API."""

from typing import Any

from checkrein import Document, Image, Message
from checkrein.models import ModelRequest
from checkrein_adapters._formats import layout
from checkrein_adapters._formats.history import (
    EMPTY,
    NO_OUTPUT,
    RESULTS_READ,
    Entry,
    History,
    has_files,
    in_base64,
    name_of,
    opens_with_a_reply,
    visible,
)


class MessagesHistory(History):
    RESULTS_HAVE_A_ROLE = False

    def begin(self, request: ModelRequest) -> None:
        if opens_with_a_reply(request):
            self._add("user", _text(EMPTY))

    def add_user(self, message: Message) -> None:
        last = self.entries[-1]["content"][-1] if self.entries else {}
        if self.dialect.alternates and last.get("type") == "tool_result":
            self._add("assistant", _text(RESULTS_READ))
        self._add("user", _content(message) or _text(EMPTY))

    def add_result(self, message: Message, call_id: str) -> None:
        content = _content(message) or _text(NO_OUTPUT)
        block: Entry = {"type": "tool_result", "tool_use_id": call_id, "content": content}
        if message.failed and not has_files(message):  # An error may hold only text.
            block["is_error"] = True
        self._add("user", [block])

    def add_assistant(self, message: Message, kept: Any, reasoning: bool) -> None:
        blocks: list[Entry] = []
        calls = iter(message.calls)
        for part in layout.unpack(message, kept):
            if part.kind == "text":
                blocks += _text(message.content[slice(*part.span)])
            elif part.kind == "call":
                call = next(calls)
                id, name = self.id_for(call, part.id), name_of(call)
                blocks.append({"type": "tool_use", "id": id, "name": name, "input": call.arguments})
            elif reasoning:
                blocks.append(part.fields)
        self._add("assistant", blocks)

    def _add(self, role: str, blocks: list[Entry]) -> None:
        if self.entries and self.entries[-1]["role"] == role:
            self.entries[-1]["content"] += blocks
        else:
            self.entries.append({"role": role, "content": blocks})


def _text(text: str) -> list[Entry]:
    """The API rejects a blank text block, even one that it wrote."""
    return [{"type": "text", "text": text}] if visible(text) else []


def _content(message: Message) -> list[Entry]:
    return [
        *({"type": "document", "source": _source(d), "title": d.name} for d in message.documents),
        *_text(message.content),
        *({"type": "image", "source": _source(image)} for image in message.images),
    ]


def _source(file: Image | Document) -> Entry:
    return {"type": "base64", "media_type": file.media_type, "data": in_base64(file)}
