"""Keeping the store ahead of the world: no action starts before the record that covers it.

A durable run is checkpointed before each action. Any other has a checkpoint from a resume up to
its next model call, so that a crash neither loses an approval nor uses it twice. That checkpoint
is dropped before the run acts again, since going back to it would undo spending.
"""

from collections.abc import Sequence

from msgspec.structs import replace

from checkrein._loop import checkpoint
from checkrein._loop.protocol import Save, StoreJob
from checkrein._loop.state import Machine
from checkrein.stores import EffectRecord, RunRecord


def progress(m: Machine) -> None:
    """Save, if a held job or a change needs it and no other write could overtake."""
    if m.unsaved or m.detached or is_writing(m):
        return
    m.changed, m.saving = False, True
    m.has_checkpoint, m.covered = m.checkpointing, len(m.held_jobs)
    m.send(Save(m.job_id(), running_record(m)))
    if not m.rules.durable and not m.state.batch:
        m.checkpointing = False


def saved(m: Machine) -> None:
    m.saving = False
    release(m, m.covered if m.checkpointing or m.has_checkpoint else None)


def release(m: Machine, count: int | None = None) -> None:
    """Send held jobs on. When the run stops, all go, for their workers to refuse and report."""
    m.commands += m.held_jobs[:count]
    m.held_jobs = () if count is None else m.held_jobs[count:]


def running_record(m: Machine) -> RunRecord:
    state = m.state
    m.revision += 1
    if not m.checkpointing:
        data = checkpoint.encode_stub(state)
    else:
        data = checkpoint.encode_state(replace(state, ending=None) if m.leaving else state)
    return RunRecord(
        state.run_id,
        m.revision,
        "running",
        state.agent,
        state.owner,
        state.started_at,
        m.now,
        data=data,
    )


def stopped_record(m: Machine, *, paused: bool) -> RunRecord:
    state = m.state
    assert state.ending is not None
    m.revision += 1
    if paused:
        m.expires_at = m.expires_at or m.now + m.patience
        data = checkpoint.encode_state(state)
    else:
        data = checkpoint.encode_outcome(checkpoint.outcome_of(state, persisted=True, short=True))
    return RunRecord(
        state.run_id,
        m.revision,
        "paused" if paused else "expired" if m.expired else "ended",
        state.agent,
        state.owner,
        state.started_at,
        m.now,
        str(state.ending.reason),
        m.expires_at if paused else None,
        data,
    )


def frees_a_key(m: Machine, results: Sequence[EffectRecord]) -> bool:
    """Such a write needs a record, whose revision keeps a late copy from marking the next try."""
    may_go_on = m.recorded and m.state.ending is None
    return may_go_on and any(result.status == "failed" for result in results)


def is_writing(m: Machine) -> bool:
    return any(isinstance(job, StoreJob) and job not in m.held_jobs for job in m.jobs.values())
