"""Telling a run that another host holds.

A message is addressed to one stretch, by its fencing token, so no later holder delivers it again.
"""

import os
from contextlib import suppress
from typing import TYPE_CHECKING

import anyio

from checkrein._agent import Agent
from checkrein._host.supervisor import Supervisor
from checkrein._loop import checkpoint
from checkrein._loop.redaction import blanking_out
from checkrein._vocabulary import limits
from checkrein._vocabulary.errors import NotResumable, NotRunning, Overloaded, UnknownRun
from checkrein._workers.slices import in_slices
from checkrein._workers.waiting import timely
from checkrein.stores import RunRecord, Store, StoreError, TellRequest

if TYPE_CHECKING:
    from checkrein._host.host import Host

_HEARD, _STOPPED, _FULL, _WITHDRAWN = "heard", "stopped", "full", "withdrawn"


async def tell(host: "Host", run_id: str, text: str) -> None:
    """Returns once the run has the message. Only a `StoreError` leaves that in doubt."""
    store, key = host.store, os.urandom(16).hex()
    while True:
        if (stored := await timely(store.load(run_id))) is None:
            raise UnknownRun(f"There is no run {run_id!r}")
        record = stored.record
        if record.status != "running" or run_id in host.ledger.unstored:
            what = "paused" if record.status == "paused" else "ended"
            raise NotRunning(f"Run {run_id} has {what}, so it cannot be told anything")
        if stored.orphaned or not host.is_shared:
            raise NotRunning(f"Run {run_id} has no host just now, so it cannot be told anything")
        agent = None
        with suppress(NotResumable):
            agent = await host.agents.find(record)
        safe = await _redacted(text, record, agent)
        if await timely(store.request_tell(TellRequest(key, run_id, stored.token, safe))):
            break
    answer = await _answer(store, key)
    if answer == _STOPPED:
        raise NotRunning(f"Run {run_id} stopped before it heard the message")
    if answer == _FULL:
        raise Overloaded(f"Run {run_id} has {limits.UNREAD_TELLS} unread messages already")
    if answer != _HEARD:
        raise StoreError(
            f"The host of run {run_id} did not answer within {limits.CLOSING_SECONDS:g} seconds, "
            "so it is unknown whether the run has the message"
        )


async def _redacted(text: str, record: RunRecord, agent: Agent | None) -> str:
    """Only a run's agent knows what to redact. Without it, nothing is taken on trust (G7)."""
    redactions = agent._plan.redactions if agent else ()
    if not redactions and _redacts(record):
        raise NotRunning(
            f"Run {record.run_id} is not running here, and it redacts text: to be told anything, "
            f"it needs a runtime that has the agent {record.agent!r} and its patterns"
        )
    return await in_slices(blanking_out(redactions, text))


def _redacts(record: RunRecord) -> bool:
    try:
        stored = checkpoint.decode(record.data)
    except ValueError:
        return True
    return stored.redacts


async def _answer(store: Store, key: str) -> str | None:
    with anyio.move_on_after(limits.CLOSING_SECONDS), store.news(key) as wait:
        while (answer := await store.answer_tell(key)) is None:
            await wait()
        return answer
    with suppress(StoreError):
        return await timely(store.answer_tell(key, _WITHDRAWN), 1)
    return None


class Inbox:
    """The holder's side. It keeps each answer until the store has it, and so delivers once."""

    def __init__(self, supervisor: Supervisor, store: Store, host: str) -> None:
        self._supervisor, self._store, self._host = supervisor, store, host
        self._answers: dict[str, str] = {}

    async def empty(self) -> None:
        known = self._answers
        waiting = await timely(self._store.tells(self._host))
        self._answers = {r.key: known.get(r.key) or self._deliver(r) for r in waiting}
        if waiting:
            async with anyio.create_task_group() as group:
                for key in self._answers:
                    group.start_soon(self._send, key)

    async def _send(self, key: str) -> None:
        with suppress(StoreError):  # the message is still waiting next time
            await timely(self._store.answer_tell(key, self._answers[key]))

    def _deliver(self, request: TellRequest) -> str:
        run = self._supervisor.live(request.run_id)
        if run is None or run.cursor.token != request.token:
            return _STOPPED
        try:
            run.tell(request.text)
        except NotRunning:
            return _STOPPED
        except Overloaded:
            return _FULL
        return _HEARD
