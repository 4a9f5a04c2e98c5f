"""Seeing one run through: its events shown, its pauses decided, its signals heard."""

from collections.abc import Awaitable, Callable

import anyio

from checkrein import Answer, Approve, Decline, Outcome, PendingCall, Run, Runtime, StopReason
from checkrein_adapters.cli._errors import EXIT_CODES, CommandError
from checkrein_adapters.cli._signals import Interrupts
from checkrein_adapters.cli._timeline import Timeline

Decide = Callable[[PendingCall], Awaitable[Approve | Decline | Answer | None]]


async def follow(
    runtime: Runtime,
    run: Run | Outcome,
    timeline: Timeline,
    decide: Decide | None,
    interrupts: Interrupts,
    owner: str | None = None,
) -> Outcome:
    """The last outcome, which is a pause only if nobody decided.

    `run` is a stretch, or the pause at which an earlier one stopped. Raises as `resume` does.
    """
    thread = anyio.CapacityLimiter(1)  # Tools can fill the shared one.
    while True:
        if isinstance(run, Run):
            interrupts.guard(run)
            async with run.events() as feed:
                async for event in feed:
                    # In a thread, so that a slow reader of the output cannot hold up the run.
                    await anyio.to_thread.run_sync(timeline.show, event, limiter=thread)
        outcome = await run.wait() if isinstance(run, Run) else run
        if not outcome.reason.is_pause:
            return outcome
        interrupts.guard()
        decision = None
        if decide is not None and not interrupts.came:
            with interrupts.until_signalled():
                # Approvals first, since an input may be for a job or a timer to end.
                decision = await decide(min(outcome.pending, key=lambda c: c.kind == "input"))
        if interrupts.came:
            if (ending := await interrupts.cancel(runtime, outcome.run_id)) is None:
                return await _ended_elsewhere(runtime, outcome.run_id)
            run = ending
        elif decision is None:
            return outcome
        else:
            run = await runtime.resume(outcome.run_id, decision, owner=owner)


async def _ended_elsewhere(runtime: Runtime, run_id: str) -> Outcome:
    if (outcome := await runtime.outcome(run_id)) is None:
        message = "Another process has resumed the run, and was asked to cancel it"
        raise CommandError(message, EXIT_CODES[StopReason.CANCELLED])
    return outcome
