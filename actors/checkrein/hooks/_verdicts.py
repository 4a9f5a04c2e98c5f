"""What a hook can return, besides `None`."""

from typing import Any

import msgspec
from msgspec import Struct


class _Verdict(Struct, frozen=True):
    def __post_init__(self) -> None:
        for name in self.__struct_fields__:
            value = getattr(self, name)
            if name in ("reason", "text", "tool") and not isinstance(value, str):
                raise TypeError(f"{type(self).__name__}.{name} must be text, not {value!r}")
            if name == "arguments" and value is not None:
                if not isinstance(value, dict):
                    raise TypeError(f"{type(self).__name__}.arguments must be a dict")
                copy = msgspec.json.decode(msgspec.json.encode(value))
                msgspec.structs.force_setattr(self, name, copy)


class Deny(_Verdict, frozen=True):
    """End the run as `policy_denied`; with `stop=False`, tell the model and go on."""

    reason: str
    stop: bool = True


class HandOver(_Verdict, frozen=True):
    """End the run as `escalated_to_person`."""

    reason: str


class Ask(_Verdict, frozen=True):
    """Pause until a person decides on this call."""

    reason: str = ""


class Rewrite(_Verdict, frozen=True):
    """Change the call's arguments. The new call is validated and judged again."""

    arguments: dict[str, Any]


class Replace(_Verdict, frozen=True):
    """Call another of the agent's tools, given by name or itself, and perhaps other arguments."""

    tool: Any
    arguments: dict[str, Any] | None = None

    def __post_init__(self) -> None:
        name = getattr(self.tool, "name", None) or getattr(self.tool, "__name__", self.tool)
        msgspec.structs.force_setattr(self, "tool", name)
        super().__post_init__()


class Redact(_Verdict, frozen=True):
    """Put `text` in place of a tool's result or the text of a model's reply."""

    text: str


class Retry(_Verdict, frozen=True):
    """Discard this result or reply and try again, within budget. A model is told the `reason`."""

    reason: str = ""


Verdict = Deny | HandOver | Ask | Rewrite | Replace | Redact | Retry
