"""The small state machines of a stretch, each with every move that it may make.

`TABLE[state][event]` is the next state. Any other move is a fault in the core.
docs/architecture.md says what each state means.
"""

from typing import Literal, NoReturn, TypeVar

S = TypeVar("S", bound=str)


class _Moves(dict[str, S]):
    def __missing__(self, event: str) -> NoReturn:
        raise RuntimeError(f"{event!r} is not among the legal moves {[*self]}")


def _table(**states: dict[str, S]) -> dict[str, dict[str, S]]:
    return {state: _Moves(moves) for state, moves in states.items()}


Stage = Literal["queued", "active", "draining", "hooks_before", "saving", "hooks_after", "done"]
STAGE: dict[str, dict[str, Stage]] = _table(
    queued={"admit": "active", "stop": "draining"},
    active={"stop": "draining"},
    draining={"advance": "hooks_before", "stop": "draining", "close": "done"},
    hooks_before={"advance": "saving", "stop": "draining", "close": "done"},
    saving={"advance": "hooks_after", "stop": "draining", "close": "done"},
    hooks_after={"stop": "draining", "close": "done"},
    done={"close": "done"},
)
"""How far the stretch has come. It goes back to `draining` when an ending overtakes a pause."""
SEALED = frozenset[Stage](("saving", "hooks_after", "done"))
"""The stages in which the record of the stop has been made."""

Phase = Literal["asking", "summarising", "judging", "vetting", "executing"]
TURN: dict[str, dict[str, Phase]] = _table(
    asking={
        "summarise": "summarising",
        "judge": "judging",
        "vet": "vetting",
        "execute": "executing",
    },
    summarising={"judge": "summarising", "judged": "summarising", "ask": "asking"},
    judging={"judged": "asking"},
    vetting={"execute": "executing"},
    executing={"ask": "asking", "vet": "vetting"},
)
"""What the turn under way is doing."""

Custody = Literal["ours", "leaving", "left", "lost"]
CUSTODY: dict[str, dict[str, Custody]] = _table(
    ours={"end": "ours", "leave": "leaving", "lose": "lost"},
    leaving={"end": "ours", "leave": "leaving", "hand_over": "left", "lose": "lost"},
    left={},
    lost={"end": "lost"},
)
"""Whether the run is this host's to end."""

Deadline = Literal["on_time", "overdue", "deferred"]
DEADLINE: dict[str, dict[str, Deadline]] = _table(
    on_time={"hurry": "overdue", "defer": "deferred"},
    overdue={"hurry": "overdue"},
    deferred={"hurry": "overdue", "catch_up": "overdue"},
)
"""Whether time is up, and if so whether the winding down waits for a crowd to pass."""

Checkpoint = Literal["off", "starting", "on", "dropping"]
CHECKPOINT: dict[str, dict[str, Checkpoint]] = _table(
    off={"want": "starting", "find": "dropping", "save": "off"},
    starting={"want": "starting", "find": "on", "save": "on"},
    on={"want": "on", "find": "on", "save": "on", "drop": "dropping"},
    dropping={"want": "on", "find": "dropping", "save": "off"},
)
"""Whether the run's next record is to hold a checkpoint, and whether its last one did."""
WANTED = frozenset[Checkpoint](("starting", "on"))
IN_STORE = frozenset[Checkpoint](("on", "dropping"))

Write = Literal["idle", "writing"]
WRITE: dict[str, dict[str, Write]] = _table(
    idle={"send": "writing", "land": "idle"},
    writing={"send": "writing", "land": "idle"},
)
"""Whether a record is on its way for which actions must wait. One that failed never lands."""
