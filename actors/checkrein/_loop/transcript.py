"""Adding to the conversation. Earlier messages never change, so prompt caches stay valid."""

from collections.abc import Iterable
from typing import Literal

from msgspec.structs import replace

from checkrein import events
from checkrein._loop.machine import Bill, Machine
from checkrein._loop.scanning import Work
from checkrein._loop.state import Call, State, Status
from checkrein._vocabulary import limits
from checkrein._vocabulary.conversation import Files, Message, effort_of, sorted_files
from checkrein._vocabulary.weight import weight

NoticeKind = Literal["limits", "output", "warning", "report", "nudge", "correction"]
_TOKENS_PER_MESSAGE = 4
_OVERHEAD = (_TOKENS_PER_MESSAGE + 1) * limits.CHARS_PER_TOKEN - 1
"""In characters, rounding up."""
_EDITED, _EDIT_END = "A person changed the arguments to ", ".\nResult: "
_MARK_CHARS = 50


def estimate(*texts: str) -> int:
    return -(-sum(map(weight, texts)) // limits.CHARS_PER_TOKEN)


def append(state: State, message: Message, extra_chars: int = 0) -> None:
    state.messages.append(message)
    chars = weight(message.content) + extra_chars if message.content else extra_chars
    state.context_tokens += (chars + _OVERHEAD) // limits.CHARS_PER_TOKEN
    if message.images or message.documents:
        state.context_tokens += _size_of_files(message)


def added_by(message: Message) -> int:
    """The tokens that `append` counts for a message that is taken in whole."""
    chars = weight(message.content) + weight(str(message.calls or "")) + _OVERHEAD
    return chars // limits.CHARS_PER_TOKEN + _size_of_files(message)


def sizing(messages: Iterable[Message]) -> Work[list[int]]:
    sizes = []
    for message in messages:
        sizes.append(added_by(message))
        yield effort_of(message)
    return sizes


def _size_of_files(message: Message) -> int:
    documents = sum(document._tokens for document in message.documents)
    return len(message.images) * limits.TOKENS_PER_IMAGE + documents


def size(messages: list[Message]) -> int:
    """The estimated tokens of these messages."""
    return sum(map(added_by, messages))


def note_failure(m: Machine, error: str, paid: Bill, refused: bool = False) -> None:
    state, cached = m.state, (paid.cached_tokens, paid.cache_written_tokens)
    counts = paid.tokens, paid.cost, paid.input_tokens, *cached
    failure = events.ModelFailed(m.now, state.turn, state.attempt, error, *counts, refused)
    state.trace.append(failure)


def notify(m: Machine, kind: NoticeKind, text: str) -> None:
    if not m.plan.notices and kind in ("warning", "report"):
        return
    append(m.state, Message("user", text, notice=True))
    m.state.trace.append(events.Notice(m.now, kind, text))


def deliver_told(state: State) -> None:
    for text in state.told:
        append(state, Message("user", text))
    state.told = ()


def capped(text: str) -> str:
    """Cut clean text to the size of a result."""
    if len(text) <= limits.RESULT_CHARS:
        return text
    return join_ends(text[: -limits.RESULT_END_CHARS], 0, text[-limits.RESULT_END_CHARS :])


def join_ends(head: str, dropped: int, tail: str) -> str:
    """The start and the end of a clean text, which has lost `dropped` characters between them."""
    start = head[: limits.RESULT_CHARS - limits.RESULT_END_CHARS - _MARK_CHARS]
    end = tail[-limits.RESULT_END_CHARS :]
    dropped += len(head) - len(start) + len(tail) - len(end)
    return f"{start}\n[truncated: {dropped} more characters]\n{end}"


def answer(m: Machine, call: Call, status: Status, content: str, files: Files = ()) -> None:
    """Give a call its one result, which must be clean."""
    if len(content) > limits.RESULT_CHARS:
        content = capped(content)
    if status == "not_run" and _may_be_applied(m.state, call):
        content += " This was a retry, and the attempt before it did run."
    m.state.trace.append(events.ToolFinished(m.now, call.id, call.tool, status, content))
    if call.edited and status != "not_run":
        content = f"{_EDITED}{call.arguments}{_EDIT_END}{content}"
    call.running, call.status, call.received = False, status, None
    call.result = Message("tool", content, (), call.id, status != "ok")
    if files:
        images, documents = sorted_files(files)
        call.result = replace(call.result, images=images, documents=documents)


def _may_be_applied(state: State, call: Call) -> bool:
    earlier = (effect for effect in state.effects if effect.call_id == call.id)
    return call.attempt > 1 and any(effect.status != "failed" for effect in earlier)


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
