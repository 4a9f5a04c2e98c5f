"""A stored conversation: the messages that a run begins with, and what its ending adds to them.

It is kept as a checkpoint is, in parts, with one more that is its head. See docs/ledger.md.
"""

from collections.abc import Mapping
from copy import copy

import msgspec
from msgspec import Struct

from checkrein import events
from checkrein._loop import arguments, parts
from checkrein._loop.machine import Conversation, Machine, Parts
from checkrein._loop.redaction import WITHHELD, clean_cut
from checkrein._loop.scanning import Work
from checkrein._loop.state import State
from checkrein._vocabulary import limits
from checkrein._vocabulary.conversation import Message

_VERSION = 1
_HEAD = "head"


class _Head(Struct):
    version: int
    messages: int = 0
    patterns: str = ""


def reading(found: Mapping[str, bytes], revision: int) -> Work[Conversation]:
    """Raises `ValueError`, naming the cause."""
    conversation = Conversation(revision, Parts())
    if found:
        try:
            head = msgspec.json.decode(found[_HEAD], type=_Head)
            if head.version == _VERSION:
                yield from parts.reading(conversation.parts, {"messages": head.messages}, found)
        except parts.DAMAGE as error:
            raise ValueError(f"its conversation is damaged: {parts.describe(error)}") from None
        if head.version != _VERSION:
            known = f"this checkrein reads {_VERSION}"
            raise ValueError(f"its conversation has format version {head.version}; {known}")
        conversation.patterns = head.patterns
    return conversation


def closing(m: Machine, conversation: Conversation) -> dict[str, object]:
    """The changes that the run's ending makes to the conversation's parts."""
    state, earlier, stored = m.state, conversation.messages, conversation.parts
    patterns = state.patterns if state.patterns == m.plan.patterns else ""
    if state.is_blank:
        own = _prompt_of(state)
    elif _lost_earlier_text(earlier, state.messages):
        own = state.messages[state.task[0] :]
    else:
        earlier, own = [], state.messages
    if earlier and patterns != conversation.patterns:
        patterns = ""
    messages = [*earlier, *own, *_untold_effects(m, own)]
    changed = Parts(
        lists=copy(stored.lists), files=copy(stored.files), contents=copy(stored.contents)
    )
    parts.update(changed, {"messages": messages})
    return changed.unsent | {_HEAD: _Head(_VERSION, len(messages), patterns)}


def _prompt_of(state: State) -> list[Message]:
    """For a run that was lost without a checkpoint. A prompt that a hook denied stays out."""
    for event in state.trace:
        if type(event) is events.ModelReplied:
            break
        if type(event) is events.HookVerdict and event.verdict == "Deny":
            return []
    return [Message("user", e.prompt) for e in state.trace[:1] if type(e) is events.RunStarted]


def _lost_earlier_text(earlier: list[Message], messages: list[Message]) -> bool:
    """A run that stops while it redacts withholds what it has not read. That must not be kept."""
    changed = messages[parts.in_common(earlier, messages) : len(earlier)]
    return any(WITHHELD in f"{message.content} {message.calls}" for message in changed)


def _untold_effects(m: Machine, messages: list[Message]) -> list[Message]:
    """A notice of those that no message shows, as when a sub-agent or a lost host made them.

    A result that a hook turned into a failure does not show that its effect was applied.
    """
    if not (made := [effect for effect in m.state.effects if effect.status != "failed"]):
        return []
    shown = {(each.call_id, "unknown" if each.failed else "applied") for each in messages}
    untold = [effect for effect in made if (effect.call_id, effect.status) not in shown]
    lines = [
        f"- {effect.tool} {_short(m, arguments.as_text(effect.arguments))}: {effect.status}"
        for effect in untold[-limits.LISTED_EFFECTS :]
    ]
    if more := len(untold) - len(lines):
        lines.insert(0, f"- {more} earlier ones")
    text = "\n".join(["These calls were also made for the last request:", *lines])
    return [Message("user", text, notice=True)] if untold else []


def _short(m: Machine, text: str) -> str:
    most = limits.LISTED_EFFECT_CHARS
    return text if len(text) <= most else clean_cut(m, text, most, " […]")
