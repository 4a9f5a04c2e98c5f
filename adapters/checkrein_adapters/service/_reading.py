"""The routes that only read."""

import time
from collections import Counter
from typing import Any

import msgspec
from msgspec import UNSET
from msgspec.structs import asdict

from checkrein import Tool, events
from checkrein.stores import RunRecord
from checkrein_adapters.service import _limits, _wire
from checkrein_adapters.service._finding import find
from checkrein_adapters.service._problems import Refusal
from checkrein_adapters.service._tasks import each
from checkrein_adapters.service._visit import Site, Visit

_MINUTE, _HOUR = 60, 3600
_QUESTIONS = (events.ApprovalRequested, events.InputRequested)
_STEPS = (events.ModelReplied, events.ToolFinished, events.Told)


async def get_run(visit: Visit) -> _wire.Run:
    """One run, with its outcome once it has paused or ended."""
    return await visit.site.views.whole(await visit.run())


async def list_runs(visit: Visit, query: _wire.RunsQuery) -> _wire.RunPage:
    """Runs, the newest first, or those that have been longest in their present step."""
    records, cursor = await find(visit, query)
    return _wire.RunPage(await each(records, visit.site.views.row), cursor)


async def list_approvals(visit: Visit, query: _wire.PageQuery) -> _wire.ApprovalPage:
    """Paused runs, with the calls that wait for a decision or an answer, and what led to them."""

    async def approval(record: RunRecord) -> _wire.Approval | None:
        row, outcome = await visit.site.views.read(record, _limits.APPROVAL_EVENTS)
        if outcome is None or not outcome.pending:
            return None
        prompt = next((e.prompt for e in outcome.trace if isinstance(e, events.RunStarted)), "")
        steps = [event for event in outcome.trace if _is_step(event)][-_limits.APPROVAL_STEPS :]
        prompt = _cut(prompt, _limits.APPROVAL_PROMPT_CHARS)
        shown = _cut(msgspec.to_builtins(steps), _limits.STEP_CHARS)
        ids = {call.id for call in outcome.pending}
        asked = (e.at for e in outcome.trace if isinstance(e, _QUESTIONS) and e.call_id in ids)
        since = min(asked, default=row.started_at)
        return _wire.Approval(row, outcome.pending, prompt, shown, since)

    records, cursor = await find(visit, _wire.RunsQuery(**asdict(query), status="paused"))
    return _wire.ApprovalPage([found for found in await each(records, approval) if found], cursor)


async def list_agents(visit: Visit) -> _wire.Agents:
    """The agents that can be started, and how many of their runs are running, paused and new."""
    store, runs = visit.site.runtime.store, Counter[tuple[str, str]]()
    for status in "running", "paused":
        for count in await store.count(status=status, owner=visit.owner()):
            runs[count.agent, status] += count.runs
    for count in await store.count(since=time.time() - _MINUTE, owner=visit.owner()):
        runs[count.agent, "new"] += count.runs
    return _wire.Agents(
        [
            _wire.Agent(
                name,
                agent.model.name,
                agent.budget,
                runs[name, "running"],
                runs[name, "paused"],
                runs[name, "new"],
                agent.digest,
                [tool.name for tool in agent.tools if isinstance(tool, Tool)],
            )
            for name, agent in visit.site.agents.items()
        ]
    )


async def count_stops(visit: Visit, query: _wire.StopsQuery) -> _wire.Stops:
    """How many runs have each stop reason, in buckets by when they started."""
    until = time.time() if query.until is UNSET else query.until
    since = until - _HOUR if query.since is UNSET else query.since
    if until - since < 1:
        raise Refusal("invalid", "`since` must be at least a second before `until`")
    width = (until - since) / query.buckets
    buckets = [Counter[str]() for _ in range(query.buckets)]
    for count in await visit.site.runtime.store.count(
        agent=query.agent or None,
        owner=visit.owner(query.owner),
        since=since,
        until=until,
        bucket=width,
    ):
        if count.reason is not None:
            buckets[min(count.bucket, query.buckets - 1)][count.reason] += count.runs
    return _wire.Stops(since, width, [dict(bucket) for bucket in buckets])


async def get_identity(visit: Visit) -> _wire.Identity:
    """The caller's identity."""
    me = visit.identity
    return _wire.Identity(me.name, list(me.roles), me.owner, me.every_owner)


async def get_health(site: Site) -> _wire.Health:
    """The process answers."""
    return _wire.Health("ok")


async def get_readiness(site: Site) -> _wire.Health:
    """It would admit a run now."""
    if site.is_draining or not site.is_open:
        raise Refusal("draining", "The service admits no runs")
    if not site.runtime.accepting:
        raise Refusal("full", "The runtime has no room for another run")
    return _wire.Health("ok")


def _is_step(event: object) -> bool:
    inner = getattr(event, "event", None)  # a sub-agent's
    return isinstance(event, _STEPS) if inner is None else _is_step(inner)


def _cut(value: Any, chars: int) -> Any:
    if isinstance(value, str):
        return value if len(value) <= chars else f"{value[:chars]}…"
    if isinstance(value, dict):
        return {key: _cut(item, chars) for key, item in value.items()}
    return [_cut(item, chars) for item in value] if isinstance(value, list | tuple) else value
