"""Builds a `Reply` from the chunks of a chat completion, and judges how it ended."""

from collections.abc import Callable
from typing import Any

import msgspec

from checkrein.models import ModelError, RawCall, Reply, Tokens
from checkrein_adapters._http import failures
from checkrein_adapters._http.secrets import Secrets
from checkrein_adapters.openai._calls import Calls
from checkrein_adapters.openai._reasoning import Reasoning
from checkrein_adapters.openai._replay import CallReplay, Replay
from checkrein_adapters.openai._wire import CallPiece, Delta, decode_chunk

_FINISHED = {
    *("stop", "tool_calls", "function_call"),
    *("eos", "eos_token", "end_turn", "stop_sequence", "tool_call", "tool_use"),
}
_TRUNCATED = {"length", "max_tokens", "model_length"}
_REFUSED = ("content_filter", "refusal", "safety", "recitation", "prohibited_content")


class ChatReader:
    def __init__(
        self, on_text: Callable[[str], None], secrets: Secrets, opaque_key: str, cap: int | None
    ) -> None:
        self.tokens: Tokens | None = None
        self.closed = False
        self._on_text = on_text
        self._secrets = secrets
        self._opaque_key = opaque_key
        self._cap = cap
        self._answered = False
        self._finish = ""
        self._text: list[str] = []
        self._refusal: list[str] = []
        self._calls = Calls()
        self._reasoning = Reasoning()

    @property
    def complete(self) -> bool:
        return self.closed or bool(self._finish)

    def read_event(self, data: bytes) -> bool:
        if data == b"[DONE]":
            self.closed = True
            return False
        return self._read(data, whole=False)

    def read_document(self, data: bytes) -> None:
        self._read(data, whole=True)
        if not self._answered:
            text = data.decode(errors="replace")
            raise ModelError(f"the reply has no choices: {text}", kind="transient")
        self.closed = True

    def reply(self) -> Reply:
        truncated = self._judge_ending()
        calls = self._calls.all
        replay = Replay(
            [CallReplay(call.id, call.extra_content) for call in calls],
            self._reasoning.content(),
            self._reasoning.details(),
        )
        return Reply(
            text=self._secrets.scrub_reply("".join(self._text)),
            calls=[RawCall(call.name, call.arguments) for call in calls],
            tokens=self.tokens,
            truncated=truncated,
            opaque=replay.pack(self._opaque_key),
        )

    def _read(self, data: bytes, *, whole: bool) -> bool:
        try:
            if whole and data.startswith(b"["):
                raise failures.from_body(msgspec.json.decode(data))
            chunk = decode_chunk(data)
            if "error" in (chunk.type, chunk.object):
                raise failures.from_body(msgspec.json.decode(data))
            choice = chunk.choices[0] if chunk.choices else None
            delta = choice.delta if choice else None
            if choice and choice.message and (whole or not (delta or self._answered)):
                delta, whole = choice.message, True
            text, progress = self._take(delta, whole) if delta else ("", False)
        except RecursionError:
            raise ModelError("the reply is nested too deeply to read") from None
        except failures.UNREADABLE as error:
            raise ModelError(f"the reply cannot be read: {error}", kind="transient") from None

        if text:
            self._text.append(text)
            self._on_text(self._secrets.scrub_reply(text))
        if progress:
            # Output after a count or a normal ending shows that neither was final.
            self.tokens = None
            if self._finish.lower() in _FINISHED:
                self._finish = ""
        if chunk.usage:
            self.tokens = _tokens(chunk.usage) or self.tokens
        if problem := chunk.error or (choice and choice.error):
            raise failures.from_body(problem)
        if choice and choice.finish_reason:
            progress |= not self._finish
            if not self._finish or self._finish.lower() in _FINISHED:
                self._finish = choice.finish_reason
        return progress

    def _take(self, delta: Delta, whole: bool) -> tuple[str, bool]:
        """Keep all but the text. Returns the text, and whether there was any output."""
        self._answered = True
        progress = self._reasoning.add(delta, whole=whole) or bool(delta.content or delta.refusal)
        if delta.refusal:
            self._refusal.append(delta.refusal)
        if delta.tool_calls:
            for piece in delta.tool_calls:
                progress |= self._calls.add(piece, whole=whole)
        elif delta.function_call:
            progress |= self._calls.add(CallPiece(0, function=delta.function_call), whole=whole)
        if isinstance(delta.content, list):
            return "".join(p.text or "" for p in delta.content if p.type == "text"), progress
        return delta.content or "", progress

    def _judge_ending(self) -> bool:
        """Raise if the reply is unusable; otherwise say whether it was truncated."""
        finish = self._finish.lower()
        if self._refusal:
            raise ModelError(f"the model refused: {''.join(self._refusal)}", kind="refused")
        if finish.startswith(_REFUSED):
            raise ModelError(f"the provider withheld the reply ({self._finish})", kind="refused")
        if "malformed_function_call" in finish:
            raise ModelError("the provider could not parse the tool call", kind="malformed")
        if finish in _FINISHED or finish in _TRUNCATED:
            return finish in _TRUNCATED
        if finish:
            raise ModelError(f"the reply ended with finish_reason {self._finish}", kind="transient")

        if not self._answered:
            raise ModelError("the reply has no choices", kind="transient")
        if self.tokens:
            return self._cap is not None and self.tokens.output >= self._cap
        if not all(call.is_whole() for call in self._calls.all):
            raise ModelError("the reply ended in the middle of a tool call", kind="transient")
        return False


def _tokens(usage: Any) -> Tokens | None:
    """A count that is missing, zero or absurd is left for the runtime to estimate."""

    def count(name: str) -> int | None:
        value = usage.get(name) if isinstance(usage, dict) else None
        return int(value) if isinstance(value, int | float) and 0 <= value < 2**40 else None

    prompt, completion, total = map(count, ("prompt_tokens", "completion_tokens", "total_tokens"))
    if not prompt or (completion is None and total is None):
        return None
    # Gemini counts reasoning in the total alone.
    return Tokens(prompt, max(completion or 0, (total or 0) - prompt))
