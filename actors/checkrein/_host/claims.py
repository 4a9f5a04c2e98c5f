"""How the gate serves one claim: check it, win the compare-and-set, and open the next stretch."""

import contextvars
import math
from typing import TYPE_CHECKING, Any

import anyio
from msgspec import Struct
from msgspec.structs import replace

from checkrein._agent import Agent, stand_in
from checkrein._host import entitlement, loading, queueing
from checkrein._kernel.mailbox import Promise
from checkrein._loop import checkpoint, waits
from checkrein._loop import protocol as p
from checkrein._loop.machine import Parts
from checkrein._loop.parts import reading_events
from checkrein._loop.redaction import blank_out
from checkrein._loop.state import State
from checkrein._run.actor import RunActor, new_stretch
from checkrein._run.upward import cancel_for
from checkrein._vocabulary.budget import Budget
from checkrein._vocabulary.errors import NotResumable
from checkrein._vocabulary.halts import Halt
from checkrein._workers.slices import in_slices
from checkrein._workers.waiting import timely
from checkrein.events import Event, RunStarted
from checkrein.stores import CancelRequest, RunRecord, RunStatus, Store, StoredRun, Write

if TYPE_CHECKING:
    from checkrein._host.host import Host

_Opening = p.Resume | p.Cancel | p.Expire | p.Recover


class Wake(Struct, frozen=True):
    """Go on with a paused run if one of its timers is due, and else leave it alone."""


class Claim(Struct, frozen=True):
    """Take a paused or orphaned run from the store. With nothing `wanted`, just recover it."""

    run_id: str
    wanted: p.Resume | p.Cancel | p.Expire | Wake | None
    answer: Promise[RunActor] | None = None
    owner: str | None = None
    deps: object = None
    variables: contextvars.Context | None = None
    for_queue: bool = False
    """Store the answers, and leave the run for any host. The stretch is never opened."""


async def serve(host: "Host", claim: Claim) -> RunActor:
    """The stretch that the claim leads to. A cancel that loses a race tries again."""
    wanted, run_id = claim.wanted, claim.run_id
    while True:
        live = host.supervisor.live(run_id)
        live = live if live is not None and not live.is_parked else None
        if isinstance(wanted, p.Cancel) and live is not None:
            live.cancel(wanted)
            return live
        stored = await timely(host.store.load(run_id))
        if stored is not None and _is_unopened(host, stored):
            stored = replace(stored, orphaned=True)
        if stored is None and live is None:
            raise NotResumable("unknown", f"There is no run {run_id!r}")
        if stored and isinstance(wanted, p.Resume) and stored.record.owner != claim.owner:
            forgot = "an owner; pass the same owner= to resume that was given to start"
            has = forgot if claim.owner is None else "another owner"
            raise NotResumable("wrong_owner", f"Run {run_id} has {has}")
        if stored is None:
            raise _claimed(run_id)
        _require_open(run_id, "ended" if run_id in host.ledger.unstored else stored.record.status)
        if stored.record.status == "paused" and live is not None:  # its pause may yet be overtaken
            await anyio.sleep(0.01)
            continue
        if stored.record.status == "paused" or (stored.orphaned and live is None):
            if run := await _attempt(host, claim, stored):
                return run
        elif isinstance(wanted, p.Cancel):
            agent, _ = await _agent_of(host, stored.record)
            reason = _fit_to_store(wanted.reason, stored.record, agent)
            request = CancelRequest(run_id, wanted.by, reason, wanted.finish)
            if await timely(host.store.request_cancel(request)):
                raise _claimed(run_id)
        if not isinstance(wanted, p.Cancel):
            raise _claimed(run_id)


async def _agent_of(host: "Host", record: RunRecord) -> tuple[Agent[Any] | None, NotResumable]:
    """The run's agent, and what to raise if there is none. A run can be ended without it."""
    why = (
        f"Run {record.run_id} needs the agent {record.agent!r}, which this Runtime was not given. "
        "Pass it as Runtime([agent]) or, if each owner has its own, use Runtime(agent_for=...)"
    )
    try:
        return await host.agents.find(record), NotResumable("incompatible", why)
    except NotResumable as failure:
        return None, failure


