"""What a provider wants back with an assistant message. It travels in `Message.opaque`."""

from typing import Any

import msgspec
from msgspec import Struct

from checkrein import Message
from checkrein.models import ModelError
from checkrein_adapters._http import limits


class CallReplay(Struct, omit_defaults=True):
    id: str = ""
    extra_content: Any = None


class Replay(Struct, omit_defaults=True):
    calls: list[CallReplay] = []
    """One for each of the message's calls, in order."""
    reasoning_content: str | None = None
    reasoning_details: list[Any] = []

    def pack(self, key: str) -> dict[str, Any] | None:
        _require_shallow([*self.reasoning_details, *(call.extra_content for call in self.calls)])
        fields = msgspec.to_builtins(self)
        return {key: fields} if fields else None

    @classmethod
    def unpack(cls, message: Message, key: str) -> "Replay":
        """What this provider left on a message, which may be nothing, or no longer fit it."""
        try:
            replay = msgspec.convert((message.opaque or {}).get(key, {}), cls)
        except msgspec.ValidationError:
            replay = cls()
        if len(replay.calls) != len(message.calls):
            replay.calls = [CallReplay() for _ in message.calls]
        return replay


def _require_shallow(level: list[Any]) -> None:
    for _ in range(limits.NESTING + 1):
        containers = [value for value in level if isinstance(value, dict | list)]
        if not containers:
            return
        level = [item for c in containers for item in (c.values() if isinstance(c, dict) else c)]
    raise ModelError(f"reasoning data in the reply is nested over {limits.NESTING} levels deep")
