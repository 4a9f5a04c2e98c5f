"""A run as clients see it, put together from its record, its outcome and its ledger."""

import time
from collections import OrderedDict
from contextlib import suppress
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import asdict, replace

from checkrein import Budget, Outcome, Runtime, StopReason, UnknownRun, Usage
from checkrein.stores import RunRecord, RunStatus
from checkrein_adapters.service import _limits, _wire


class Opening(Struct, frozen=True):
    """The part of a run's first event that is worth remembering."""

    prompt: str = ""
    budget: Budget | None = None
    requester: str | None = None
    reference: str | None = None


class _Line(Struct):
    """The part of any event that bears on usage."""

    type: str
    at: float
    attempt: int = 1
    tokens: int = 0
    cost: float = 0.0
    estimated: bool = False
    usage: Usage | None = None
    event: "_Line | None" = None


class _Tally(Struct, frozen=True):
    """Usage by the first `events` events. `usage.seconds` is that at the time `since`."""

    events: int = 0
    usage: Usage = Usage()
    since: float = 0.0

    def plus(self, line: _Line) -> "_Tally":
        inner, usage = line, self.usage
        while inner.event is not None:
            inner = inner.event
        first = inner.attempt == 1
        usage = line.usage or Usage(
            usage.turns + (first and inner.type == "model_called"),
            usage.tool_calls + (first and inner.type == "tool_started"),
            usage.tokens + inner.tokens,
            usage.cost + inner.cost,
            usage.seconds,
            usage.estimated or inner.estimated,
        )
        begins = line.type in ("run_started", "approval_decided")
        return _Tally(self.events + 1, usage, line.at if begins else self.since)


class _Notes(Struct):
    opening: Opening | None = None
    tally: _Tally = _Tally()
    stopped: tuple[int, _wire.RunRow] | None = None
    """The row for one revision of the record."""


class Views:
    """Remembers what cannot change, so that a list that is asked for again costs one query."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        # One that is never opened knows only the store, so every replica gives the same answer.
        self._stored_outcome = Runtime(store=runtime.store).outcome
        self._notes: OrderedDict[tuple[str, float], _Notes] = OrderedDict()

    async def row(self, record: RunRecord) -> _wire.RunRow:
        notes = self._notes_on(record)
        if notes.stopped is not None and notes.stopped[0] == record.revision:
            return notes.stopped[1]
        row, outcome = await self.read(record)
        if outcome is not None and outcome.reason == record.reason:
            notes.stopped = record.revision, row
        return row

    async def whole(self, record: RunRecord) -> _wire.Run:
        row, found = await self.read(record)
        if found is None:
            return _wire.Run(**asdict(row), outcome=None)
        parts = {name: getattr(found, name) for name in _wire.Outcome.__struct_fields__}
        return _wire.Run(**asdict(row), outcome=_wire.Outcome(**parts))

    async def read(self, record: RunRecord) -> tuple[_wire.RunRow, Outcome[Any] | None]:
        """The outcome may be newer than the record, and then the row follows the outcome."""
        status, outcome = record.status, None
        if status != "running":
            with suppress(UnknownRun, ValueError):  # pruned, or in another release's format
                outcome = await self._stored_outcome(record.run_id)
                status = _status(record, outcome)
        opening = await self.opening(record)
        live = self._runtime.live(record.run_id) if status == "running" else None
        usage = live.usage if live else outcome.usage if outcome else None
        if status == "running" and live is None:
            usage = await self._usage_elsewhere(record)
        row = _wire.RunRow(
            record.run_id,
            record.agent,
            record.owner,
            opening.requester,
            status,
            outcome.reason if outcome else None,
            outcome.limit if outcome else None,
            record.started_at,
            record.updated_at,
            record.expires_at if status == "paused" else None,
            opening.prompt,
            opening.budget,
            usage,
            live is not None,
        )
        return row, outcome

    async def opening(self, record: RunRecord) -> Opening:
        notes = self._notes_on(record)
        if notes.opening is None:
            for line in await self._runtime.store.events(record.run_id, 0, 1):
                with suppress(msgspec.DecodeError):
                    whole = msgspec.json.decode(line, type=Opening)
                    notes.opening = replace(whole, prompt=whole.prompt[: _limits.ROW_PROMPT_CHARS])
        return notes.opening or Opening()

    async def _usage_elsewhere(self, record: RunRecord) -> Usage | None:
        notes = self._notes_on(record)
        tally = notes.tally
        try:
            for line in await self._runtime.store.events(record.run_id, tally.events):
                tally = tally.plus(msgspec.json.decode(line, type=_Line))
        except msgspec.DecodeError:
            return None
        notes.tally = tally
        running = max(0.0, time.time() - (tally.since or record.started_at))
        return replace(tally.usage, seconds=tally.usage.seconds + running)

    def _notes_on(self, record: RunRecord) -> _Notes:
        key = record.run_id, record.started_at  # an id can be used again once its run is pruned
        notes = self._notes.setdefault(key, _Notes())
        self._notes.move_to_end(key)
        if len(self._notes) > _limits.REMEMBERED_RUNS:
            self._notes.popitem(last=False)
        return notes


def _status(record: RunRecord, outcome: Outcome[Any] | None) -> RunStatus:
    if outcome is None:
        return "running"
    if outcome.reason is StopReason.AWAITING_APPROVAL:
        return "paused"
    return "expired" if record.status == "expired" else "ended"
