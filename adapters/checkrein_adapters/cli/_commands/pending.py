"""`checkrein pending`: the calls that wait for a person."""

import time
from contextlib import aclosing

from checkrein import Halt, PendingCall, Store
from checkrein.stores import RunRecord
from checkrein_adapters._pauses import expiry
from checkrein_adapters.cli import _options as o
from checkrein_adapters.cli._calls import show_call, show_ids
from checkrein_adapters.cli._errors import FAILURE, CommandError
from checkrein_adapters.cli._halts import describe, halt_on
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
    """List the calls that wait for approval or input."""

    async def work(store: Store, screen: Screen) -> int:
        code, listed, previous, notes = 0, 0, "", Screen(2)
        kinds: set[str] = set()
        halts = await store.halts()
        async with aclosing(records(store, status="paused", agent=agent, after=after)) as paused:
            async for record in paused:
                try:
                    outcome = await outcome_of(store, record.run_id, last_events=0)
                except CommandError as error:  # one unreadable run must not hide the others
                    notes.error(str(error))
                    code = FAILURE
                    continue
                if outcome is None or not outcome.pending:  # someone has just decided
                    continue
                halt = halt_on(halts, record)
                expires_at = None if halt else expiry(record, outcome)
                if expires_at is not None and expires_at <= time.time():
                    continue
                if listed == limit:
                    notes.write(f"There are more: add --after {visible(previous)}\n")
                    break
                listed, previous = listed + 1, record.run_id
                kinds.update(call.kind for call in outcome.pending)
                for call in outcome.pending:
                    if as_json:
                        screen.output.write_json(_document(record, call, expires_at, halt))
                    else:
                        _show(screen, record, call, expires_at, halt)
        if not as_json and "approval" in kinds:
            screen.say("To decide: checkrein approve TARGET RUN CALL, or the same with decline.")
        if not as_json and "input" in kinds:
            screen.say("To answer: checkrein answer TARGET RUN CALL TEXT.")
        if not (as_json or listed or code):
            screen.say("No call waits for approval.")
        return code

    operate(store, work)


def _show(
    screen: Screen,
    record: RunRecord,
    call: PendingCall,
    expires_at: float | None,
    halt: Halt | None,
) -> None:
    show_ids(screen, record.run_id, call.id, record.agent, record.owner)
    screen.field("Why" if call.kind == "approval" else "Waits for", visible(call.reason))
    for name, at in ("Due", call.due_at), ("Expires", expires_at):
        if at is not None:
            screen.field(name, f"{moment(at)}, in {span(max(at - time.time(), 0))}")
    if halt is not None:
        screen.field("Halted", describe(halt), "red")
    show_call(screen, call, call.arguments)
    screen.say()


def _document(
    record: RunRecord, call: PendingCall, expires_at: float | None, halt: Halt | None
) -> dict[str, object]:
    return {
        "run_id": record.run_id,
        "call_id": call.id,
        "agent": record.agent,
        "owner": record.owner,
        "path": call.path,
        "tool": call.tool,
        "arguments": call.arguments,
        "reason": call.reason,
        "expires_at": expires_at,
        "kind": call.kind,
        "due_at": call.due_at,
        "preview": call.preview,
        "halt": halt and halt.id,
    }
