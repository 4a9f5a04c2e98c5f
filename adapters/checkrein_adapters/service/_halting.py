"""The routes that list, make and lift halts."""

from msgspec import UNSET
from msgspec.structs import replace

from checkrein import Halt
from checkrein_adapters.service import _wire
from checkrein_adapters.service._problems import Refusal
from checkrein_adapters.service._visit import Visit


async def list_halts(visit: Visit) -> _wire.Halts:
    """The halts in force that bear on the caller's runs, the oldest first.

    A `reason` is shown only to the approvers and operators of all that its halt covers.
    """
    return _wire.Halts(
        [
            halt if visit.is_staff and visit.sees(halt.owner) else replace(halt, reason="")
            for halt in await visit.site.runtime.halts()
            if halt.owner is None or visit.sees(halt.owner)
        ]
    )


async def make_halt(visit: Visit, body: _wire.NewHalt) -> Halt:
    """Stop an agent, an owner or a tool on every host, until the halt is lifted."""
    me = visit.identity
    if body.everything == bool(body.agent or body.owner or body.tool):
        raise Refusal("invalid", "Give some of `agent`, `owner` and `tool`, or else `everything`")
    if body.owner is not UNSET and not visit.sees(body.owner):
        raise Refusal("forbidden", f"You may halt only within {me.owner!r}")
    visit.site.require_of_store("halt")
    owner = visit.owner(body.owner)
    try:
        return await visit.site.runtime.halt(
            agent=body.agent or None,
            owner=owner,
            tool=body.tool or None,
            everything=body.everything and owner is None,
            by=me.name,
            reason=body.reason,
        )
    except ValueError as error:
        raise Refusal("invalid", str(error)) from None


async def lift_halt(visit: Visit) -> Halt:
    """End a halt."""
    halt_id = visit.request.path_params["halt_id"]
    visit.site.require_of_store("lift")
    halt = next((halt for halt in (await list_halts(visit)).halts if halt.id == halt_id), None)
    if halt is not None and not visit.sees(halt.owner):
        raise Refusal("forbidden", "A halt of every owner takes an `every_owner` identity to lift")
    if halt is None or not await visit.site.runtime.lift(halt_id, by=visit.identity.name):
        raise Refusal("unknown_halt", f"No halt {halt_id!r} is in force")
    return halt
