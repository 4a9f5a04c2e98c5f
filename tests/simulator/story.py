"""A simulation in words."""

import hashlib

from checkrein import Outcome
from checkrein.stores import Write
from simulator.hosts import Host


def tell(world):
    plan = world.plan
    lines = [
        f"features: {', '.join(plan.features)}",
        f"mishaps: {plan.mishaps}, strikes: {plan.strikes} {plan.aim or ''}, lease: {plan.lease}",
    ]
    lines += [f"{host}: {host.release}, agents: {host.finds}" for host in world.hosts]
    for agent in (agent for root in plan.agents for agent in root.tree()):
        lines.append(f"{agent.name}: {agent.owner}'s {agent.title}, durable={agent.durable}")
        lines.append(f"    gated={agent.gated} handoff={agent.handoff} {agent.points}")
        lines.append(f"    for {agent.requester}, in conversation {agent.conversation}")
        lines += ["    a single call"] * agent.is_single_call
        lines += [f"    {part}" for part in (agent.budget, *agent.tools.values())]
    for time, process, words in world.story:
        host = process.name if isinstance(process, Host) else ""
        lines.append(f"{time:8.4f} {host:6} {' '.join(map(_word, words))}")
    return "\n".join(lines)


def digest(world):
    return hashlib.sha256(everything(world).encode()).hexdigest()[:16]


def everything(world):
    """Changes with any byte that a runtime gave to a model, hook, caller, log or store."""
    return f"{tell(world)} {world.shown!r}"


def _word(word):
    if isinstance(word, Outcome):
        effects = [f"{effect.tool} {effect.status}" for effect in word.effects]
        return f"{word.reason} ({word.detail}) persisted={word.persisted} effects={effects}"
    if isinstance(word, Write):
        record = word.record
        parts = [f"write to {word.run_id[:6]} with token {word.token}"]
        if record:
            parts.append(f"{record.status} {record.reason or ''} r{record.revision}")
        if word.events:
            parts.append(f"events {word.first_event}-{word.first_event + len(word.events) - 1}")
        if word.parts:
            parts.append(f"{len(word.parts)} parts")
        if word.intent:
            parts.append(f"intent {word.intent.tool}")
        parts += [f"result {result.tool} {result.status}" for result in word.results]
        return ", ".join(parts) + ":"
    return str(word)
