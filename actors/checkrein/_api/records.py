"""Reading and amending what the store holds about a stopped run."""

from typing import Any

import msgspec
from msgspec.structs import replace

from checkrein._host import loading
from checkrein._loop import arguments, checkpoint
from checkrein._outcome import EffectStatus, Outcome, UnsettledEffect
from checkrein._tools.output import OutputType
from checkrein._vocabulary.errors import UnknownRun
from checkrein._workers.waiting import timely
from checkrein.events import EffectSettled
from checkrein.stores import EffectRecord, Store, StoredRun, Write


async def outcome(
    store: Store, stored: StoredRun, last_events: int | None = None
) -> Outcome[Any] | None:
    while (record := stored.record).status != "running":
        try:
            contents = checkpoint.decode(record.data, record.status)
            if contents.state is None:
                found = contents.outcome
                return found and replace(found, agent=found.agent or record.agent)
            if last_events is not None and await loading.skim(store, record, contents, last_events):
                return checkpoint.outcome_of(contents.state, persisted=True)
            if await loading.complete(store, stored, contents):
                return checkpoint.outcome_of(contents.state, persisted=True)
        except ValueError as error:
            raise ValueError(f"Run {record.run_id} cannot be read: {error}") from None
        if (later := await timely(store.load(record.run_id))) is None:
            raise UnknownRun(f"There is no run {record.run_id!r}")
        stored = later
    return None


def typed(outcome: Outcome[Any], kind: type[Any]) -> Outcome[Any]:
    """With its answer, which is stored as plain JSON values, decoded as the run decoded it."""
    if outcome.output is None:
        return outcome
    output = OutputType(kind)
    try:
        return replace(outcome, output=output.decode(msgspec.json.encode(outcome.output).decode()))
    except ValueError as error:
        raise ValueError(f"The answer of run {outcome.run_id} is no {kind!r}: {error}") from None


async def unsettled(
    store: Store, agent: str | None, owner: str | None, limit: int, last: UnsettledEffect | None
) -> list[UnsettledEffect]:
    before = None if last is None else (last.started_at, last.run_id, last.call_id)
    return [
        UnsettledEffect(
            run.run_id,
            entry.call_id,
            entry.tool,
            arguments.parse(entry.arguments),
            run.agent,
            run.owner,
            run.started_at,
        )
        for run, entry in await store.unsettled(
            agent=agent, owner=owner, before=before, limit=limit
        )
    ]


async def settle(
    store: Store, run_id: str, call_id: str, applied: bool, by: str, now: float
) -> Outcome[Any]:
    """One write changes the record, the ledger and the journal, so of two people one prevails."""
    status: EffectStatus = "applied" if applied else "failed"
    result = "A person confirmed that it was applied." if applied else ""
    while True:
        if (stored := await store.load(run_id)) is None:
            raise UnknownRun(f"There is no run {run_id!r}")
        record = stored.record
        if not record.is_over or (before := await outcome(store, stored)) is None:
            raise ValueError(f"Run {run_id} has not ended")
        found = [e for e in before.effects if e.call_id == call_id and e.status == "unknown"]
        if not found:
            raise ValueError(f"Run {run_id} has no unknown effect with the call id {call_id!r}")
        event = EffectSettled(now, call_id, found[0].tool, applied, by)
        effects = [replace(e, status=status) if e in found else e for e in before.effects]
        after = replace(before, effects=effects, trace=[*before.trace, event])
        data = checkpoint.encode_outcome(after)
        write = Write(
            run_id,
            stored.host,
            stored.token,
            replace(record, revision=record.revision + 1, updated_at=now, data=data),
            stored.events,
            [msgspec.json.encode(event)],
            results=[
                EffectRecord(e.key, run_id, call_id, e.tool, "", status, result) for e in found
            ],
        )
        if (await store.write([write]))[0].accepted:
            return after
