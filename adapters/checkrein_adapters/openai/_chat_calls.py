"""Puts tool calls together from streamed pieces, whichever way a server labels them."""

from typing import Any

import msgspec
from msgspec import Struct

from checkrein.models import ModelError
from checkrein_adapters._formats.reader import arguments_text, require_room
from checkrein_adapters._http import limits
from checkrein_adapters._http.failures import UNREADABLE
from checkrein_adapters.openai._chat_wire import CallPiece, Function


class Call(Struct):
    id: str = ""
    name: str = ""
    parts: list[str] = []
    extra_content: Any = None

    @property
    def arguments(self) -> str:
        return "".join(self.parts)

    def is_whole(self) -> bool:
        try:
            msgspec.json.decode(self.arguments, type=msgspec.Raw)
        except UNREADABLE:
            return False
        return True


class Calls:
    def __init__(self) -> None:
        self.all: list[Call] = []
        self._by_index: dict[int | None, Call] = {}
        self._by_id: dict[str, Call] = {}

    def add(self, piece: CallPiece, *, whole: bool) -> bool:
        """Take a piece of a call, or a `whole` one, and say whether it held anything new."""
        function = piece.function or Function()
        id, name = str(piece.id or ""), function.name or ""
        text = arguments_text(function.arguments)
        if not (id or name or text or piece.extra_content):
            return False

        call = None if whole else self._by_index.get(piece.index)
        if piece.index is None and not whole:
            call = self._by_id.get(id, call)
        if (
            call
            and id
            and (id, name, [text]) == (call.id, call.name, call.parts)
            and call.is_whole()
        ):
            return False  # The same call, sent again.
        progress = bool(text)
        if call is None or _starts_another(call, piece.index, id, name, text):
            require_room(len(self.all), "tool calls")
            call = Call()
            self.all.append(call)
            progress = True
        self._by_index[piece.index] = self._by_index[None] = call

        if id and not call.id:
            call.id = id
            self._by_id[id] = call
        if name != call.name and not (call.name and call.parts):
            call.name += name
            if len(call.name) > limits.NAME_CHARS:
                raise ModelError(f"a tool's name is over {limits.NAME_CHARS:,} characters long")
        if text:
            if text[0] == "{" and call.parts == ["{}"]:  # It only stood in for the arguments.
                call.parts.clear()
            call.parts.append(text)
        if piece.extra_content is not None:
            call.extra_content = piece.extra_content
        return progress


def _starts_another(call: Call, index: int | None, id: str, name: str, text: str) -> bool:
    """Some servers give every call the same index or none; others repeat the name in each piece."""
    if not (name and call.name):
        return False
    if id and call.id and id != call.id:
        return True
    if name != call.name:
        return index is None or bool(call.parts)
    if index is None and not id:
        return True
    return len(call.parts) == 1 and text.startswith("{") and call.is_whole()
