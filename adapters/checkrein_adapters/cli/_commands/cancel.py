"""`checkrein cancel`: end a run, whichever process has it."""

import anyio

from checkrein import NotResumable, Outcome, Runtime, StopReason, Store, UnknownRun
from checkrein_adapters.cli import _options as o
from checkrein_adapters.cli._errors import REFUSED, CommandError, reporting
from checkrein_adapters.cli._operate import operate
from checkrein_adapters.cli._reading import load, outcome_of
from checkrein_adapters.cli._screen import Screen
from checkrein_adapters.cli._timeline import Timeline

_PATIENCE_SECONDS = 2


def cancel(
    run_id: o.RunId, reason: o.Reason = "", by: o.By = None, store: o.StoreName = None
) -> None:
    """End a running or paused run, in any process."""
    name = o.person(by)

    async def work(store: Store, screen: Screen) -> int:
        record = (await load(store, run_id)).record
        if record.status in ("ended", "expired"):
            raise CommandError(f"The run had ended already: {record.reason}", REFUSED)
        async with Runtime(store=store) as runtime:
            with reporting(NotResumable, UnknownRun, code=REFUSED):
                ending = await runtime.cancel(run_id, by=name, reason=reason)
            outcome = await (ending.wait() if ending else _ending_elsewhere(store, run_id))
        if outcome is None:
            screen.say(
                "The cancel is recorded, but the run has not ended yet: an effect in flight may "
                "finish, or its host may be lost. `checkrein show` tells how it stands."
            )
            return 0
        Timeline(screen, stored=True).summarise(outcome, gap=False)
        if outcome.reason is not StopReason.CANCELLED:
            raise CommandError(f"The run ended for another reason: {outcome.reason}", REFUSED)
        return 0

    operate(store, work)


async def _ending_elsewhere(store: Store, run_id: str) -> Outcome | None:
    with anyio.move_on_after(_PATIENCE_SECONDS):
        while (outcome := await outcome_of(store, run_id)) is None or outcome.pending:
            await anyio.sleep(0.1)
        return outcome
    return None
