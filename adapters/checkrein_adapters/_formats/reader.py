"""What reading a reply involves in every format."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import msgspec

from checkrein.models import ModelError, RawCall, Reply, Tokens
from checkrein_adapters._formats.thoughts import Thoughts
from checkrein_adapters._http import failures, limits
from checkrein_adapters._http.secrets import Secrets

_CONTEXT_FULL = {"model_context_window_exceeded", "model_length", "context_length_exceeded"}


class ReplyReader(ABC):
    """A `_http.body.Reader`. `key` is its place in `Reply.opaque`, `cap` the length asked for."""

    def __init__(
        self,
        on_text: Callable[[str], None],
        secrets: Secrets,
        key: str,
        cap: int | None,
        on_reasoning: Callable[[str], object] = bool,
    ) -> None:
        self.tokens: Tokens | None = None
        self.closed = False
        self._on_text = on_text
        self._thoughts = Thoughts(on_reasoning, secrets)
        self._secrets = secrets
        self._key = key
        self._cap = cap
        self._finish = ""
        self._began = False
        """The model has done work, which is billed whatever follows."""
        self._start()

    @property
    def complete(self) -> bool:
        return self.closed or bool(self._finish)

    def read_event(self, data: bytes) -> bool:
        if data == b"[DONE]":
            self.closed = True
            return False
        try:
            progress = self._read_event(data)
        except failures.UNREADABLE as error:
            raise _unreadable(error) from None
        except ModelError as error:
            error.billed |= self._began
            raise
        self._began |= progress
        return progress

    def read_document(self, data: bytes) -> None:
        try:
            if data.startswith(b"["):
                fail_with(data)
            self._read_document(data)
        except failures.UNREADABLE as error:
            raise _unreadable(error) from None
        self.closed = True

    @abstractmethod
    def reply(self) -> Reply: ...

    @abstractmethod
    def _start(self) -> None:
        """Set up the format's own state."""

    @abstractmethod
    def _read_event(self, data: bytes) -> bool: ...

    @abstractmethod
    def _read_document(self, data: bytes) -> None: ...

    def _show(self, text: str) -> None:
        if text:
            self._thoughts.interrupt()
            self._on_text(self._secrets.scrub_reply(text))

    def _used_the_cap(self) -> bool:
        return bool(self.tokens and self._cap is not None and self.tokens.output >= self._cap)

    def _result(self, text: str, calls: Sequence[RawCall], truncated: bool, kept: Any) -> Reply:
        opaque = {self._key: kept} if kept else None
        return Reply(self._secrets.scrub_reply(text), calls, self.tokens, truncated, opaque)


def require_context(ending: str) -> None:
    """A reply that was cut off by a full context needs room, not a request to be briefer."""
    if ending in _CONTEXT_FULL:
        raise ModelError(f"the reply filled the model's context ({ending})", kind="overflow")


def _unreadable(error: Exception) -> ModelError:
    if isinstance(error, RecursionError):
        return ModelError("the reply is nested too deeply to read")
    return ModelError(f"the reply cannot be read: {error}", kind="transient")


def fail_with(data: bytes) -> NoReturn:
    """Raise the failure that this JSON reports."""
    raise failures.from_body(msgspec.json.decode(data))


def arguments_text(arguments: msgspec.Raw) -> str:
    """Arguments come as a string that holds JSON, as the object itself, or not at all."""
    raw = bytes(arguments)
    if raw.startswith(b'"'):
        return msgspec.json.decode(raw, type=str)
    return "" if raw == b"null" else raw.decode()


def count(usage: Any, name: str) -> int | None:
    """A number of tokens, unless it is missing or absurd."""
    value = usage.get(name) if isinstance(usage, dict) else None
    return int(value) if isinstance(value, int | float) and 0 <= value < 2**40 else None


def require_room(parts: int, what: str) -> None:
    if parts >= limits.CALLS:
        raise ModelError(f"the reply has over {limits.CALLS:,} {what}")


def require_shallow(level: list[Any]) -> None:
    for _ in range(limits.NESTING + 1):
        containers = [value for value in level if isinstance(value, dict | list)]
        if not containers:
            return
        level = [item for c in containers for item in (c.values() if isinstance(c, dict) else c)]
    raise ModelError(f"reasoning data in the reply is nested over {limits.NESTING} levels deep")
