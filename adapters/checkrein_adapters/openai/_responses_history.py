"""Writes a conversation as the input items of a response."""

from typing import Any

from checkrein import Message
from checkrein.models import ModelRequest
from checkrein_adapters._formats import layout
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


class ResponsesHistory(History):
    FIELD = "input"

    def begin(self, request: ModelRequest) -> None:
        if self.dialect.alternates and opens_with_a_reply(request):
            self.add_user(Message("user", EMPTY))

    def add_user(self, message: Message) -> None:
        if self.dialect.alternates and self.entries and "output" in self.entries[-1]:
            self.entries.append({"type": "message", "role": "assistant", "content": RESULTS_READ})
        content = _content(message) or [{"type": "input_text", "text": EMPTY}]
        if self.entries and self.entries[-1].get("role") == "user":
            self.entries[-1]["content"] += content  # Many chat templates insist on alternation.
        else:
            self.entries.append({"type": "message", "role": "user", "content": content})

    def add_result(self, message: Message, call_id: str) -> None:
        output = _content(message) if has_files(message) else visible(message.content) or NO_OUTPUT
        self.entries.append({"type": "function_call_output", "call_id": call_id, "output": output})

    def add_assistant(self, message: Message, kept: Any, reasoning: bool) -> None:
        """A reasoning item and the id of the item after it go back together, or neither does."""
        calls = iter(message.calls)
        thoughts: list[Entry] = []
        paired = False
        for part in layout.unpack(message, kept):
            if part.kind == "reasoning":
                if reasoning:
                    thoughts.append(part.fields)
                    paired = True
                continue
            item = {name: value for name, value in part.fields.items() if paired or name != "id"}
            if part.kind == "call":
                call = next(calls)
                item |= {
                    "type": "function_call",
                    "call_id": self.id_for(call, part.id),
                    "name": name_of(call),
                    "arguments": encode(call.arguments).decode(),
                }
            else:
                text = message.content[slice(*part.span)]
                item |= {"type": "message", "role": "assistant", "content": text}
                if "id" in item:
                    content = [{"type": "output_text", "text": text, "annotations": []}]
                    item |= {"status": "completed", "content": content}
                elif not visible(text):
                    continue
            self.entries += (*thoughts, item)
            thoughts.clear()


def _content(message: Message) -> list[Entry]:
    text = [{"type": "input_text", "text": message.content}] if visible(message.content) else []
    images = [
        {"type": "input_image", "image_url": data_url(image), "detail": "auto"}
        for image in message.images
    ]
    documents = [
        {"type": "input_file", "filename": document.name, "file_data": data_url(document)}
        for document in message.documents
    ]
    return text + images + documents
