"""`POST /runs`."""

import hashlib
import hmac
import os

import anyio
from msgspec.structs import asdict, replace

from checkrein import Budget, Document, Image, Message, RunExists
from checkrein.stores import RunRecord
from checkrein_adapters.service import _wire
from checkrein_adapters.service._problems import Refusal
from checkrein_adapters.service._visit import Visit


async def start_run(visit: Visit, body: _wire.NewRun, headers: _wire.StartHeaders) -> _wire.Run:
    """Start a run. It is in the store when this answers."""
    site, caller = visit.site, visit.identity
    agent = await visit.agent(body.agent)
    budget = _narrowed(agent.budget, body.budget)
    run_id, reference = os.urandom(16).hex(), None
    if headers.key:
        # The run's id follows from the key, so that the store lets only one request create it.
        # The key itself is not stored, so the fingerprint cannot be used to guess redacted text.
        secret = _wire.encode([caller.owner, caller.name, headers.key])
        run_id, reference = _digest(secret, b"run"), _digest(secret, _wire.encode(body))
    deps = await site.deps_for(caller.owner, visit)
    try:
        with anyio.CancelScope(shield=True):  # a client that leaves now must not end the run
            await site.runtime.start(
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
                reference=reference,
            )
    except RunExists:
        visit.status = 200
    except ValueError as error:
        raise Refusal("invalid", str(error)) from None
    record = await _once_stored(visit, run_id)
    if visit.status == 200 and (await site.views.opening(record)).reference != reference:
        raise Refusal("key_reused", "This Idempotency-Key was used with another body")
    return await site.views.whole(record)


def _narrowed(budget: Budget, wanted: _wire.NarrowerBudget | None) -> Budget:
    changes = {k: v for k, v in asdict(wanted).items() if v is not None} if wanted else {}
    for name, value in changes.items():
        if (allowed := getattr(budget, name)) is not None and value > allowed:
            raise Refusal("budget_too_wide", f"budget.{name} may be at most {allowed}, not {value}")
    return replace(budget, **changes)


def _digest(secret: bytes, data: bytes) -> str:
    return hmac.digest(secret, data, hashlib.sha256)[:16].hex()


async def _once_stored(visit: Visit, run_id: str) -> RunRecord:
    """The first request with the same key may still be on its way to the store."""
    while (stored := await visit.site.runtime.store.load(run_id)) is None:
        await anyio.sleep(0.05)
    return stored.record
