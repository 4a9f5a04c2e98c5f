"""Making and lifting halts. _host/halts.py says how the hosts hear of them."""

import os
from collections.abc import Iterable
from typing import Any

import anyio

from checkrein._agent import Agent, require_id, require_type
from checkrein._host.approval_gate import Sweep
from checkrein._host.host import Host
from checkrein._loop.redaction import blank_out
from checkrein._vocabulary import limits
from checkrein._vocabulary.decisions import require_name
from checkrein._vocabulary.halts import Halt
from checkrein._workers.waiting import for_a_while, patiently, timely


def checked(halt: Halt, everything: bool, agents: Iterable[Agent[Any]]) -> Halt:
    """With an id, and its reason redacted by every agent at hand (G7)."""
    filters = {"agent": halt.agent, "owner": halt.owner, "tool": halt.tool}
    for name, value in filters.items():
        if value is not None:
            require_id(name, value)
    require_type("everything", everything, bool)
    if everything == any(filters.values()):
        raise ValueError("Give halt an agent, an owner or a tool, or else only everything=True")
    require_name(halt.by)
    require_type("reason", halt.reason, str)
    if len(halt.reason) > limits.HALT_REASON_CHARS:
        raise ValueError(f"A halt's reason may have {limits.HALT_REASON_CHARS} characters at most")
    rules = (rule for agent in agents for each in agent._tree() for rule in each._plan.redactions)
    reason = blank_out([*dict.fromkeys(rules)], halt.reason)
    return Halt(os.urandom(6).hex(), halt.agent, halt.owner, halt.tool, halt.by, reason, halt.at)


async def make(host: Host, halt: Halt) -> None:
    _require_room(halt, await patiently(lambda: timely(host.store.halts()), for_a_while()))
    await patiently(lambda: timely(host.store.halt(halt)), for_a_while())
    host.halts.adopt([*dict.fromkeys((*host.halts.in_force, halt))])
    await _until_heard(host)


async def lift(host: Host, halt_id: str, by: str) -> bool:
    was_in_force = await timely(host.store.lift(halt_id, by=by, at=host.now()))
    host.halts.adopt([halt for halt in host.halts.in_force if halt.id != halt_id])
    await _until_heard(host)
    host.gate.post(Sweep())
    return was_in_force


def _require_room(halt: Halt, in_force: Iterable[Halt]) -> None:
    """One tenant cannot use up the others' halts, nor all of them those that cover every owner."""
    owners = [each.owner for each in in_force if (each.owner is None) == (halt.owner is None)]
    if halt.owner is not None and owners.count(halt.owner) >= limits.HALTS_OF_AN_OWNER:
        full = f"{limits.HALTS_OF_AN_OWNER} halts of this owner"
    elif len(owners) >= limits.HALTS:
        full = f"{limits.HALTS} halts"
    else:
        return
    raise ValueError(f"{full} are in force already; lift some, or widen one")


async def _until_heard(host: Host) -> None:
    if host.is_shared:
        await anyio.sleep(limits.HALT_SECONDS)