async def _halt_on(host: "Host", stored: StoredRun) -> Halt | None:
    """A paused run is left as it is, unless it is to be cancelled. A lost one ends."""
    record = stored.record
    await host.halts.catch_up()
    if record.status == "paused" and not (stored.cancel or record.run_id in host.gate.cancelled):
        host.halts.require_none(record.agent, record.owner)
    return host.halts.stopping(record.agent, record.owner)


async def _attempt(host: "Host", claim: Claim, stored: StoredRun) -> RunActor | None:
    record, wanted = stored.record, claim.wanted
    halt = None if isinstance(wanted, p.Cancel) else await _halt_on(host, stored)
    contents = _read(record)
    try:
        parts = await loading.complete(host.store, stored, contents)
    except ValueError as error:
        raise _unreadable(record.run_id, str(error)) from None
    if parts is None:
        return None
    saved = contents.state
    agent, missing = await _agent_of(host, record)
    state = saved or State(
        record.run_id, record.agent, record.owner, Budget(), "", record.started_at
    )
    waiting = state.ending is not None and state.ending.is_pause
    late = waiting and host.now() >= (state.expires_at or record.expires_at or math.inf)
    due = waits.run_out(state, host.now()) if record.status == "paused" else ()
    if isinstance(wanted, Wake):
        if not due:
            return None
        wanted = None
    opening: _Opening | None
    if isinstance(wanted, p.Cancel):
        opening = (
            wanted if agent else replace(wanted, reason=_fit_to_store(wanted.reason, record, None))
        )
    elif record.run_id in host.gate.cancelled:
        opening = host.gate.cancelled[record.run_id]
    elif stored.cancel is not None:
        opening = p.Cancel(stored.cancel.by, stored.cancel.reason)
    elif halt is not None:
        opening = cancel_for(halt)
    elif late:
        opening = p.Expire()
    elif wanted is None and due:
        entitlement.usable(state, agent or missing)
        opening = p.Resume((), due)
    elif isinstance(wanted, p.Expire) or (wanted is None and not stored.orphaned):
        return None
    elif waiting and wanted is not None:
        await entitlement.check(state, wanted, agent or missing)
        answered = {answer.call_id for answer in wanted.answers}
        unanswered = (timer for timer in due if timer.call_id not in answered)
        opening = replace(wanted, answers=(*wanted.answers, *unanswered))
    else:
        opening = None
        if saved:
            entitlement.check_repeat(state, wanted, agent or missing)
    goes_on = saved is not None and not isinstance(opening, p.Cancel | p.Expire)
    if claim.for_queue and isinstance(opening, p.Resume):
        return await _queue(
            host, stored, state, parts, entitlement.usable(state, agent or missing), opening
        )
    if claim.for_queue and opening is None:
        return None
    if goes_on:
        host.supervisor.check_room()

    run = await _take(host, claim, stored, state, parts, agent, opening, goes_on=goes_on)
    if (
        run is not None
        and isinstance(wanted, p.Resume)
        and isinstance(opening, p.Cancel | p.Expire)
    ):
        await run.wait()
        _require_open(run.id, "expired" if isinstance(opening, p.Expire) else "ended")
    return run


