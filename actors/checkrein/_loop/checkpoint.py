"""What a run's record holds: a checkpoint of its state, a short outcome once ended, or a stub."""

from itertools import compress
from typing import Any

import msgspec
from msgspec import Struct

from checkrein import events
from checkrein._loop import budgets, stored, waits
from checkrein._loop.state import State
from checkrein._outcome import Outcome
from checkrein._vocabulary.reasons import StopReason

VERSION = 1
_KEPT = {events.ApprovalDecided, events.InputReceived, events.CancelRequested, events.RunStopped}


class Contents(Struct, frozen=True):
    state: State | None
    outcome: Outcome[Any] | None
    redacts: bool
    """Text for the run must not be stored as it is."""


class _Version(Struct):
    version: int


class _Envelope(_Version, omit_defaults=True):
    state: stored.State | None = None
    outcome: Outcome[Any] | None = None
    redacts: bool = False


class _Origin(Struct):
    agent_id: str = ""


class _Peek(Struct):
    state: _Origin | None = None


_encode = msgspec.json.Encoder().encode


def encode_state(state: State) -> bytes:
    return _encode(_Envelope(VERSION, stored.from_live(state)))


def encode_stub(state: State) -> bytes:
    return _encode(_Envelope(VERSION, redacts=state.redacts))


def encode_outcome(outcome: Outcome[Any]) -> bytes:
    return _encode(_Envelope(VERSION, None, outcome))


def decode(data: bytes, status: str = "running") -> Contents:
    """Raises `ValueError`, naming the cause, for data that this version cannot read."""
    try:
        version = msgspec.json.decode(data, type=_Version).version
        if version == VERSION:
            return _opened(msgspec.json.decode(data, type=_Envelope), status)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"its record is damaged: {error}") from None
    raise ValueError(f"its record has format version {version}; this checkrein reads {VERSION}")


def agent_id(data: bytes) -> str:
    """`State.agent_id`, without the cost of building the rest. Raises `ValueError`."""
    try:
        return (msgspec.json.decode(data, type=_Peek).state or _Origin()).agent_id
    except RecursionError:
        raise ValueError("its record nests too deep") from None


def _opened(envelope: _Envelope, status: str) -> Contents:
    state = stored.to_live(envelope.state) if envelope.state else None
    if status == "paused":
        if not (state and state.ending and state.ending.is_pause):
            raise ValueError("it is paused, but waits for nothing")
    elif status != "running" and (state or not envelope.outcome):
        raise ValueError("it has ended, but has no outcome")
    if state:
        waits.pending(state)  # reads the arguments, which are JSON within JSON
    return Contents(state, envelope.outcome, (state or envelope).redacts)


def outcome_of(state: State, *, persisted: bool, short: bool = False) -> Outcome[Any]:
    """The outcome of a stopped run. The `short` one keeps of its past only who decided what."""
    ending = state.ending
    assert ending is not None
    messages, pending = [] if short else state.messages, []
    if ending.is_pause:
        messages = messages + [call.result for call in state.batch if call.result]
        pending = waits.pending(state)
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
        state.answered_by or state.agent,
    )
