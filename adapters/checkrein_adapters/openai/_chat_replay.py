"""What a provider wants back with an assistant message. It travels in `Message.opaque`."""

from typing import Any

import msgspec
from msgspec import Struct

from checkrein import Message
from checkrein_adapters._formats.reader import require_shallow


class CallReplay(Struct, omit_defaults=True):
    id: str = ""
    extra_content: Any = None


class Replay(Struct, omit_defaults=True):
    calls: list[CallReplay] = []
    """One for each of the message's calls, in order."""
    reasoning_content: str | None = None
    reasoning_details: list[Any] = []
    reasoning: str = ""

    def pack(self) -> Any:
        require_shallow([*self.reasoning_details, *(call.extra_content for call in self.calls)])
        return msgspec.to_builtins(self)

    @classmethod
    def unpack(cls, message: Message, kept: Any) -> "Replay":
        try:
            replay = msgspec.convert(kept or {}, cls)
        except msgspec.ValidationError:
            replay = cls()
        if len(replay.calls) != len(message.calls):
            replay.calls = [CallReplay() for _ in message.calls]
        return replay

    def forget_reasoning(self) -> None:
        self.calls = [CallReplay(call.id) for call in self.calls]
        self.reasoning_content, self.reasoning_details, self.reasoning = None, [], ""
