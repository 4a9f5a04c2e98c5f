"""What a run's record holds: a checkpoint or its head, a short outcome once ended, or a stub."""

from itertools import compress
from typing import Any

import msgspec
from msgspec import Struct

from checkrein import events
from checkrein._loop import budgets, stored, waits
from checkrein._loop.state import State
from checkrein._outcome import Outcome
from checkrein._vocabulary.reasons import StopReason

VERSION = 2
"""That of a head. All else is written as version 1, which has not changed."""
_WHOLE = 1
_KEPT = {events.ApprovalDecided, events.InputReceived, events.CancelRequested, events.RunStopped}


class Layout(Struct, frozen=True, omit_defaults=True):
    """What the state in a head lacks; see parts.py."""

    events: int
    lists: dict[str, int]
    inherited: int = 0
    """Its first so many messages are those of its conversation."""


class Contents(Struct, frozen=True):
    state: State | None
    outcome: Outcome[Any] | None
    redacts: bool
    """Text for the run must not be stored as it is."""
    layout: Layout | None


class _Version(Struct):
    version: int


class _Envelope(_Version, omit_defaults=True):
    state: stored.State | None = None
    outcome: Outcome[Any] | None = None
    redacts: bool = False
    layout: Layout | None = None


class _Origin(Struct):
    agent_id: str = ""


class _Peek(Struct):
    state: _Origin | None = None


_encode = msgspec.json.Encoder().encode


def encode_state(state: State) -> bytes:
    return _encode(_Envelope(_WHOLE, stored.from_live(state, _nest)))


def encode_head(state: State, layout: Layout) -> bytes:
    return _encode(_Envelope(VERSION, stored.from_live(state, _nest), layout=layout))


def encode_stub(state: State) -> bytes:
    return _encode(_Envelope(_WHOLE, redacts=state.redacts))


def encode_outcome(outcome: Outcome[Any]) -> bytes:
    return _encode(_Envelope(_WHOLE, None, outcome))


def decode(data: bytes, status: str = "running") -> Contents:
    """Raises `ValueError`, naming the cause, for data that this version cannot read."""
    try:
        version = msgspec.json.decode(data, type=_Version).version
        if version in (_WHOLE, VERSION):
            return _opened(msgspec.json.decode(data, type=_Envelope), status)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"its record is damaged: {error}") from None
    raise ValueError(f"its record has format version {version}; this checkrein reads 1 and 2")


def agent_id(data: bytes) -> str:
    """`State.agent_id`, without the cost of building the rest. Raises `ValueError`."""
    try:
        return (msgspec.json.decode(data, type=_Peek).state or _Origin()).agent_id
    except RecursionError:
        raise ValueError("its record nests too deep") from None


def _nest(state: State) -> str:
    return encode_state(state).decode()


def _unnest(text: str) -> State:
    if (state := decode(text.encode()).state) is None:
        raise ValueError("a sub-agent's checkpoint is empty")
    return state


def _opened(envelope: _Envelope, status: str) -> Contents:
    if (envelope.version == VERSION) != (envelope.layout is not None):
        raise ValueError("its layout does not fit its version")
    state = stored.to_live(envelope.state, _unnest) if envelope.state else None
    if status == "paused":
        if not (state and state.ending and state.ending.is_pause):
            raise ValueError("it is paused, but waits for nothing")
    elif status != "running" and (state or not envelope.outcome):
        raise ValueError("it has ended, but has no outcome")
    if state:
        waits.pending(state)  # reads the arguments, which are JSON within JSON
    return Contents(state, envelope.outcome, (state or envelope).redacts, envelope.layout)


def outcome_of(state: State, *, persisted: bool, short: bool = False) -> Outcome[Any]:
    """The outcome of a stopped run. The `short` one keeps of its past only who decided what.

    Of a run without a model it also keeps the start, by which a repeat of its call is known.
    """
    ending = state.ending
    assert ending is not None
    messages, pending = [] if short else state.messages, []
    if ending.is_pause:
        messages = messages + [call.result for call in state.batch if call.result]
        pending = waits.pending(state)
    output, trace = ending.output, state.trace
    if short:
        kept = compress(trace, map(_KEPT.__contains__, map(type, trace)))
        trace = [trace[0], *kept] if state.is_direct else [*kept]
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
        trace[:],
        persisted,
        (ending.reason is StopReason.COMPLETED and state.answered_by) or state.agent,
    )
