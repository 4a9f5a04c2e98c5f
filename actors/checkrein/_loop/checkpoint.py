"""The stored form of a run: its whole state while paused, and a short outcome once ended."""

from itertools import compress
from typing import Any

import msgspec
from msgspec import Struct

from checkrein import events
from checkrein._loop import arguments, budgets
from checkrein._loop.state import Call, State
from checkrein._vocabulary.outcome import Outcome, PendingCall
from checkrein._vocabulary.reasons import StopReason

VERSION = 1
_KEPT = {events.ApprovalDecided, events.CancelRequested, events.RunStopped}


class _Version(Struct):
    version: int


class Stored(_Version, omit_defaults=True):
    state: State | None = None
    outcome: Outcome[Any] | None = None
    redacts: bool = False
    """Alone, for a running run with no checkpoint: text for it must not be stored as it is."""


class _Origin(Struct):
    agent_id: str = ""


class _Peek(Struct):
    state: _Origin | None = None


_encode = msgspec.json.Encoder().encode


def encode_state(state: State) -> bytes:
    return _encode(Stored(VERSION, state))


def encode_stub(state: State) -> bytes:
    return _encode(Stored(VERSION, redacts=state.redacts))


def encode_outcome(outcome: Outcome[Any]) -> bytes:
    return _encode(Stored(VERSION, None, outcome))


def decode(data: bytes, status: str = "running") -> Stored:
    """Raises `ValueError`, naming the cause, for data that this version cannot read."""
    try:
        version = msgspec.json.decode(data, type=_Version).version
        if version == VERSION:
            return _whole(msgspec.json.decode(data, type=Stored), status)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"its record is damaged: {error}") from None
    raise ValueError(f"its record has format version {version}; this checkrein reads {VERSION}")


def agent_id(data: bytes) -> str:
    """`State.agent_id`, without the cost of building the rest. Raises `ValueError`."""
    try:
        return (msgspec.json.decode(data, type=_Peek).state or _Origin()).agent_id
    except RecursionError:
        raise ValueError("its record nests too deep") from None


def _whole(stored: Stored, status: str) -> Stored:
    state = stored.state
    if status == "paused":
        if not (state and state.ending and state.ending.reason is StopReason.AWAITING_APPROVAL):
            raise ValueError("it is paused, but waits for nothing")
    elif status != "running" and (state or not stored.outcome):
        raise ValueError("it has ended, but has no outcome")
    if state:
        undecided(state)  # reads the arguments, which are JSON within JSON
    return stored


def undecided(state: State) -> list[tuple[Call, PendingCall]]:
    """Each question that waits for a person, with the call that it holds up."""
    found = []
    for call in state.batch:
        if call.result is None and (asked := call.approval) and asked.approved_by is None:
            shown = arguments.as_dict(call.arguments)
            found.append((call, PendingCall(asked.id, call.tool, shown, asked.reason)))
        if call.result is None and call.child is not None:
            found += [(call, pending) for pending in call.child.pending]
    return found


def pending_calls(state: State) -> list[PendingCall]:
    return [pending for _, pending in undecided(state)]


def outcome_of(state: State, *, persisted: bool, short: bool = False) -> Outcome[Any]:
    """The outcome of a stopped run. The `short` one keeps of its past only who decided what."""
    ending = state.ending
    assert ending is not None
    messages, pending = [] if short else state.messages, []
    if ending.reason is StopReason.AWAITING_APPROVAL:
        messages = messages + [call.result for call in state.batch if call.result]
        pending = pending_calls(state)
    output, trace = ending.output, state.trace
    if state.structured:
        done = output and ending.reason is StopReason.COMPLETED
        output = msgspec.json.decode(output or "") if done else None
    return Outcome(
        state.run_id,
        ending.reason,
        ending.limit,
        ending.detail,
        output,
        messages,
        budgets.usage(state),
        state.effects,
        pending,
        [*state.abandoned],
        [*compress(trace, map(_KEPT.__contains__, map(type, trace)))] if short else trace[:],
        persisted,
    )
