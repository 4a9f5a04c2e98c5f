"""Asking the gate for a stored run: to resume it, to recover it or to cancel it."""

import contextvars
from collections.abc import Sequence
from contextlib import suppress
from functools import partial

import anyio
from msgspec.structs import replace

from checkrein._api import given
from checkrein._host import answering
from checkrein._host.claims import Claim, Wake
from checkrein._host.host import Host
from checkrein._kernel.mailbox import Promise
from checkrein._loop import arguments
from checkrein._loop import protocol as p
from checkrein._run.actor import RunActor
from checkrein._tools.rendering import Rendering, render
from checkrein._vocabulary.conversation import sorted_files
from checkrein._vocabulary.decisions import Approve, Decline
from checkrein._vocabulary.errors import NotResumable, Overloaded, UnknownRun
from checkrein._vocabulary.halts import Halted
from checkrein._vocabulary.waiting import Answer, Received, Wait
from checkrein._workers.waiting import timely
from checkrein.stores import StoreError

_PAGE = 100


async def resume(
    host: Host,
    run_id: str,
    decisions: Sequence[Approve | Decline | Answer],
    owner: str | None,
    deps: object,
) -> RunActor:
    verdicts = tuple(_own_copy(each) for each in decisions if not isinstance(each, Answer))
    answers = tuple([await _rendered(each) for each in decisions if isinstance(each, Answer)])
    wanted = p.Resume(verdicts, answers)
    claim = Claim(run_id, wanted, None, owner, deps, contextvars.copy_context())
    run = await answering.once_paused(host, claim, wanted, partial(_claimed, host, claim))
    await run.let_go()
    return run


async def enqueue_answers(
    host: Host, run_id: str, answers: Sequence[Answer], owner: str | None
) -> None:
    wanted = p.Resume((), tuple([await _rendered(answer) for answer in answers]))
    claim = Claim(run_id, wanted, None, owner, for_queue=True)
    await answering.once_paused(host, claim, wanted, partial(_claimed, host, claim))


async def recover(
    host: Host, run_ids: Sequence[str], deps: object, wanted: Wake | None = None
) -> list[RunActor]:
    variables = contextvars.copy_context()
    answers = [Promise[RunActor]() for _ in run_ids]
    for run_id, answer in zip(run_ids, answers, strict=True):
        host.gate.post(Claim(run_id, wanted, answer, None, deps, variables))
    taken = []
    for answer in answers:
        with suppress(Halted, NotResumable, Overloaded, StoreError):
            taken.append(await answer.take())
    return taken


async def recover_all(host: Host, deps: object) -> list[RunActor]:
    taken, after = [], ""
    while page := await timely(host.store.orphans(after, _PAGE)):
        taken += await recover(host, page, deps)
        after = page[-1]
    seen = {run.id for run in taken}
    due = [run_id for run_id in await _due(host) if run_id not in seen]
    for first in range(0, len(due), _PAGE):
        taken += await recover(host, due[first : first + _PAGE], deps, Wake())
    return taken


async def cancel(host: Host, run_id: str, message: p.Cancel) -> RunActor | None:
    if (live := host.supervisor.live(run_id)) is not None and not live.is_parked:
        live.cancel(message)
        return live
    answer: Promise[RunActor] = Promise()
    host.gate.post(Claim(run_id, message, answer, variables=contextvars.copy_context()))
    try:
        run = await answer.take()
    except NotResumable as refusal:
        if refusal.why == "unknown":
            raise UnknownRun(str(refusal)) from None
        if refusal.why == "incompatible":
            raise
        if refusal.why == "claimed":
            await _give_holder_a_second(host, run_id)
        return None
    await run.wait()  # it was not running, so there is little to do but write its record
    return run


async def _give_holder_a_second(host: Host, run_id: str) -> None:
    with anyio.move_on_after(1):
        while (run := await host.store.load(run_id)) and run.record.status == "running":
            await anyio.sleep(0.05)


async def _due(host: Host) -> list[str]:
    """The paused runs whose time has come, be it a timer's or their expiry."""
    now, limit = host.now(), _PAGE
    while len(listed := await timely(host.store.expiring(limit))) == limit:
        if listed[-1][0] > now:
            break
        limit *= 10
    return [run_id for at, run_id in listed if at <= now]


async def _claimed(host: Host, claim: Claim) -> RunActor:
    answer: Promise[RunActor] = Promise()
    host.gate.post(replace(claim, answer=answer))
    try:
        return await answer.take()
    except anyio.get_cancelled_exc_class():  # the decisions stand, even with nobody waiting
        if not claim.for_queue:
            host.kernel.spawn(partial(_let_go, answer))
        raise


async def _rendered(answer: Answer) -> Received:
    result = render(answer.result) or await Rendering(answer.result, bool)
    if isinstance(result, Wait):
        raise TypeError("An answer cannot be another Wait")
    text, is_json, files = result
    images, documents = sorted_files(files)
    return Received(answer.call_id, text, answer.by, is_json, images, documents, answer.fingerprint)


async def _let_go(answer: Promise[RunActor]) -> None:
    with suppress(Exception):
        (await answer.take()).admit()


def _own_copy(decision: Approve | Decline) -> Approve | Decline:
    """Edited arguments as JSON within the limits, which the caller can no longer change."""
    if not isinstance(decision, Approve | Decline):
        raise TypeError(
            f"resume takes an Approve or a Decline, or an Answer, not {type(decision).__name__}"
        )
    if isinstance(decision, Decline) or decision.arguments is None:
        return decision
    copy = arguments.parse(given.as_json(decision.arguments))
    return replace(decision, arguments=copy)
