"""Which run answers a call: a new one, or the one that an identical call began.

MCP does not mark a retry. So the runs of one caller's identical calls have the ids `DIGEST-NUMBER`,
where each number follows from the run before. Replicas that race try the same id, and the store
lets one of them create it. A number begins with the period in which that run began, so a call that
is made all day finds its latest run among those of one period.
"""

import hashlib
import json
import secrets
import time
from contextlib import suppress
from typing import Any

import anyio
import msgspec

from checkrein import Run, RunExists, Runtime, Tool
from checkrein.events import ApprovalRequested, Event, InputRequested, ToolStarted
from checkrein_adapters.mcp import _limits as limits
from checkrein_adapters.mcp._server.calls import Call

Found = tuple[str, Run[Any] | None]
"""A run's id, and the run itself if this request began it."""

_EVENT: msgspec.json.Decoder[Event] = msgspec.json.Decoder(Event)
_LAST_NUMBER = 2**128
_RUNS_PER_PERIOD = 10**9


async def by_key(call: Call, key: str) -> Found:
    run_id = _digest(call, key)
    with suppress(RunExists):
        return run_id, await call.start(run_id)
    return run_id, None


async def by_arguments(call: Call, tool: Tool[..., Any]) -> Found:
    runtime, asks = call.caller.runtime, call.caller.agent.approval_of(call.tool)
    always_joins = asks == "always" or (tool.effect and tool.repeat in ("never", None))
    may_join = always_joins or asks == "sometimes"
    prefix = f"{_digest(call, call.tool, call.arguments)}-"
    recent = await _latest_number(call, f"{prefix}{_period(time.time())}")
    number = recent or await _latest_number(call, prefix)
    while True:
        run_id = f"{prefix}{number}"
        if (stored := await runtime.store.load(run_id)) is None:
            try:
                return run_id, await call.start(run_id)
            except RunExists:
                if number > _LAST_NUMBER:
                    raise
                if await _is_erased(runtime, run_id):  # and so may be any number after it
                    number = 2 * number + 1
                continue
        record = stored.record
        is_recent = not record.is_over or time.time() - record.updated_at < limits.JOIN_SECONDS
        if is_recent and (always_joins or await _pauses(runtime, run_id, wait=may_join)):
            return run_id, None
        first = _period(record.started_at) * _RUNS_PER_PERIOD
        # Calls that nobody will be asked about need not agree on the next id, or queue for it.
        number = max(number + 1, first) if may_join else first + secrets.randbelow(_RUNS_PER_PERIOD)


def _period(at: float) -> int:
    return int(at // limits.JOIN_SECONDS)


def _digest(call: Call, *parts: object) -> str:
    caller = call.caller
    whole = ["mcp", caller.agent.name, caller.owner, caller.requester, *parts]
    return hashlib.sha256(json.dumps(whole, sort_keys=True).encode()).hexdigest()[:32]


async def _latest_number(call: Call, prefix: str) -> int:
    """Counting from 0 would stop at the first run that was pruned."""
    store, agent, owner = call.caller.runtime.store, call.caller.agent.name, call.caller.owner
    before = None
    while page := await store.search(
        prefix, agent=agent, owner=owner, before=before, limit=1, words=False
    ):
        (run,) = page
        if run.run_id.startswith(prefix) and (number := run.run_id.partition("-")[2]).isdecimal():
            return int(number)
        before = run.started_at, run.run_id
    return 0


async def _is_erased(runtime: Runtime, run_id: str) -> bool:
    """An id that is taken, and is neither on its way to the store nor in it."""
    if runtime.live(run_id) is not None:
        await anyio.sleep(0.01)
        return False
    return await runtime.store.load(run_id) is None


async def _pauses(runtime: Runtime, run_id: str, *, wait: bool) -> bool:
    """Whether a run asked for approval or input. With `wait`, one that is being judged may yet.

    If its host is lost meanwhile, it may ask once it is recovered, so it counts as having asked.
    """
    store = runtime.store
    with store.news(run_id) as wait_for_news:
        while stored := await store.load(run_id):
            kinds = {type(_EVENT.decode(line)) for line in await store.events(run_id)}
            if stored.record.status == "paused" or kinds & {ApprovalRequested, InputRequested}:
                return True
            if not wait or ToolStarted in kinds or stored.record.is_over:
                break
            if stored.orphaned:
                return True
            await wait_for_news()
    return False
