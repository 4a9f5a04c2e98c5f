"""Adding to the conversation. Earlier messages never change, so prompt caches stay valid."""

from typing import Literal

from checkrein import events
from checkrein._loop.state import Bill, Call, Machine, State, Status
from checkrein._vocabulary import limits
from checkrein._vocabulary.conversation import Image, Message
from checkrein._vocabulary.weight import weight

NoticeKind = Literal["limits", "output", "warning", "report", "nudge", "correction"]
_TOKENS_PER_MESSAGE = 4
_OVERHEAD = (_TOKENS_PER_MESSAGE + 1) * limits.CHARS_PER_TOKEN - 1
"""In characters, rounding up."""
_EDITED, _EDIT_END = "A person changed the arguments to ", ".\nResult: "
_CUT = " more characters]"


def estimate(*texts: str) -> int:
    return -(-sum(map(weight, texts)) // limits.CHARS_PER_TOKEN)


def append(state: State, message: Message, extra_chars: int = 0) -> None:
    state.messages.append(message)
    state.context_tokens += (
        weight(message.content) + extra_chars + _OVERHEAD
    ) // limits.CHARS_PER_TOKEN
    if message.images:
        state.context_tokens += len(message.images) * limits.TOKENS_PER_IMAGE


def size(messages: list[Message]) -> int:
    """The estimated tokens of these messages."""
    return sum(
        _TOKENS_PER_MESSAGE
        + estimate(message.content, str(message.calls or ""))
        + len(message.images) * limits.TOKENS_PER_IMAGE
        for message in messages
    )


def note_failure(m: Machine, error: str, paid: Bill, refused: bool = False) -> None:
    state, cached = m.state, (paid.cached_tokens, paid.cache_written_tokens)
    counts = paid.tokens, paid.cost, paid.input_tokens, *cached
    failure = events.ModelFailed(m.now, state.turn, state.attempt, error, *counts, refused)
    state.trace.append(failure)


def notify(m: Machine, kind: NoticeKind, text: str) -> None:
    if not m.rules.notices and kind in ("warning", "report"):
        return
    append(m.state, Message("user", text, notice=True))
    m.state.trace.append(events.Notice(m.now, kind, text))


def deliver_told(state: State) -> None:
    for text in state.told:
        append(state, Message("user", text))
    state.told = ()


def capped(text: str, dropped: int = 0) -> str:
    """Cut clean text to the size of a result. It may have lost `dropped` characters already."""
    excess = max(len(text) - limits.RESULT_CHARS, 0)
    if not dropped and (not excess or (excess < 50 and text.endswith(_CUT))):
        return text
    return f"{text[: limits.RESULT_CHARS]}\n[truncated: {excess + dropped}{_CUT}"


def answer(
    m: Machine, call: Call, status: Status, content: str, images: tuple[Image, ...] = ()
) -> None:
    """Give a call its one result, which must be clean."""
    if len(content) > limits.RESULT_CHARS:
        content = capped(content)
    m.state.trace.append(events.ToolFinished(m.now, call.id, call.tool, status, content))
    if call.edited and status != "not_run":
        content = f"{_EDITED}{call.arguments}{_EDIT_END}{content}"
    call.running, call.status = False, status
    call.result = Message("tool", content, (), call.id, status != "ok", False, None, images)


def edit_note(result: str) -> str:
    """The start of a result that says what a person made of the call, if one did."""
    return "".join(result.partition(_EDIT_END)[:2]) if result.startswith(_EDITED) else ""


def close_batch(state: State) -> None:
    """Move the results into the conversation, in the order of their calls."""
    for call in state.batch:
        assert call.result is not None
        append(state, call.result)
    state.batch = []
    state.failed_in_batch = ()
