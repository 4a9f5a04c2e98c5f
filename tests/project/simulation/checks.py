"""What the tests of the simulator assert. They are in several files so as to run side by side."""

import os

import pytest

from checkrein import StopReason
from simulator import halts, sabotage, scenario, survey
from simulator.breaks import BREAKS
from support.databases import SERVER

EVERYTHING = {
    *(f"reason {reason}" for reason in StopReason),
    *(f"{place} {kind}" for place, kinds in scenario.MISHAPS.items() for kind in kinds),
    *(f"finish {finish}" for finish in ("batch", "effects", "nothing")),
    *scenario.STRIKES,
    "racing decisions",
    "takeover",
    "delegation",
    "summary",
    "model rate_limited",
    "document",
    *(k + of for k in ("ReasoningDelta", "ToolProgress") for of in ("", " of a sub-agent")),
    *(f"deploy of {change}" for change in scenario.CHANGES),
    *(f"agent found: {way}" for way in ("listed", "agent_for", "started", "none")),
    *(f"store raises {error}" for error in ("StoreUnavailable", "TimeoutError", "StoreError")),
    "outcome ahead of a crowd",
    "early answer",
    "answer for a queue",
    "input beside an approval",
    "timer runs out",
    "answer after a hand-off",
    "conversation busy",
    "later turn",
    *(f"erasure of a run that is {status}" for status in ("running", "paused", "ended")),
    *(f"halt of {kind}" for kind in halts.KINDS),
    *(f"{what} refused for a halt" for what in ("start", "resume", "intent")),
    "over a quota",
    "stale approval",
    "preview fails",
    "preview hangs",
    "repeated call",
}
OF_THE_CORE = [b for b in BREAKS if b.guarantee in {f"G{n}" for n in range(1, 7)}]


def passed(seeds, backend, store="memory"):
    """How often each thing happened in these seeds, none of which may fail."""
    if store == "postgres" and not os.environ.get(SERVER):
        pytest.skip(f"needs a PostgreSQL server: set {SERVER}")
    counts, failures, _ = survey(seeds, backend, store)
    replay = f"python -m simulator --backend {backend} --store {store} --seed N"
    assert failures == [], f"{failures}; replay one with: {replay}"
    return counts


def each_of(breaks):
    return pytest.mark.parametrize("fault", breaks, ids=lambda b: f"{b.guarantee} {b.name}")


def is_caught(fault):
    return sabotage.catch(fault, most_seeds=2000) is not None
