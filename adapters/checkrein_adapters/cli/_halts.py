"""Halts, in words."""

from collections.abc import Iterable

from checkrein import Halt
from checkrein.stores import RunRecord
from checkrein_adapters.cli._text import visible


def halt_on(halts: Iterable[Halt], record: RunRecord) -> Halt | None:
    """One that keeps the run from going on."""
    return next((halt for halt in halts if halt.stops(record.agent, record.owner)), None)


def describe(halt: Halt) -> str:
    because = f": {halt.reason}" if halt.reason else ""
    return visible(f"by {halt.by} until halt {halt.id} is lifted{because}")


def scope(halt: Halt) -> str:
    filters = {"tool": halt.tool, "agent": halt.agent, "owner": halt.owner}
    named = [f"{kind} {name}" for kind, name in filters.items() if name is not None]
    return visible(" of ".join(named) or "everything")
