"""What a caller asks a new run to be, checked and made into its first state and message."""

import contextvars
import os
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, TypedDict

from checkrein._agent import Agent, require_id, require_type
from checkrein._api.handle import require_prompt
from checkrein._host import queueing
from checkrein._host.forsaken import CALLER_LEFT
from checkrein._host.host import Host
from checkrein._loop import transcript
from checkrein._loop.machine import Conversation, Parts, Writes, new_machine
from checkrein._loop.protocol import Start
from checkrein._loop.state import State
from checkrein._run.actor import RunActor, new_stretch
from checkrein._vocabulary.budget import Budget
from checkrein._vocabulary.conversation import (
    Document,
    Image,
    Message,
    checked_files,
    checking_history,
)
from checkrein._vocabulary.errors import RunExists
from checkrein._vocabulary.reasons import StopReason
from checkrein._workers.delivery import Delivery
from checkrein._workers.slices import in_slices
from checkrein._workers.waiting import for_a_while, patiently, timely
from checkrein.stores import StoreError


class Refused(StoreError):
    """The store would not create a run whose id nobody else can have."""


class StartOptions(TypedDict, total=False):
    """What `Runtime.start` takes beside `deps`, for a function that passes them on."""

    images: Sequence[Image]
    documents: Sequence[Document]
    history: Sequence[Message]
    budget: Budget | None
    owner: str | None
    requester: str | None
    reference: str | None
    run_id: str | None
    conversation: str | None
    private: bool
    fingerprint: str | None


async def prepare(
    host: Host,
    agent: Agent[Any],
    prompt: str,
    *,
    images: Sequence[Image] = (),
    documents: Sequence[Document] = (),
    history: Sequence[Message] = (),
    budget: Budget | None = None,
    owner: str | None = None,
    requester: str | None = None,
    reference: str | None = None,
    run_id: str | None = None,
    conversation: str | None = None,
    private: bool = False,
    fingerprint: str | None = None,
) -> tuple[State, Start]:
    require_type("agent", agent, Agent)
    require_prompt("prompt", prompt)
    history = await in_slices(checking_history(history)) if history else ()
    sizes = await in_slices(transcript.sizing(history)) if history else ()
    images = checked_files(Image, images) if images else ()
    documents = checked_files(Document, documents) if documents else ()
    if budget is not None:
        agent._check_budget(budget)
    if private is not False:
        require_type("private", private, bool)
        if conversation is None:
            raise ValueError("private=True needs a conversation")
    if not (owner is requester is reference is run_id is conversation is None):
        in_urls = {"run_id": run_id, "conversation": conversation}
        names = {"owner": owner, "requester": requester, "reference": reference, **in_urls}
        for name, value in names.items():
            if value is not None:
                require_id(name, value)
            if name in in_urls and value in (".", ".."):
                raise ValueError(f"{name} must not be {value!r}, which cannot be part of a URL")
    if fingerprint is not None:
        require_id("fingerprint", fingerprint)
    nonce, budget = os.urandom(16).hex(), budget or agent.budget
    state = State(
        run_id or nonce, agent.name, owner, budget, nonce[-10:], host.now(), requester, agent._id
    )
    host.agents.started(agent, owner)
    given = prompt, history, images, reference, documents, (), conversation, False, sizes
    return state, Start(*given, fingerprint, None if budget is agent.budget else agent.budget)


async def require_startable(host: Host, state: State, is_named: bool) -> None:
    """An id that is taken comes before a halt, so that a repeated request still finds its run."""
    if host.halts.is_stale:
        await host.halts.try_to_catch_up()
    if is_named:
        await require_free(host, state.run_id)
    host.halts.require_none(state.agent, state.owner)


async def require_free(host: Host, run_id: str) -> None:
    stored = await patiently(lambda: timely(host.store.load(run_id)), for_a_while())
    if stored is not None or _is_here(host, run_id):
        raise taken(run_id)


def _is_here(host: Host, run_id: str) -> bool:
    return host.supervisor.live(run_id) is not None or run_id in host.ledger.unstored


async def launch(
    host: Host,
    agent: Agent[Any],
    state: State,
    deps: object,
    is_named: bool,
    start: Start,
    conversation: Conversation | None = None,
) -> RunActor:
    if conversation is not None and _is_here(host, state.run_id):  # since it was found free
        raise taken(state.run_id)
    host.halts.require_none(state.agent, state.owner)  # one may have been heard of meanwhile
    host.supervisor.check_room()
    is_direct = start.call is not None
    kept = Parts(host.keeps_parts, conversation=conversation) if conversation else None
    run = new_stretch(host, agent, state, deps, contextvars.copy_context(), None, kept, is_direct)
    when_stored = kept is not None or (host.is_shared and (run.plan.durable or is_named))
    run.open(start, when_stored=when_stored)
    if when_stored:
        try:
            await run.let_go()
        except BaseException:
            if not is_direct:
                run.cancel(CALLER_LEFT)
            raise
        if run.cursor.collided:
            raise await _refusal(host, run.id, is_named)
        if _has_crashed(run) and not run.cursor.began:
            raise StoreError(f"Run {run.id} was not started. {(await run.wait()).detail}")
    return run


async def enqueue(
    host: Host,
    agent: Agent[Any],
    state: State,
    is_named: bool,
    start: Start,
    conversation: Conversation | None = None,
) -> None:
    """Store the first checkpoint, for any host to take."""
    plan, now = agent._plan.bind(state.budget, durable=True), state.started_at
    writes = Writes(parts=Parts(host.keeps_parts, conversation=conversation))
    machine = new_machine(state, plan, 0, now, host.patience, True, writes)
    delivery = Delivery(host.store, await queueing.write_for(machine, start))
    if not (await patiently(lambda: timely(delivery.attempt()), for_a_while())).accepted:
        raise await _refusal(host, state.run_id, is_named)
    host.agents.keep(state.run_id, agent)


def _has_crashed(run: RunActor) -> bool:
    ending = run.outcome or run.state.ending
    return ending is not None and ending.reason is StopReason.CRASHED


def taken(run_id: str) -> RunExists:
    return RunExists(f"There is a run {run_id!r} already")


async def _refusal(host: Host, run_id: str, is_named: bool) -> Exception:
    """The store does not say why it would not create the run."""
    erased = "an erasure of its owner's data came after it began, by the hosts' clocks"
    if not is_named:
        return Refused(f"Run {run_id} was not started: {erased}")
    with suppress(Exception):
        if await timely(host.store.load(run_id)) is None:
            return RunExists(f"There was a run {run_id!r}, which is erased, or {erased}")
    return taken(run_id)
