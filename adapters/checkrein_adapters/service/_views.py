"""A run as clients see it, put together from its record, its outcome and its ledger."""

import re
import time
from collections import OrderedDict
from contextlib import suppress
from typing import Any

import anyio
import msgspec
from msgspec import Struct
from msgspec.structs import asdict, replace

from checkrein import Budget, Effect, Outcome, Runtime, UnknownRun, Usage
from checkrein.events import EffectSettled
from checkrein.stores import RunRecord, RunStatus
from checkrein_adapters._pauses import expiry
from checkrein_adapters.service import _limits, _wire
from checkrein_adapters.service._tally import Tally

_DIGEST = re.compile("[0-9a-f]{32}")


class Opening(Struct, frozen=True):
    """The part of a run's first event that is worth remembering."""

    prompt: str = ""
    budget: Budget | None = None
    requester: str | None = None
    reference: str | None = None
    conversation: str | None = None
    agent_digest: str = ""
    fingerprint: str | None = None
    call: "_Call | None" = None


class _Call(Struct, frozen=True):
    tool: str


class _Notes(Struct):
    tally: Tally
    used_at: float = 0.0
    opening: Opening | None = None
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
            effects = [
                Effect(e.tool, e.status, e.call_id, msgspec.json.decode(e.arguments or "{}"), e.key)
                for e in await self._runtime.store.effects(record.run_id)
            ]
            return _wire.Run(**asdict(row), outcome=None, effects_so_far=effects)
        parts = {name: getattr(found, name) for name in _wire.Outcome.__struct_fields__}
        return _wire.Run(**asdict(row), outcome=_wire.Outcome(**parts), effects_so_far=None)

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
        host, usage, is_stopping = None, outcome.usage if outcome else None, False
        if status == "running":
            host, usage, is_stopping = await self._under_way(record)
        ended = None if outcome is None or status == "paused" else outcome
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
            opening.reference,
            opening.agent_digest or None,
            opening.call.tool if opening.call else None,
            self.known_step(record) if status == "running" else None,
            is_stopping,
            len({e.call_id for e in ended.effects if e.status == "unknown"}) if ended else 0,
            sum(isinstance(event, EffectSettled) for event in ended.trace) if ended else 0,
        )
        return row, outcome

    async def opening(self, record: RunRecord) -> Opening:
        notes = self._notes_on(record)
        if notes.opening is None:
            for line in await self._runtime.store.events(record.run_id, 0, 1):
                with suppress(msgspec.DecodeError):
                    whole = _up_to_date(record, msgspec.json.decode(line, type=Opening))
                    notes.opening = replace(whole, prompt=whole.prompt[: _limits.ROW_PROMPT_CHARS])
        return notes.opening or Opening()

    async def tally(self, record: RunRecord) -> Tally | None:
        """As far as the ledger goes now, or `None` if that cannot be read."""
        tally = self._notes_on(record).tally
        try:
            tally.add(first := tally.events, await self._runtime.store.events(record.run_id, first))
        except msgspec.DecodeError:
            return None
        return tally

    def known_step(self, record: RunRecord) -> _wire.Step:
        """As of the last `tally`."""
        notes = self._notes.get((record.run_id, record.started_at))
        return (notes.tally if notes else Tally(record.started_at)).step

    def forget(self, unused_for: float = 0) -> None:
        """Notes hold prompts, and any process may erase a run. Nobody can ask for it after that."""
        latest = anyio.current_time() - unused_for
        while self._notes and next(iter(self._notes.values())).used_at <= latest:
            self._notes.popitem(last=False)

    async def keep_forgetting(self) -> None:
        while True:
            await anyio.sleep(_limits.REMEMBERED_SECONDS / 2)
            self.forget(unused_for=_limits.REMEMBERED_SECONDS / 2)

    async def _under_way(self, record: RunRecord) -> tuple[_wire.Host, Usage | None, bool]:
        """Who hosts a running run, what it has used, and whether it was asked to stop."""
        tally = await self.tally(record)
        is_stopping = tally is not None and tally.is_stopping
        if (live := self._runtime.live(record.run_id)) is not None:
            return "this", live.usage, is_stopping
        host: _wire.Host = "other"
        if (stored := await self._runtime.store.load(record.run_id)) is not None:
            is_stopping |= stored.cancel is not None
            if stored.orphaned:
                host = "lost" if stored.host else "queued"
        if tally is None:
            return host, None, is_stopping
        usage = tally.usage
        if host == "other" and (usage.turns or usage.tool_calls):
            usage = replace(usage, seconds=usage.seconds + max(0.0, time.time() - tally.at))
        return host, usage, is_stopping

    def _notes_on(self, record: RunRecord) -> _Notes:
        key = record.run_id, record.started_at  # an id can be used again once its run is pruned
        notes = self._notes[key] = self._notes.get(key) or _Notes(Tally(record.started_at))
        self._notes.move_to_end(key)
        notes.used_at = anyio.current_time()
        if len(self._notes) > _limits.REMEMBERED_RUNS:
            self._notes.popitem(last=False)
        return notes


def _up_to_date(record: RunRecord, opening: Opening) -> Opening:
    """The service of 0.1 kept a request's fingerprint as the `reference`, and took none itself."""
    is_old = not opening.agent_digest and opening.requester is not None
    if is_old and _DIGEST.fullmatch(record.run_id) and _DIGEST.fullmatch(opening.reference or ""):
        return replace(opening, reference=None, fingerprint=opening.reference)
    return opening


def _expiry(record: RunRecord, outcome: Outcome[Any] | None) -> float | None:
    return record.expires_at if outcome is None else expiry(record, outcome)


def _status(record: RunRecord, outcome: Outcome[Any] | None) -> RunStatus:
    if outcome is None:
        return "running"
    if outcome.reason.is_pause:
        return "paused"
    return "expired" if record.status == "expired" else "ended"
