"""`checkrein approve`, `decline` and `answer`: what one pending call waits for."""

from typing import Annotated

import typer
from msgspec.structs import replace

from checkrein import Answer, Approve, Decline, NotResumable, Run, Runtime, Store
from checkrein_adapters.cli import _options as o
from checkrein_adapters.cli._approval import parse_edit
from checkrein_adapters.cli._errors import CommandError
from checkrein_adapters.cli._host import Host
from checkrein_adapters.cli._reading import outcome_of


def approve(
    target: o.Target,
    run_id: o.RunId,
    call_id: o.CallId,
    edit: Annotated[
        str | None,
        typer.Option(metavar="JSON", help="Arguments to change first, as a JSON object."),
    ] = None,
    as_json: o.OutcomeAsJson = False,
    by: o.By = None,
    roles: o.Roles = None,
    store: o.StoreName = None,
) -> None:
    """Approve a pending call, and go on with its run here.

    The exit code says why the run stopped; 3 means that the decision was refused.
    """
    decision = Approve(call_id, by=o.person(by), roles=o.roles_of(roles))
    try:
        changes = None if edit is None else parse_edit(edit)
    except ValueError as error:
        raise CommandError(f"--edit: {error}") from None

    async def begin(runtime: Runtime, store: Store) -> Run:
        owner = await _owner(store, run_id)
        if changes is None:
            return await runtime.resume(run_id, decision, owner=owner)
        paused = await outcome_of(store, run_id)
        asked = next((c for c in paused.pending if c.id == call_id), None) if paused else None
        if asked is None:
            raise NotResumable("wrong_call", f"Run {run_id} does not wait for {call_id!r}")
        try:
            edited = replace(decision, arguments=asked.arguments | changes)
            return await runtime.resume(run_id, edited, owner=owner)
        except ValueError as error:
            raise CommandError(f"--edit: {error}") from None

    Host(target, store, decision.by, as_json=as_json).resume(begin)


def decline(
    target: o.Target,
    run_id: o.RunId,
    call_id: o.CallId,
    reason: o.Reason = "",
    as_json: o.OutcomeAsJson = False,
    by: o.By = None,
    roles: o.Roles = None,
    store: o.StoreName = None,
) -> None:
    """Decline a pending call, which ends its run.

    The exit code is then 11, for escalated_to_person; 3 means that the decision was refused.
    """
    decision = Decline(call_id, by=o.person(by), roles=o.roles_of(roles), reason=reason)

    async def begin(runtime: Runtime, store: Store) -> Run:
        return await runtime.resume(run_id, decision, owner=await _owner(store, run_id))

    Host(target, store, decision.by, as_json=as_json).resume(begin)


def answer(
    target: o.Target,
    run_id: o.RunId,
    call_id: o.CallId,
    text: o.AnswerText,
    as_json: o.OutcomeAsJson = False,
    by: o.By = None,
    store: o.StoreName = None,
) -> None:
    """Answer a call that waits for input, and go on with its run here.

    The exit code says why the run stopped; 3 means that the answer was refused.
    """
    given = Answer(call_id, text, by=o.person(by))

    async def begin(runtime: Runtime, store: Store) -> Run:
        return await runtime.resume(run_id, given, owner=await _owner(store, run_id))

    Host(target, store, given.by, as_json=as_json, given="answer").resume(begin)


async def _owner(store: Store, run_id: str) -> str | None:
    """Whoever can open the store is an operator, and acts on the runs of every owner."""
    if (stored := await store.load(run_id)) is None:
        raise NotResumable("unknown", f"There is no run {run_id!r}")
    return stored.record.owner
