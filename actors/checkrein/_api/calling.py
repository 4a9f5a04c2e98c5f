"""`Runtime.call`: a run of one call, which a repeat of that call joins. See _loop/direct.py."""

from hashlib import blake2b
from typing import Any, TypedDict

import anyio
import msgspec
from msgspec.structs import replace

from checkrein._agent import Agent, require_type
from checkrein._api import claiming, given, records, starting
from checkrein._host.host import Host
from checkrein._loop.protocol import Start
from checkrein._loop.state import State
from checkrein._outcome import Outcome
from checkrein._run.actor import RunActor
from checkrein._vocabulary import limits
from checkrein._vocabulary.errors import Overloaded, RunExists
from checkrein._workers.waiting import for_a_while, patiently, timely
from checkrein.events import Event, RunStarted
from checkrein.models import RawCall
from checkrein.stores import StoredRun


class CallOptions(TypedDict, total=False):
    owner: str | None
    requester: str | None
    reference: str | None
    run_id: str | None


async def prepare(
    host: Host, agent: Agent[Any], tool: str, arguments: dict[str, Any], options: CallOptions
) -> tuple[State, Start]:
    require_type("tool", tool, str)
    require_type("arguments", arguments, dict)
    if unknown := options.keys() - CallOptions.__annotations__:
        raise TypeError(f"A call takes no {min(unknown)}=")
    state, start = await starting.prepare(host, agent, "", **options)
    try:
        text = given.as_json(arguments)
        plain = msgspec.json.decode(text)
        whole = [state.run_id, state.agent, state.owner, tool, plain]
        digest = blake2b(msgspec.json.encode(whole, order="sorted"), digest_size=16)
    except (TypeError, ValueError, RecursionError) as error:
        raise ValueError(f"The call to {tool!r} cannot be written as JSON: {error}") from None
    return state, replace(start, call=RawCall(tool, text), fingerprint=digest.hexdigest())


async def begin(
    host: Host, agent: Agent[Any], state: State, start: Start, deps: object, is_named: bool
) -> RunActor:
    await starting.require_startable(host, state, is_named)
    return await starting.launch(host, agent, state, deps, is_named, start)


async def call(
    host: Host, agent: Agent[Any], state: State, start: Start, deps: object, is_named: bool
) -> Outcome[Any]:
    run = None
    try:
        run = await begin(host, agent, state, start, deps, is_named)
    except RunExists:
        if not is_named:
            raise
    if run is not None and (outcome := await _own_outcome(host, run)) is not None:
        return outcome
    with host.store.news(state.run_id) as wait:
        while (outcome := await _look(host, state.run_id, start, deps)) is None:
            if host.kernel.closing:
                raise Overloaded(f"The runtime shut down while run {state.run_id} was under way")
            with anyio.move_on_after(limits.POLL_SECONDS):  # a lease lapses without news
                await wait()
    return outcome


async def _own_outcome(host: Host, run: RunActor) -> Outcome[Any] | None:
    """`None` if another host has taken the run over, and will have the real one."""
    outcome = await run.wait()
    return None if run.machine.is_detached and not host.kernel.closing else outcome


async def _look(host: Host, run_id: str, start: Start, deps: object) -> Outcome[Any] | None:
    """The outcome of the run that has this id, if it has one by now or soon will here."""
    run = host.supervisor.live(run_id)
    if run is not None and not run.is_parked:
        if not run.state.trace:  # its call is still being redacted
            return None
        _require_same(run_id, run.state.trace[0], start)
        return await _own_outcome(host, run)
    stored = await patiently(lambda: timely(host.store.load(run_id)), for_a_while())
    if stored is None:
        raise RunExists(f"There was a run {run_id!r}, which has been erased or pruned")
    outcome = await records.outcome(host.store, stored)
    _require_same(run_id, await _first_event(host, stored, outcome), start)
    if stored.orphaned or _is_due(host, stored):
        for taken in await claiming.recover(host, [run_id], deps):
            return await _own_outcome(host, taken)
    return outcome


async def _first_event(host: Host, stored: StoredRun, outcome: Outcome[Any] | None) -> Event | None:
    if outcome is not None:
        return outcome.trace[0] if outcome.trace else None
    for line in await timely(host.store.events(stored.record.run_id, 0, 1)):
        return msgspec.json.decode(line, type=RunStarted)
    return None


def _require_same(run_id: str, first: Event | None, start: Start) -> None:
    is_call = isinstance(first, RunStarted) and first.call is not None
    if not (is_call and getattr(first, "fingerprint", None) == start.fingerprint):
        raise RunExists(f"There is a run {run_id!r} already, and it is not this call")


def _is_due(host: Host, stored: StoredRun) -> bool:
    """It is paused past a timer, or past its expiry."""
    until = stored.record.expires_at
    return stored.record.status == "paused" and until is not None and host.now() >= until
