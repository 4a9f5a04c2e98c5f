"""A run as clients see it, put together from its record, its outcome and its ledger."""

import time
from collections import OrderedDict
from contextlib import suppress
from typing import Any

import anyio
import msgspec
from msgspec import Struct
from msgspec.structs import asdict, replace

from checkrein import Budget, Outcome, Runtime, UnknownRun, Usage
from checkrein.stores import RunRecord, RunStatus
from checkrein_adapters._pauses import expiry
from checkrein_adapters.service import _limits, _wire

_AFTER_A_GAP = "approval_decided", "input_received", "run_recovered"


class Opening(Struct, frozen=True):
    """The part of a run's first event that is worth remembering."""

    prompt: str = ""
    budget: Budget | None = None
    requester: str | None = None
    reference: str | None = None
    conversation: str | None = None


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
    """Usage by the first `events` events, of which the last came at the time `at`."""

    events: int = 0
    usage: Usage = Usage()
    at: float = 0.0

    def plus(self, line: _Line) -> "_Tally":
        inner, usage = line, self.usage
        while inner.event is not None:
            inner = inner.event
        first = inner.attempt == 1
        was_idle = not usage.turns or line.type in _AFTER_A_GAP
        usage = line.usage or Usage(
            usage.turns + (first and inner.type == "model_called"),
            usage.tool_calls + (first and inner.type == "tool_started"),
            usage.tokens + inner.tokens,
            usage.cost + inner.cost,
            usage.seconds + (0 if was_idle else max(0.0, line.at - self.at)),
            usage.estimated or inner.estimated,
        )
        return _Tally(self.events + 1, usage, line.at)


class _Notes(Struct):
    used_at: float = 0.0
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
        row, outcome = await self.read(record, last_events=0)
        if outcome is not None and outcome.reason == record.reason:
            notes.stopped = record.revision, row
        return row

    async def whole(self, record: RunRecord) -> _wire.Run:
        row, found = await self.read(record, last_events=None)
        if found is None:
            return _wire.Run(**asdict(row), outcome=None)
        parts = {name: getattr(found, name) for name in _wire.Outcome.__struct_fields__}
        return _wire.Run(**asdict(row), outcome=_wire.Outcome(**parts))

    async def read(
        self, record: RunRecord, last_events: int | None
    ) -> tuple[_wire.RunRow, Outcome[Any] | None]:
        """The outcome may be newer than the record, and then the row follows the outcome."""
        status, outcome = record.status, None
        if status != "running":
            with suppress(UnknownRun, ValueError):  # pruned, or in another release's format
                outcome = await self._stored_outcome(record.run_id, last_events=last_events)
                status = _status(record, outcome)
        opening = await self.opening(record)
        host, usage = None, outcome.usage if outcome else None
        if status == "running":
            host, usage = await self._under_way(record)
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
            _expiry(record, outcome) if status == "paused" else None,
            opening.prompt,
            opening.budget,
            usage,
            host,
            opening.conversation,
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

    def forget(self, unused_for: float = 0) -> None:
        """Notes hold prompts, and any process may erase a run. Nobody can ask for it after that."""
        latest = anyio.current_time() - unused_for
        while self._notes and next(iter(self._notes.values())).used_at <= latest:
            self._notes.popitem(last=False)

    async def keep_forgetting(self) -> None:
        while True:
            await anyio.sleep(_limits.REMEMBERED_SECONDS / 2)
            self.forget(unused_for=_limits.REMEMBERED_SECONDS / 2)

    async def _under_way(self, record: RunRecord) -> tuple[_wire.Host, Usage | None]:
        """Who hosts a running run, and what it has used."""
        if (live := self._runtime.live(record.run_id)) is not None:
            return "this", live.usage
        store, notes = self._runtime.store, self._notes_on(record)
        stored, tally = await store.load(record.run_id), notes.tally
        host: _wire.Host = "other"
        if stored is not None and stored.orphaned:
            host = "lost" if stored.host else "queued"
        if stored is not None and stored.events > tally.events:
            try:
                for line in await store.events(record.run_id, tally.events):
                    tally = tally.plus(msgspec.json.decode(line, type=_Line))
            except msgspec.DecodeError:
                return host, None
            notes.tally = tally
        since = max(0.0, time.time() - tally.at) if host == "other" and tally.usage.turns else 0
        return host, replace(tally.usage, seconds=tally.usage.seconds + since)

    def _notes_on(self, record: RunRecord) -> _Notes:
        key = record.run_id, record.started_at  # an id can be used again once its run is pruned
        notes = self._notes.setdefault(key, _Notes())
        self._notes.move_to_end(key)
        notes.used_at = anyio.current_time()
        if len(self._notes) > _limits.REMEMBERED_RUNS:
            self._notes.popitem(last=False)
        return notes


def _expiry(record: RunRecord, outcome: Outcome[Any] | None) -> float | None:
    return record.expires_at if outcome is None else expiry(record, outcome)


def _status(record: RunRecord, outcome: Outcome[Any] | None) -> RunStatus:
    if outcome is None:
        return "running"
    if outcome.reason.is_pause:
        return "paused"
    return "expired" if record.status == "expired" else "ended"
