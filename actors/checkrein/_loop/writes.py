"""The one owner of a run's writes: what is stored, and what must be stored before what.

1. No action starts before the record that covers it. A durable run is checkpointed before each
   action. Any other has a checkpoint from a resume up to its next model call, so that a crash
   neither loses an approval nor uses it twice. That checkpoint is dropped before the run acts
   again, since going back to it would undo spending.
2. An effect starts only after its intent.
3. An effect's result goes out before the next checkpoint, or in one write with it.
4. Writes go one at a time, so that they land in order. Only an intent and the stop do not wait.
5. Each write takes along the events that the ledger lacks; see _run/cursor.py.
6. Each record takes along the parts that may not have landed; see parts.py.
7. A run takes its conversation with its first record, and adds to it with its last.
"""

from collections.abc import Sequence

from msgspec.structs import replace

from checkrein import events
from checkrein._loop import checkpoint, conversations, parts, waits
from checkrein._loop import protocol as p
from checkrein._loop.machine import Machine
from checkrein._loop.moves import CHECKPOINT, IN_STORE, SEALED, WANTED, WRITE
from checkrein._loop.state import State, snapshot
from checkrein._vocabulary.reasons import StopReason
from checkrein.stores import EffectRecord, RunRecord, RunStatus

_Entry = tuple[RunRecord, p.Beside | None]
_NO_RECORD = None, None

# --- What the rest of the core asks for ---


def begin(m: Machine, *, checkpointed: bool) -> None:
    """The store must hear of this stretch before it acts."""
    m.writes.changed = True
    if checkpointed:
        _move(m, "want")


def is_checkpointed(m: Machine) -> bool:
    return m.writes.checkpoint in WANTED


def is_trace_closed(m: Machine) -> bool:
    """Then only the ending may store its last event, or a recovery would add a second (G1)."""
    last = m.state.trace[-1] if m.state.trace else None
    return type(last) is events.RunStopped and not last.reason.is_pause


def note_change(m: Machine) -> None:
    """Something has happened that a checkpoint should know of soon."""
    if m.writes.checkpoint in WANTED:
        m.writes.changed = True


def dispatch(m: Machine, action: p.Job) -> None:
    """Send an action, once the store covers it."""
    m.jobs[action.id], w = action, m.writes
    if m.store_is_shared and (w.checkpoint != "off" or w.write == "writing" or w.changed):
        w.awaiting_save += (action,)
    else:
        m.commands.append(action)


def intend(m: Machine, intent: EffectRecord) -> None:
    first, beside = _NO_RECORD if m.writes.revision else _running_record(m)
    dispatch(m, p.Intend(m.job_id(), first, intent, (), beside))


def journal(m: Machine, result: EffectRecord) -> None:
    m.writes.results += (result,)


def relay(m: Machine, wanted: p.ChildWrite) -> None:
    m.writes.relayed += (wanted,)


def stopping(m: Machine) -> None:
    """If there is more to do before the ending is saved, a crash must not revive the run."""
    w, has_hooks = m.writes, "before_state_change" in m.plan.hooks
    if has_hooks and m.store_is_shared and m.stage in SEALED:
        _move(m, "find")  # the pause that this overtakes may be in the store
    if w.awaiting_save:
        release(m)
    w.changed = w.checkpoint in IN_STORE and (bool(m.jobs) or has_hooks)
    if w.changed:
        _move(m, "want")


def release(m: Machine, count: int | None = None) -> None:
    """Send waiting actions on. When the run stops, all go, for their workers to refuse."""
    w = m.writes
    m.commands += w.awaiting_save[:count]
    w.awaiting_save = () if count is None else w.awaiting_save[count:]


def lose(m: Machine) -> None:
    m.writes.last_event = 0


def hand_over(m: Machine) -> None:
    """Save the run as if it had not stopped, for another host to go on with."""
    m.writes.last_event = len(m.state.trace)
    _save(m, *_running_record(m))


def end_pause(m: Machine) -> None:
    """Until then, a run that pauses again keeps its time of expiry."""
    m.writes.expires_at = m.state.expires_at = None


def save_stop(m: Machine, *, paused: bool) -> bool:
    """Says whether the run must wait for the write."""
    record, beside = _stopped_record(m, paused=paused)
    if must_wait := m.store_is_shared or m.root is not None or paused:
        _save(m, record, beside)
    else:
        m.commands.append(p.Keep(record, beside))
    return must_wait


def save_fault(m: Machine) -> None:
    m.commands.append(p.Keep(*_stopped_record(m, paused=False)))


# --- What `step` calls, to send what is ready ---


def send_results(m: Machine) -> None:
    w = m.writes
    if not any(isinstance(job, p.Record | p.Save | p.WriteFor) for job in m.jobs.values()):
        needs_record = is_checkpointed(m) or _frees_a_key(m, w.results)
        record, beside = _running_record(m) if needs_record and not m.is_detached else _NO_RECORD
        m.send(p.Record(m.job_id(), record, None, w.results, beside))
        w.changed, w.results = False, ()


