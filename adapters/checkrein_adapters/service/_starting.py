"""`POST /runs`."""

import hashlib
import hmac
import os
from contextlib import suppress
from typing import Any

import anyio
from msgspec.structs import asdict, replace

from checkrein import (
    Agent,
    Budget,
    ConversationBusy,
    Document,
    Image,
    Message,
    Run,
    RunExists,
    UnknownRun,
)
from checkrein.stores import RunRecord
from checkrein_adapters.service import _limits, _wire
from checkrein_adapters.service._problems import Refusal
from checkrein_adapters.service._visit import Visit


async def start_run(visit: Visit, body: _wire.NewRun, headers: _wire.StartHeaders) -> _wire.Run:
    """Start a run. It is in the store when this answers."""
    site, caller = visit.site, visit.identity
    agent = await visit.agent(body.agent)
    run_id, fingerprint = os.urandom(16).hex(), None
    if headers.key:
        # The run's id follows from the key, so that the store lets only one request create it.
        # The key itself is not stored, so the fingerprint cannot be used to guess redacted text.
        secret = _wire.encode([caller.owner, caller.name, headers.key])
        run_id, fingerprint = digest(secret, b"run"), digest(secret, _wire.encode(body))
    try:
        await launch(visit, agent, body, run_id, fingerprint)
    except RunExists:
        visit.status = 200
    except (ConversationBusy, PermissionError, ValueError) as error:
        # A copy of this request may have taken the conversation since the id was found free.
        if not (headers.key and body.conversation and await site.runtime.store.load(run_id)):
            raise refusal(error) from None
        visit.status = 200
    record = await once_stored(visit, run_id)
    if visit.status == 200 and (await site.views.opening(record)).fingerprint != fingerprint:
        raise Refusal("key_reused", "This Idempotency-Key was used with another body")
    return await site.views.whole(record)


async def launch(
    visit: Visit, agent: Agent[Any], body: _wire.NewRun, run_id: str, fingerprint: str | None
) -> Run[Any]:
    """Start it as the caller. Raises what `Runtime.start` does."""
    site, caller = visit.site, visit.identity
    budget = _narrowed(agent.budget, body.budget)
    if body.conversation is not None:
        site.require_of_store("conversation")
    try:
        deps = await site.deps_for(caller.owner, visit)
    except (PermissionError, ValueError) as error:  # from `start`, these are the request's fault
        raise RuntimeError("The service's `deps` function failed") from error
    with anyio.CancelScope(shield=True):  # a client that leaves now must not end the run
        run = await site.runtime.start(
            agent,
            body.prompt,
            images=[Image(data) for data in body.images],
            documents=[Document(sent.data, sent.name) for sent in body.documents],
            history=[Message(said.role, said.content) for said in body.history],
            deps=deps,
            budget=budget,
            owner=caller.owner,
            requester=caller.name,
            run_id=run_id,
            reference=body.reference,
            fingerprint=fingerprint,
            conversation=body.conversation,
            private=body.conversation is not None and not visit.is_staff,
        )
    return run


def refusal(error: Exception) -> Refusal:
    if isinstance(error, ConversationBusy):
        return Refusal("conversation_busy", str(error), error.run_id)
    return Refusal("forbidden" if isinstance(error, PermissionError) else "invalid", str(error))


def _narrowed(budget: Budget, wanted: _wire.NarrowerBudget | None) -> Budget:
    changes = {k: v for k, v in asdict(wanted).items() if v is not None} if wanted else {}
    for name, value in changes.items():
        if (allowed := getattr(budget, name)) is not None and value > allowed:
            raise Refusal("budget_too_wide", f"budget.{name} may be at most {allowed}, not {value}")
    return replace(budget, **changes)


def digest(secret: bytes, data: bytes) -> str:
    return hmac.digest(secret, data, hashlib.sha256)[:16].hex()


async def once_stored(visit: Visit, run_id: str) -> RunRecord:
    """The first request with the same key may still be on its way to the store."""
    runtime, known_at = visit.site.runtime, anyio.current_time()
    while (stored := await runtime.store.load(run_id)) is None:
        with suppress(UnknownRun):
            await runtime.outcome(run_id, last_events=0)
            known_at = anyio.current_time()
        if anyio.current_time() - known_at > _limits.ARRIVAL_SECONDS:
            raise Refusal("erased", "This request's run was erased. A new one needs a new key")
        await anyio.sleep(0.05)
    return stored.record
