"""Answers and decisions that find their run running, and wait for it to pause.

A job may report back before its run has paused, and a colleague may be deciding on another call.
"""

from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from typing import TYPE_CHECKING

import anyio
import msgspec

from checkrein import events
from checkrein._host.claims import Claim
from checkrein._kernel.mailbox import Promise
from checkrein._loop.protocol import Resume
from checkrein._run.actor import RunActor
from checkrein._vocabulary import limits
from checkrein._vocabulary.errors import NotResumable
from checkrein._workers.waiting import timely

if TYPE_CHECKING:
    from checkrein._host.host import Host


async def once_paused(
    host: "Host", claim: Claim, wanted: Resume, attempt: Callable[[], Awaitable[RunActor]]
) -> RunActor:
    """Try until the run has paused. The wait is outside the gate, so it holds up no cancel."""
    give_up_at, read = host.kernel.clock() + limits.EARLY_ANSWER_SECONDS, 0
    answered = {answer.call_id for answer in wanted.answers}
    decided, undecided = {each.call_id for each in wanted.decisions}, set[str]()
    with host.store.news(claim.run_id) as wait:
        while True:
            try:
                return await attempt()
            except NotResumable as refusal:
                if refusal.why != "claimed":
                    raise
                claimed = refusal
            news = await _events(host, claim.run_id, read)
            read += len(news)
            _track_questions(news, undecided)
            if not (decided or answered) or not decided <= undecided:
                raise claimed
            if over := answered.intersection(_no_longer_open(news)):
                raise NotResumable("claimed", f"{min(over)!r} in run {claim.run_id} has its result")
            if (left := give_up_at - host.kernel.clock()) <= 0:
                raise NotResumable(
                    "claimed",
                    f"Run {claim.run_id} has not paused within {limits.EARLY_ANSWER_SECONDS:g} "
                    "seconds. Try again later",
                )
            if not claim.for_queue:
                await _recover_if_lost(host, claim)
            with anyio.move_on_after(min(left, limits.POLL_SECONDS)):
                await wait()


async def _events(host: "Host", run_id: str, first: int) -> list[events.Event]:
    if (live := host.supervisor.live(run_id)) is not None:
        return live.state.trace[first:]
    lines = await timely(host.store.events(run_id, first))
    with suppress(ValueError, RecursionError):  # a claim will say what is wrong with the run
        return [msgspec.json.decode(line, type=events.Event) for line in lines]
    return []


def _track_questions(trace: Iterable[events.Event], undecided: set[str]) -> None:
    for event in trace:
        if isinstance(event, events.ApprovalRequested):
            undecided.add(event.call_id)
        elif isinstance(event, events.ApprovalDecided):
            undecided.discard(event.call_id)


def _no_longer_open(trace: Iterable[events.Event]) -> Iterable[str]:
    for event in trace:
        while isinstance(event, events.SubAgentEvent):
            event = event.event
        if isinstance(event, events.InputReceived):
            yield event.call_id


async def _recover_if_lost(host: "Host", claim: Claim) -> None:
    """A run whose host was lost on the way to its pause would never get there."""
    answer: Promise[RunActor] = Promise()
    stored = await timely(host.store.load(claim.run_id))
    if stored is not None and stored.orphaned and stored.host:
        host.gate.post(Claim(claim.run_id, None, answer, None, claim.deps, claim.variables))
        with suppress(NotResumable):
            await answer.take()
