"""Bringing a stored run under today's redactions. Nothing is added or dropped, only cleaned."""

from collections.abc import Iterator, Sequence
from hashlib import blake2b
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from checkrein import events
from checkrein._loop import arguments, redaction, waits
from checkrein._loop.machine import Machine
from checkrein._loop.plan import Plan
from checkrein._loop.scanning import EFFORT, Work
from checkrein._loop.state import Call, Child, State, snapshot
from checkrein._outcome import PendingCall
from checkrein._vocabulary.conversation import Document, Message
from checkrein._vocabulary.reasons import StopReason
from checkrein.hooks._redaction import Redaction

_KEPT = ("messages", "trace", "told", "batch", "decisions", "effects", "applied", "instructions")
"""The fields of a state that hold outside text, besides its ending."""
_TEXT = frozenset(
    ("content", "detail", "error", "instructions", "output", "problem", "prompt", "reason")
) | {"preview", "result", "text", "told"}
_JSON = frozenset(("arguments", "edit", "edited", "opaque"))
"""The names under which that text is found, at any depth. Ids, names and digests stay."""


def digest(redactions: Sequence[Redaction], children: dict[str, Plan]) -> str:
    """Of the patterns of an agent and its sub-agents. Empty if there are none."""
    own = [(p.pattern, p.flags) for rule in redactions for p in rule.patterns]
    below = [(tool, child.patterns) for tool, child in children.items() if child.hides]
    return blake2b(ascii((own, below)).encode(), digest_size=8).hexdigest() if own or below else ""


def is_due(m: Machine) -> bool:
    return m.plan.hides and m.state.patterns != m.plan.patterns


def mark(m: Machine) -> None:
    m.state.patterns = m.plan.patterns
    m.state.redacts |= bool(m.plan.redactions)


def rescanning(m: Machine) -> Work[None]:
    state = m.state
    yield from skipping_placeholders(m, state.messages)
    yield from redaction.skipping_placeholders(m, f"{state.batch} {state.told}")
    before = state.messages
    for name in _KEPT:
        setattr(state, name, (yield from cleaning(m, getattr(state, name), name)))
        if name == "messages":
            state.messages = _without_stale_reasoning(before, state.messages)
    if ending := state.ending:
        is_json = state.structured and ending.reason is StopReason.COMPLETED
        output = yield from cleaning(m, ending.output, "arguments" if is_json else "output")
        detail = yield from cleaning(m, ending.detail, "detail")
        state.ending = replace(ending, detail=detail, output=output)


def skipping_placeholders(m: Machine, messages: Sequence[Message]) -> Work[None]:
    for message in messages:
        yield from redaction.skipping_placeholders(m, message.content)
        yield from redaction.skipping_placeholders(m, str(message.calls or ""))
        yield 4


def cleaning(m: Machine, value: Any, name: str = "") -> Work[Any]:
    """A part of a state, cleaned. `name` is that of the field which holds it."""
    if type(value) is str:
        if name in _JSON:
            return (yield from redaction.cleaning_json(m, value)) if value else value
        if name in _TEXT or (name == "tool" and value not in m.plan.tools):
            return (yield from redaction.cleaning(m, value))
    elif isinstance(value, dict):
        if name in _JSON:
            return (yield from redaction.cleaning_value(m, value))
        return dict(zip(value, (yield from cleaning(m, [*value.values()])), strict=True))
    elif isinstance(value, list | tuple):
        items = []
        for item in value:
            items.append((yield from cleaning(m, item, name)))
        return type(value)(items)
    elif isinstance(value, Document):
        return (yield from redaction.cleaning_names(m, [value]))[0]
    elif isinstance(value, Struct) and not isinstance(value, State):  # see `_child`
        return (yield from _struct(m, value))
    return value


def _struct(m: Machine, value: Any) -> Work[Any]:
    yield EFFORT
    is_from_below = "-" in (getattr(value, "call_id", None) or "")  # see `Child.nonce`
    is_from_below |= isinstance(value, events.SubAgentEvent | Child | PendingCall)
    if is_from_below and m.plan.children and not isinstance(value, Message):
        m = _for_the_tree(m)
    changes = {}
    for name in value.__struct_fields__:
        old = getattr(value, name)
        if old and (new := (yield from cleaning(m, old, name))) != old:
            changes[name] = new
    cleaned = replace(value, **changes) if changes else value
    was_asked = changes and isinstance(value, Call) and waits.question_of(value)
    if was_asked and _is_altered(m, value, cleaned):
        cleaned.problem = "a value in it is redacted now, so it cannot run as it was asked for"
    if isinstance(value, Call) and cleaned.child and cleaned.child.checkpoint:
        cleaned.child.checkpoint = yield from _child(m, value.tool, cleaned.child.checkpoint)
    return cleaned


def _is_altered(m: Machine, old: Call, new: Call) -> bool:
    """Whether the tool would get other arguments now (G5), as when a number comes back as text."""
    vault = (m.root or m).state.vault
    texts = (call.wanted_arguments for call in (old, new))
    try:
        return not arguments.same(*(redaction.restore(old.tool, text, vault) for text in texts))
    except ValueError:  # vetting refuses a value that cannot be given back
        return False


def _child(m: Machine, tool: str, saved: State) -> Work[State]:
    state = snapshot(saved)
    child = replace(m, state=state, plan=m.plan.children.get(tool, m.plan), root=m.root or m)
    if is_due(child):
        yield from rescanning(child)
        mark(child)
    return state


def _for_the_tree(m: Machine) -> Machine:
    """What came from a sub-agent is cleaned by the patterns of all of them."""
    tree = list(_tree(m.plan))
    redactions = tuple(dict.fromkeys(rule for plan in tree for rule in plan.redactions))
    tools = {name: traits for plan in tree for name, traits in plan.tools.items()}
    plan = replace(m.plan, redactions=redactions, tools=tools, children={})
    return replace(m, plan=plan, root=m.root or m)


def _tree(plan: Plan) -> Iterator[Plan]:
    yield plan
    for child in plan.children.values():
        yield from _tree(child)


def _without_stale_reasoning(before: list[Message], after: list[Message]) -> list[Message]:
    """Reasoning is bound to all that came before it, and may repeat that where no pattern sees."""
    pairs = enumerate(zip(before, after, strict=True))
    first = next((place for place, (old, new) in pairs if old is not new), len(after))
    return after[:first] + [replace(m, opaque=None) if m.opaque else m for m in after[first:]]