async def _take(
    host: "Host",
    claim: Claim,
    stored: StoredRun,
    state: State,
    parts: Parts,
    agent: Agent[Any] | None,
    opening: _Opening | None,
    *,
    goes_on: bool,
) -> RunActor | None:
    record, store = stored.record, host.store
    token, revision = stored.token, record.revision
    if stored.orphaned:  # so that a run which this host cannot read is left as it was
        await _events_since(store, record.run_id, state)
    if not _is_unopened(host, stored):
        was_unsure = record.run_id in host.gate.unopened
        host.gate.unopened.add(record.run_id)  # a claim that raises may have landed all the same
        if (
            claimed := await timely(store.claim(record.run_id, revision, host.lease.holder))
        ) is None:
            if not was_unsure:
                host.gate.unopened.discard(record.run_id)
            return None
        token, revision = claimed, revision + 1
    if goes_on and record.status == "paused" and not host.supervisor.has_room():
        as_it_was = replace(record, revision=revision + 1)  # the place went during the claim
        await timely(store.write([Write(record.run_id, host.lease.holder, token, as_it_was)]))
        host.gate.unopened.discard(record.run_id)
        host.supervisor.check_room()
        return None
    if stored.orphaned:  # only now is the last holder fenced off, and what it wrote complete
        events = await _events_since(store, record.run_id, state)
        parts.ledger += events
        journal = await timely(store.effects(record.run_id))
        if state.is_blank and events and isinstance(events[0], RunStarted):
            state.budget = events[0].budget
        if isinstance(opening, p.Resume | p.Expire):
            state.trace += events
        else:
            cancel = opening if isinstance(opening, p.Cancel) else None
            opening = p.Recover(events, journal, cancel, queued=not stored.host)
    assert opening is not None
    run = new_stretch(
        host,
        agent or stand_in(record.agent),
        state,
        deps=claim.deps,
        variables=claim.variables or contextvars.Context(),
        stored=replace(stored, record=replace(record, revision=revision), token=token),
        parts=parts,
    )
    host.gate.unopened.discard(run.id)
    host.agents.release(run.id)
    is_asked, is_resumed = isinstance(claim.wanted, p.Resume), isinstance(opening, p.Resume)
    run.open(opening, when_stored=is_asked or is_resumed)
    if is_resumed and not is_asked:  # by a timer, so no caller of `resume` will do it
        host.kernel.spawn(run.let_go)
    if (cancel := host.gate.cancelled.get(run.id)) is not None:
        run.cancel(cancel)
    elif (halt := host.halts.stopping(record.agent, record.owner)) is not None:  # made meanwhile
        run.cancel(cancel_for(halt))
    return run


async def _queue(
    host: "Host",
    stored: StoredRun,
    state: State,
    parts: Parts,
    agent: Agent[Any],
    answers: p.Resume,
) -> RunActor | None:
    """Another host can take the run between the claim and the write. It then pauses as it was."""
    record, store = stored.record, host.store
    if (
        token := await timely(store.claim(record.run_id, record.revision, queueing.NOBODY))
    ) is None:
        return None
    if stored.orphaned:
        events = await _events_since(store, record.run_id, state)
        parts.ledger += events
        state.trace += events
    claimed = replace(stored, record=replace(record, revision=record.revision + 1), token=token)
    run = new_stretch(host, agent, state, None, contextvars.Context(), claimed, parts)
    first = min(stored.events, len(state.trace))
    write = await queueing.write_for(run.machine, answers, token, first)
    (receipt,) = await timely(store.write([write]))
    return run if receipt.accepted else None


def _fit_to_store(reason: str, record: RunRecord, agent: Agent[Any] | None) -> str:
    """Only a run's agent knows what to redact. Without it, nothing is taken on trust (G7)."""
    if agent is not None:
        return blank_out(agent._plan.redactions, reason)
    stored = _read(record)
    if reason and stored.redacts:
        return "[withheld: the run redacts text, and its agent was not at hand]"
    return blank_out((), reason)


def _read(record: RunRecord) -> checkpoint.Contents:
    try:
        return checkpoint.decode(record.data, record.status)
    except ValueError as error:
        raise _unreadable(record.run_id, str(error)) from None


async def _events_since(store: Store, run_id: str, state: State) -> list[Event]:
    lines = await timely(store.events(run_id, len(state.trace)))
    try:
        return await in_slices(reading_events(lines))
    except (ValueError, RecursionError) as error:
        raise _unreadable(run_id, f"an event in its ledger cannot be read: {error}") from None


def _unreadable(run_id: str, why: str) -> NotResumable:
    return NotResumable("incompatible", f"Run {run_id} cannot go on: {why}")


def _is_unopened(host: "Host", stored: StoredRun) -> bool:
    mine = stored.host == host.lease.holder and stored.record.status == "running"
    return mine and stored.record.run_id in host.gate.unopened


def _require_open(run_id: str, status: RunStatus) -> None:
    if status == "expired":
        raise NotResumable(
            "expired", f"The request for approval or input in run {run_id} has expired"
        )
    if status == "ended":
        raise NotResumable("ended", f"Run {run_id} has ended")


def _claimed(run_id: str) -> NotResumable:
    return NotResumable("claimed", f"Run {run_id} was already claimed")
