"""`checkrein pending`: the calls that wait for a person."""

import math
import time
from contextlib import aclosing

from checkrein import PendingCall, Store
from checkrein.stores import RunRecord
from checkrein_adapters.cli import _options as o
from checkrein_adapters.cli._calls import show_call
from checkrein_adapters.cli._errors import FAILURE, CommandError
from checkrein_adapters.cli._operate import operate
from checkrein_adapters.cli._reading import outcome_of, records
from checkrein_adapters.cli._screen import Screen
from checkrein_adapters.cli._text import visible
from checkrein_adapters.cli._times import moment, span


def pending(
    agent: o.AgentName = None,
    limit: o.Limit = 20,
    after: o.After = None,
    as_json: o.AsJsonLines = False,
    store: o.StoreName = None,
) -> None:
    """List the calls that wait for approval."""

    async def work(store: Store, screen: Screen) -> int:
        code, listed, previous, notes = 0, 0, "", Screen(2)
        async with aclosing(records(store, status="paused", agent=agent, after=after)) as paused:
            async for record in paused:
                if (record.expires_at or math.inf) <= time.time():
                    continue
                if listed == limit:
                    notes.write(f"There are more: add --after {visible(previous)}\n")
                    break
                try:
                    outcome = await outcome_of(store, record.run_id)
                except CommandError as error:  # one unreadable run must not hide the others
                    notes.error(str(error))
                    code = FAILURE
                    continue
                if outcome is None or not outcome.pending:  # someone has just decided
                    continue
                listed, previous = listed + 1, record.run_id
                for call in outcome.pending:
                    if as_json:
                        screen.output.write_json(_document(record, call))
                    else:
                        _show(screen, record, call)
        if not as_json and listed:
            screen.say("To decide: checkrein approve TARGET RUN CALL, or the same with decline.")
        elif not as_json and not code:
            screen.say("No call waits for approval.")
        return code

    operate(store, work)


def _show(screen: Screen, record: RunRecord, call: PendingCall) -> None:
    screen.field("Run", visible(record.run_id))
    screen.field("Call", visible(call.id))
    owner = "" if record.owner is None else f", for {record.owner}"
    screen.field("Agent", visible(record.agent + owner))
    screen.field("Why", visible(call.reason))
    if (expiry := record.expires_at) is not None:
        screen.field("Expires", f"{moment(expiry)}, in {span(expiry - time.time())}")
    show_call(screen, call, call.arguments)
    screen.say()


def _document(record: RunRecord, call: PendingCall) -> dict[str, object]:
    return {
        "run_id": record.run_id,
        "call_id": call.id,
        "agent": record.agent,
        "owner": record.owner,
        "path": call.path,
        "tool": call.tool,
        "arguments": call.arguments,
        "reason": call.reason,
        "expires_at": record.expires_at,
    }
