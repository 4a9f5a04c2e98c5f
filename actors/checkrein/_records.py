"""Reading and amending what the store holds about a stopped run."""

from msgspec.structs import replace

from checkrein._loop import checkpoint
from checkrein._vocabulary.errors import UnknownRun
from checkrein._vocabulary.outcome import EffectStatus, Outcome
from checkrein.events import EffectSettled
from checkrein.stores import EffectRecord, RunRecord, Store


def outcome(record: RunRecord) -> Outcome | None:
    if record.status == "claimed":
        return None
    try:
        stored = checkpoint.decode(record.data)
    except ValueError as error:
        raise ValueError(f"Run {record.run_id} cannot be read: {error}") from None
    return checkpoint.outcome_of(stored.state, persisted=True) if stored.state else stored.outcome


async def settle(
    store: Store, run_id: str, call_id: str, applied: bool, by: str, now: float
) -> Outcome:
    """The run's record goes first: of two people who disagree, only one reaches the journal."""
    status: EffectStatus = "applied" if applied else "failed"
    while True:
        if (record := await store.load(run_id)) is None:
            raise UnknownRun(f"There is no ended run {run_id!r}")
        if record.status not in ("ended", "expired") or (before := outcome(record)) is None:
            raise ValueError(f"Run {run_id} has not ended")
        found = [e for e in before.effects if e.call_id == call_id and e.status == "unknown"]
        if not found:
            raise ValueError(f"Run {run_id} has no unknown effect with the call id {call_id!r}")
        after = replace(
            before,
            effects=[replace(e, status=status) if e in found else e for e in before.effects],
            trace=[*before.trace, EffectSettled(now, call_id, found[0].tool, applied, by)],
        )
        data = checkpoint.encode_outcome(after)
        if await store.save(replace(record, revision=record.revision + 1, data=data)):
            break
    for effect in found:
        result = "A person confirmed that it was applied." if applied else ""
        await store.finish_effect(
            EffectRecord(effect.key, run_id, call_id, effect.tool, status, result)
        )
    return after
