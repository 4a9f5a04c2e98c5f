"""Builds a `Reply` from the chunks of a chat completion, and judges how it ended."""

from checkrein.models import ModelError, RawCall, Reply
from checkrein_adapters._formats.reader import ReplyReader, fail_with, require_context
from checkrein_adapters._http import failures
from checkrein_adapters.openai._allowance import Allowance
from checkrein_adapters.openai._chat_calls import Calls
from checkrein_adapters.openai._chat_reasoning import Reasoning, readable
from checkrein_adapters.openai._chat_replay import CallReplay, Replay
from checkrein_adapters.openai._chat_wire import CallPiece, Delta, decode_chunk
from checkrein_adapters.openai._common import tokens_in

_FINISHED = {
    *("stop", "tool_calls", "function_call"),
    *("eos", "eos_token", "end_turn", "stop_sequence", "tool_call", "tool_use"),
}
_TRUNCATED = {"length", "max_tokens"}
_REFUSED = ("content_filter", "refusal", "safety", "recitation", "prohibited_content")


class ChatReader(ReplyReader):
    def _start(self) -> None:
        self._answered = False
        self._text: list[str] = []
        self._refusal: list[str] = []
        self._calls = Calls()
        self._reasoning = Reasoning()
        self._allowance = Allowance()

    def reply(self) -> Reply:
        truncated = self._judge_ending()
        replay = Replay(
            [CallReplay(call.id, call.extra_content) for call in self._calls.all],
            self._reasoning.content(),
            self._reasoning.details(),
            self._reasoning.text(),
        )
        calls = [RawCall(call.name, call.arguments) for call in self._calls.all]
        return self._result("".join(self._text), calls, truncated, replay.pack())

    def _read_document(self, data: bytes) -> None:
        self._read_event(data, whole=True)
        if not self._answered:
            text = data.decode(errors="replace")
            raise ModelError(f"the reply has no choices: {text}", kind="transient")

    def _read_event(self, data: bytes, whole: bool = False) -> bool:
        chunk = decode_chunk(data)
        if "error" in (chunk.type, chunk.object):
            fail_with(data)
        choice = chunk.choices[0] if chunk.choices else None
        delta = choice.delta if choice else None
        if choice and choice.message and (whole or not (delta or self._answered)):
            delta, whole = choice.message, True
        text, progress = self._take(delta, whole) if delta else ("", False)

        if text:
            self._text.append(text)
            self._show(text)
        if progress:
            # Output after a count or a normal ending shows that neither was final.
            self.tokens = None
            if self._finish.lower() in _FINISHED:
                self._finish = ""
        if chunk.usage:
            self.tokens = (
                tokens_in(chunk.usage, "prompt_tokens", "completion_tokens") or self.tokens
            )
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
        if delta.reasoning_details:
            self._allowance.spend(delta.reasoning_details)
        reasons = self._reasoning.add(delta, whole=whole)
        if reasons or isinstance(delta.content, list):
            self._thoughts.show(readable(delta))
        progress = reasons or bool(delta.content or delta.refusal)
        if delta.refusal:
            self._refusal.append(delta.refusal)
        if delta.tool_calls:
            for piece in delta.tool_calls:
                if piece.extra_content is not None:
                    self._allowance.spend([piece.extra_content])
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
        require_context(finish)
        if finish in _FINISHED or finish in _TRUNCATED:
            return finish in _TRUNCATED
        if finish:
            raise ModelError(f"the reply ended with finish_reason {self._finish}", kind="transient")

        if not self._answered:
            raise ModelError("the reply has no choices", kind="transient")
        if self.tokens:
            return self._used_the_cap()
        if not all(call.is_whole() for call in self._calls.all):
            raise ModelError("the reply ended in the middle of a tool call", kind="transient")
        return False
