"""The worklist of unknown effects, and settling one."""

from checkrein import UnsettledEffect
from checkrein_adapters.service import _wire
from checkrein_adapters.service._paging import cursor_at, place_of
from checkrein_adapters.service._problems import Refusal
from checkrein_adapters.service._visit import Visit


async def list_unsettled(visit: Visit, query: _wire.PageQuery) -> _wire.UnsettledPage:
    """The effects that ended runs left unknown, those of the newest run first."""
    owner, before = visit.owner(query.owner), None
    visit.site.require_of_store("unsettled")
    if place := place_of(query.cursor, tuple[float, str, str]):
        started_at, run_id, call_id = place
        before = UnsettledEffect(run_id, call_id, "", {}, "", None, started_at)
    try:
        effects = await visit.site.runtime.unsettled(
            agent=query.agent or None, owner=owner, before=before, limit=query.limit + 1
        )
    except ValueError as error:
        raise Refusal("invalid", str(error)) from None
    if len(effects) <= query.limit:
        return _wire.UnsettledPage(effects, None)
    last = effects[query.limit - 1]
    cursor = cursor_at((last.started_at, last.run_id, last.call_id))
    return _wire.UnsettledPage(effects[: query.limit], cursor)


async def settle_effect(visit: Visit, body: _wire.Settlement) -> _wire.Run:
    """Record, as the caller, whether an unknown effect of an ended run was applied."""
    run_id, by = (await visit.run()).run_id, visit.identity.name
    try:
        await visit.site.runtime.settle(run_id, body.call_id, applied=body.applied, by=by)
    except ValueError as error:
        raise Refusal("wrong_call", str(error)) from None
    return await visit.site.views.whole(await visit.run())
