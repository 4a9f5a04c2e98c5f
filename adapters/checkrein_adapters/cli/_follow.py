"""Seeing one run through: its events shown, its pauses decided, its signals heard."""

from collections.abc import Awaitable, Callable

import anyio
from msgspec.structs import replace

from checkrein import (
    Approve,
    Decline,
    Message,
    NotResumable,
    Outcome,
    PendingCall,
    Run,
    Runtime,
    StopReason,
)
from checkrein_adapters.cli._signals import Interrupts
from checkrein_adapters.cli._timeline import Timeline

Decide = Callable[[PendingCall], Awaitable[Approve | Decline | None]]
_ENDING_SECONDS = 30


async def follow(
    runtime: Runtime, run: Run, timeline: Timeline, decide: Decide, interrupts: Interrupts
) -> Outcome:
    """The last outcome, which is a pause only if `decide` gave no decision."""
    while True:
        interrupts.guard(run)
        async with run.events() as feed:
            async for event in feed:
                # In a thread, so that a slow reader of the output cannot hold up the run.
                await anyio.to_thread.run_sync(timeline.show, event)
        outcome = await run.wait()
        if outcome.reason is not StopReason.AWAITING_APPROVAL:
            return outcome
        decision = None
        if not interrupts.came:
            with interrupts.until_signalled():
                decision = await decide(outcome.pending[0])
        if interrupts.came:
            return await _ended_while_paused(runtime, outcome, timeline)
        if decision is None:
            return outcome
        try:
            run = await runtime.resume(run.id, decision)
        except NotResumable:  # it expired, or a signal got there first
            return await _ended_while_paused(runtime, outcome, timeline)


async def _ended_while_paused(runtime: Runtime, paused: Outcome, timeline: Timeline) -> Outcome:
    """The store keeps only a short record of the ending, so the pause supplies the history."""
    ended = None
    with anyio.move_on_after(_ENDING_SECONDS):
        while ended is None or ended.reason is StopReason.AWAITING_APPROVAL:
            await anyio.sleep(0.01)
            ended = await runtime.outcome(paused.run_id)
    if ended is None or ended.reason is StopReason.AWAITING_APPROVAL:
        return paused
    news = [event for event in ended.trace if event not in paused.trace]
    for event in news:
        timeline.show(event)
    answered = {message.call_id for message in paused.messages}
    why = f"Not run: the run stopped ({ended.reason}) before this call started."
    refusals = [
        Message("tool", why, call_id=call.id, failed=True)
        for message in paused.messages
        for call in message.calls
        if call.id not in answered
    ]
    return replace(ended, messages=paused.messages + refusals, trace=paused.trace + news)