def send_relayed(m: Machine) -> None:
    """A sub-agent's write goes out as its parent's, with its checkpoint inside the parent's."""
    if _is_busy(m):
        return
    w, record, beside = m.writes, None, None
    wanted, w.relayed = w.relayed[0], w.relayed[1:]
    if isinstance(job := m.jobs.get(wanted.job), p.Delegate) and not m.is_detached:
        if wanted.checkpoint is not None and (child := m.call(job.call_id).child):
            child.checkpoint, child.journal = wanted.checkpoint, []
            child.decisions = child.answers = ()
        is_first = wanted.intent is not None and not w.revision
        if is_checkpointed(m) or is_first or _frees_a_key(m, wanted.results):
            record, beside = _running_record(m)
    what = wanted.intent, wanted.results, beside, wanted.sub_agents
    m.send(p.WriteFor(m.job_id(), record, *what, answer=wanted.answer))


def send_record(m: Machine) -> None:
    w = m.writes
    if w.results or m.is_detached or _is_busy(m):
        return
    w.changed, w.write, w.covered = False, WRITE[w.write]["send"], len(w.awaiting_save)
    _move(m, "save")
    _save(m, *_running_record(m))
    if w.checkpoint == "on" and not m.plan.durable and not m.state.batch:
        _move(m, "drop")


def landed(m: Machine) -> None:
    """A running record is in the store."""
    w = m.writes
    w.write = WRITE[w.write]["land"]
    release(m, None if w.checkpoint == "off" else w.covered)


def confirm(m: Machine, record: RunRecord) -> None:
    """The store has accepted a record of any kind."""
    if m.writes.parts is not None and record.revision == m.writes.revision:
        m.writes.parts.unsent = {}


def _save(m: Machine, record: RunRecord, beside: p.Beside | None) -> None:
    m.send(p.Save(m.job_id(), record, None, (), beside))


def _move(m: Machine, event: str) -> None:
    m.writes.checkpoint = CHECKPOINT[m.writes.checkpoint][event]


def _is_busy(m: Machine) -> bool:
    waiting = m.writes.awaiting_save
    return any(isinstance(job, p.StoreJob) and job not in waiting for job in m.jobs.values())


def _frees_a_key(m: Machine, results: Sequence[EffectRecord]) -> bool:
    """Such a write needs a record, whose revision keeps a late copy from marking the next try."""
    may_go_on = m.store_is_shared and m.state.ending is None
    return may_go_on and any(result.status == "failed" for result in results)


def _running_record(m: Machine) -> _Entry:
    state = m.state
    if not is_checkpointed(m):
        return _record(m, "running", checkpoint.encode_stub(state)), _without_parts(m)
    state = replace(state, ending=None) if m.is_leaving else state
    if is_trace_closed(m):
        state = replace(state, trace=state.trace[:-1])
    data, beside = _checkpoint(m, state)
    return _record(m, "running", data), beside


def _checkpoint(m: Machine, state: State) -> tuple[bytes, p.Beside | None]:
    if m.root is not None:
        return b"", p.Beside(state=snapshot(state))
    if (kept := m.writes.parts) is None or not kept.is_wanted:
        return checkpoint.encode_state(state), _without_parts(m)
    return parts.split(kept, state), p.Beside(kept.unsent.copy(), len(state.trace))


def _without_parts(m: Machine) -> p.Beside | None:
    if (kept := m.writes.parts) is None:
        return None
    parts.clear(kept)
    return p.Beside(kept.unsent.copy()) if kept.unsent else None


def _stopped_record(m: Machine, *, paused: bool) -> _Entry:
    state = m.state
    assert state.ending is not None
    reason = str(state.ending.reason)
    if paused:
        until = _time_pause(m)
        data, beside = _checkpoint(m, state)
        return _record(m, "paused", data, reason, until), beside
    data = checkpoint.encode_outcome(checkpoint.outcome_of(state, persisted=True, short=True))
    conversation = m.writes.parts.conversation if m.writes.parts else None
    beside = p.Beside(conversations.closing(m, conversation)) if conversation else None
    return _record(m, "expired" if m.expired else "ended", data, reason), beside


def _time_pause(m: Machine) -> float:
    """Set when the pause expires. Returns when it is next to be looked at: then, or at a timer."""
    state, w, timers = m.state, m.writes, waits.timers(m.state)
    w.expires_at = state.expires_at or w.expires_at or m.now + m.patience
    if timers and waits.pause_for(state).reason is StopReason.AWAITING_INPUT:
        # No approval is left to go stale, so the pause can outlast its timers.
        w.expires_at = max(w.expires_at, max(timers) + m.patience)
    state.expires_at = w.expires_at if timers else None
    return min([w.expires_at, *timers])


def _record(
    m: Machine,
    status: RunStatus,
    data: bytes,
    reason: str | None = None,
    until: float | None = None,
) -> RunRecord:
    state, w = m.state, m.writes
    w.revision += 1
    origin = state.agent, state.owner, state.started_at
    return RunRecord(state.run_id, w.revision, status, *origin, m.now, reason, until, data)
