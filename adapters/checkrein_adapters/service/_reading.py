"""The routes that only read."""

import base64
import time
from collections import Counter
from typing import Any

import msgspec
from msgspec import UNSET

from checkrein import events
from checkrein.stores import Labels, RunRecord
from checkrein_adapters.service import _limits, _wire
from checkrein_adapters.service._problems import Refusal
from checkrein_adapters.service._tasks import each
from checkrein_adapters.service._views import Opening
from checkrein_adapters.service._visit import Site, Visit

_HOUR = 3600
_STEPS = (events.ModelReplied, events.ToolFinished, events.Told)


async def get_run(visit: Visit) -> _wire.Run:
    """One run, with its outcome once it has paused or ended."""
    return await visit.site.views.whole(await visit.run())


async def list_runs(visit: Visit, query: _wire.RunsQuery) -> _wire.RunPage:
    """Runs, the newest first."""
    names = "status", "reason", "since", "until"
    filters = {name: value for name in names if (value := getattr(query, name)) is not UNSET}
    records, cursor = await _page(visit, query, **msgspec.to_builtins(filters))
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
        return _wire.Approval(
            row, outcome.pending, prompt, _cut(msgspec.to_builtins(steps), _limits.STEP_CHARS)
        )

    records, cursor = await _page(visit, query, status="paused")
    return _wire.ApprovalPage([found for found in await each(records, approval) if found], cursor)


async def list_agents(visit: Visit) -> _wire.Agents:
    """The agents that can be started, and how many of their runs are running and paused."""
    store, runs = visit.site.runtime.store, Counter[tuple[str, str]]()
    for status in "running", "paused":
        for count in await store.count(status=status, owner=visit.owner()):
            runs[count.agent, status] += count.runs
    return _wire.Agents(
        [
            _wire.Agent(
                name,
                agent.model.name,
                agent.budget,
                runs[name, "running"],
                runs[name, "paused"],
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


async def _page(
    visit: Visit, query: _wire.PageQuery, **filters: Any
) -> tuple[list[RunRecord], str | None]:
    records = await visit.site.runtime.store.runs(
        agent=query.agent or None,
        owner=visit.owner(query.owner),
        before=_place(query.cursor) if query.cursor else None,
        limit=query.limit + 1,
        data=False,
        **filters,
    )
    seen = await _visible(visit, records[: query.limit])
    if len(records) <= query.limit:
        return seen, None
    last = records[query.limit - 1]
    cursor = base64.urlsafe_b64encode(_wire.encode([last.started_at, last.run_id]))
    return seen, cursor.decode().rstrip("=")


async def _visible(visit: Visit, records: list[RunRecord]) -> list[RunRecord]:
    """Without the runs of other people's conversations."""

    async def if_visible(record: RunRecord) -> RunRecord | None:
        labels: Opening | Labels = await visit.site.views.opening(record)
        if labels == Opening():  # its first event is not stored yet, or cannot be read
            if (stored := await visit.site.runtime.store.load(record.run_id)) is None:
                return None
            labels = stored.labels or Labels()
        return record if await visit.sees_run(record.owner, labels) else None

    return records if visit.is_staff else [r for r in await each(records, if_visible) if r]


def _place(cursor: str) -> tuple[float, str]:
    try:
        return msgspec.json.decode(base64.urlsafe_b64decode(f"{cursor}=="), type=tuple[float, str])
    except (ValueError, msgspec.DecodeError):
        raise Refusal("invalid", "The cursor is not the `next` of an earlier page") from None


def _is_step(event: object) -> bool:
    inner = getattr(event, "event", None)  # a sub-agent's
    return isinstance(event, _STEPS) if inner is None else _is_step(inner)


def _cut(value: Any, chars: int) -> Any:
    if isinstance(value, str):
        return value if len(value) <= chars else f"{value[:chars]}…"
    if isinstance(value, dict):
        return {key: _cut(item, chars) for key, item in value.items()}
    return [_cut(item, chars) for item in value] if isinstance(value, list | tuple) else value
