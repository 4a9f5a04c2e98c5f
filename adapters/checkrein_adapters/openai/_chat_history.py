"""Writes a conversation as Chat Completions messages that strict servers accept."""

from typing import Any

from checkrein import Message
from checkrein.models import ModelRequest
from checkrein_adapters._formats.history import (
    EMPTY,
    NO_OUTPUT,
    RESULTS_READ,
    Entry,
    History,
    data_url,
    has_files,
    name_of,
    opens_with_a_reply,
    visible,
)
from checkrein_adapters._http.encoding import encode
from checkrein_adapters.openai._chat_replay import Replay


class ChatHistory(History):
    def begin(self, request: ModelRequest) -> None:
        self._shown: list[Entry] = []
        """A tool message cannot hold images or PDFs, so they follow the last result."""
        if visible(request.instructions):
            self.entries.append({"role": "system", "content": request.instructions})
        if self.dialect.alternates and opens_with_a_reply(request):
            self.entries.append({"role": "user", "content": EMPTY})

    def add_user(self, message: Message) -> None:
        self.end()
        text = visible(message.content)
        content = _parts(text) + _files(message) if has_files(message) else text or EMPTY
        self._add({"role": "user", "content": content})

    def add_result(self, message: Message, call_id: str) -> None:
        what = "Files" if message.documents else "Images" if message.images else None
        text = visible(message.content) or (f"(see the {what.lower()})" if what else NO_OUTPUT)
        self.entries.append({"role": "tool", "tool_call_id": call_id, "content": text})
        if what:
            self._shown += _parts(f"{what} returned by the tool call {call_id}:") + _files(message)

    def add_assistant(self, message: Message, kept: Any, reasoning: bool) -> None:
        self.end()
        replay = Replay.unpack(message, kept)
        if not reasoning:
            replay.forget_reasoning()
        stand_ins = self.dialect.echo_reasoning and bool(message.calls)
        entry: Entry = {"role": "assistant", "content": visible(message.content)}
        if message.calls:
            entry["tool_calls"] = calls = self._calls(message, replay)
            if stand_ins and self.host.default_extra_content:
                calls[0].setdefault("extra_content", self.host.default_extra_content)
        if replay.reasoning_content is not None:
            entry["reasoning_content"] = replay.reasoning_content
        elif stand_ins and self.host.default_reasoning is not None:
            entry["reasoning_content"] = self.host.default_reasoning
        if replay.reasoning:
            entry["reasoning"] = replay.reasoning
        if replay.reasoning_details:
            entry["reasoning_details"] = replay.reasoning_details
        self._add(entry)

    def end(self) -> None:
        if self._shown:
            self._add({"role": "user", "content": self._shown})
            self._shown = []

    def _add(self, entry: Entry) -> None:
        """Join neighbours of one role, because many chat templates insist on alternation."""
        if self.entries and (self.entries[-1]["role"], entry["role"]) == ("tool", "user"):
            self._close_results()
        if self.entries and self.entries[-1]["role"] == entry["role"]:
            first, second = self.entries.pop()["content"], entry["content"]
            if isinstance(first, list) or isinstance(second, list):
                entry["content"] = _parts(first) + _parts(second)
            else:
                entry["content"] = "\n\n".join(filter(None, (first, second)))
        self.entries.append(entry)

    def _close_results(self) -> None:
        if self.dialect.alternates:
            asked = next((e for e in reversed(self.entries) if e["role"] == "assistant"), {})
            # A server that wants this field with the calls may want it in every message.
            blank = {"reasoning_content": ""} if "reasoning_content" in asked else {}
            self.entries.append({"role": "assistant", "content": RESULTS_READ, **blank})

    def _calls(self, message: Message, replay: Replay) -> list[Entry]:
        entries = []
        for call, kept in zip(message.calls, replay.calls, strict=True):
            entry: Entry = {
                "id": self.id_for(call, kept.id),
                "type": "function",
                "function": {"name": name_of(call), "arguments": encode(call.arguments).decode()},
            }
            if kept.extra_content is not None:
                entry["extra_content"] = kept.extra_content
            entries.append(entry)
        return entries


def _parts(content: str | list[Entry] | None) -> list[Entry]:
    return [{"type": "text", "text": content}] if isinstance(content, str) else content or []


def _files(message: Message) -> list[Entry]:
    images = [{"type": "image_url", "image_url": {"url": data_url(i)}} for i in message.images]
    return images + [
        {"type": "file", "file": {"filename": document.name, "file_data": data_url(document)}}
        for document in message.documents
    ]
