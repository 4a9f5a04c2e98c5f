"""Writes a conversation as Chat Completions messages that strict servers accept."""

import re
from itertools import chain, count
from typing import Any

from checkrein import Message
from checkrein.models import ModelRequest
from checkrein_adapters._http.encoding import encode
from checkrein_adapters.openai._providers import Provider
from checkrein_adapters.openai._replay import Replay

_USABLE_ID = re.compile(r"[A-Za-z0-9_-]{1,40}")
_NOT_IN_A_NAME = re.compile(r"[^A-Za-z0-9_-]")


class History:
    """Writes one request. A message never depends on later ones, so prompt caches stay valid."""

    def __init__(self, provider: Provider, opaque_key: str, echo_reasoning: bool) -> None:
        self._provider = provider
        self._opaque_key = opaque_key
        self._echo_reasoning = echo_reasoning
        self._entries: list[dict[str, Any]] = []
        self._sent_as: dict[str | None, str] = {}
        self._taken: set[str] = set()

    def write(self, request: ModelRequest) -> list[dict[str, Any]]:
        if request.instructions.strip():
            self._entries.append({"role": "system", "content": request.instructions})
        for message in request.messages:
            if message.role == "assistant":
                self._add_assistant(message)
            elif message.role == "user":
                self._add({"role": "user", "content": _visible(message.content) or "(empty)"})
            else:
                self._entries.append(
                    {
                        "role": "tool",
                        "tool_call_id": self._sent_as.get(message.call_id, message.call_id),
                        "content": _visible(message.content) or "(no output)",
                    }
                )
        return self._entries

    def _add(self, entry: dict[str, Any]) -> None:
        """Join neighbours of one role, because many chat templates insist on alternation."""
        if self._entries and self._entries[-1]["role"] == entry["role"]:
            parts = self._entries.pop()["content"], entry["content"]
            entry["content"] = "\n\n".join(filter(None, parts))
        self._entries.append(entry)

    def _add_assistant(self, message: Message) -> None:
        entry: dict[str, Any] = {"role": "assistant", "content": _visible(message.content)}
        if entry["content"] is None and not message.calls:
            return
        replay = Replay.unpack(message, self._opaque_key)
        if message.calls:
            entry["tool_calls"] = self._calls(message, replay)
        if self._echo_reasoning:
            reasoning = replay.reasoning_content
            if reasoning is None and message.calls:
                reasoning = self._provider.default_reasoning
            if reasoning is not None:
                entry["reasoning_content"] = reasoning
            if replay.reasoning_details:
                entry["reasoning_details"] = replay.reasoning_details
        self._add(entry)

    def _calls(self, message: Message, replay: Replay) -> list[dict[str, Any]]:
        entries: list[dict[str, Any]] = []
        for call, kept in zip(message.calls, replay.calls, strict=True):
            self._sent_as[call.id] = self._take_id(kept.id, call.id)
            entry: dict[str, Any] = {
                "id": self._sent_as[call.id],
                "type": "function",
                "function": {
                    "name": _NOT_IN_A_NAME.sub("_", call.tool[:64]) or "unnamed",
                    "arguments": encode(call.arguments).decode(),
                },
            }
            extra = kept.extra_content
            if extra is None and not entries:
                extra = self._provider.default_extra_content
            if extra is not None and self._echo_reasoning:
                entry["extra_content"] = extra
            entries.append(entry)
        return entries

    def _take_id(self, *preferred: str) -> str:
        spare = (f"call{number:05}" for number in count(len(self._taken)))
        chosen = next(
            id
            for id in chain(preferred, spare)
            if _USABLE_ID.fullmatch(id) and id not in self._taken
        )
        self._taken.add(chosen)
        return chosen


def _visible(text: str) -> str | None:
    return text if text and not text.isspace() else None
