"""`POST /erasures`."""

from msgspec import UNSET

from checkrein_adapters.service import _wire
from checkrein_adapters.service._problems import Refusal
from checkrein_adapters.service._visit import Visit


async def erase(visit: Visit, body: _wire.NewErasure) -> _wire.Erasure:
    """Cancel the runs of an owner, or of one person in it, and remove all that they stored."""
    site, me = visit.site, visit.identity
    if not visit.sees(body.owner):
        raise Refusal("forbidden", f"You may erase only within {me.owner!r}")
    if body.everybody == (body.requester is not UNSET):  # a lost field must not erase a tenant
        raise Refusal("invalid", "Give either `requester`, or `everybody` as true")
    site.require_of_store("erase")
    try:
        erased = await site.runtime.erase(body.owner, body.requester or None, by=me.name)
    except ValueError as error:
        raise Refusal("invalid", str(error)) from None
    finally:
        site.views.forget()
    unknown = [
        _wire.UnknownEffect(e.run_id, e.call_id, e.tool, e.arguments) for e in erased.unknown
    ]
    return _wire.Erasure(erased.runs, erased.conversations, unknown)
