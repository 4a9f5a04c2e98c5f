"""What an exchange begins by telling the model, and which earlier notices stop being true.

A history may come from anywhere, release 1 included, so a notice is known by its first words.
Stale ones stay in the conversation, which still begins with its history, but are not sent.
"""

from collections.abc import Sequence

import msgspec
from msgspec.structs import replace

from checkrein._loop import budgets, transcript
from checkrein._loop.machine import Machine
from checkrein._loop.state import State
from checkrein._vocabulary.conversation import Message

_SCHEMA = "Give your final answer as JSON only, by this schema: "
_STANDING = (budgets.LIMITS, _SCHEMA)
_OF_ONE_EXCHANGE = (*_STANDING, budgets.WARNING, budgets.USED_UP)

Due = dict[str, transcript.NoticeKind]


def due(m: Machine) -> Due:
    """The notices that hold for the whole of this exchange."""
    found: Due = {}
    if m.plan.notices and (text := budgets.opening_notice(m.state.budget, bool(m.plan.tools))):
        found[text] = "limits"
    if m.plan.output_schema is not None:
        found[_SCHEMA + msgspec.json.encode(m.plan.output_schema).decode()] = "output"
    return found


def is_of_one_exchange(message: Message) -> bool:
    return message.notice and message.content.startswith(_OF_ONE_EXCHANGE)


def take_history(
    state: State, history: Sequence[Message], sizes: Sequence[int], untold: Due
) -> None:
    """Begin with the history, and take out of `untold` what it tells already."""
    ours = {
        place: message.content
        for place, message in enumerate(history)
        if is_of_one_exchange(message)
    }
    kept = set()
    limits = [place for place, text in ours.items() if text.startswith(budgets.LIMITS)]
    if limits and "limits" in untold.values():
        first, last = limits[0], limits[-1]
        kept.add(first)  # even if it is outdated, since all that is cached comes after it
        if ours[last] in untold:
            del untold[ours[last]]
            kept.add(last if any(ours[place] != ours[first] for place in limits) else first)
    for place, text in ours.items():
        if untold.get(text) == "output":
            kept.add(place)
            del untold[text]
    state.stale = tuple(place for place in ours if place not in kept)
    state.messages += history
    state.context_tokens += sum(sizes) - sum(sizes[place] for place in state.stale)


def without_stale(state: State) -> list[Message]:
    """Providers bind reasoning to all that came before it, so old replies after a gap lose it."""
    messages, stale, gap, task = state.messages, set(state.stale), state.stale[0], state.task[0]
    rest = [messages[place] for place in range(gap, task) if place not in stale]
    rest = [replace(message, opaque=None) if message.opaque else message for message in rest]
    return messages[:gap] + rest + messages[task:]


def standing(state: State) -> list[Message]:
    """The notices in the history that this exchange relies on."""
    stale = set(state.stale)
    return [
        message
        for place, message in enumerate(state.messages[: state.task[0]])
        if message.notice and message.content.startswith(_STANDING) and place not in stale
    ]
