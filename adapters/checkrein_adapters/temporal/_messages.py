"""All that is kept in a workflow's history. A change here needs a new version in `WORKFLOW`."""

from dataclasses import dataclass, field
from typing import Any

import msgspec

from checkrein import Approve, Decline, StopReason

WORKFLOW = "checkrein.run.v1"
HOST, CANCEL = "checkrein.host.v1", "checkrein.cancel.v1"

Decisions = list[dict[str, Any]]


@dataclass(frozen=True)
class Ticket:
    """A run's place in the queue. The run itself is in the store."""

    run_id: str
    heartbeat: float
    """Seconds of silence after which its worker counts as lost."""


@dataclass(frozen=True)
class Job:
    """Give the run these decisions, if any, and host it until it stops."""

    run_id: str
    decisions: Decisions = field(default_factory=list)


@dataclass(frozen=True)
class Verdict:
    """The answer to an update. `refused` is a `NotResumable.why`, `invalid` or `halted`.

    For the last, `message` is the halt's id.
    """

    refused: str | None = None
    message: str = ""


@dataclass(frozen=True)
class Result:
    reason: StopReason
    limit: str | None = None


@dataclass(frozen=True)
class Report:
    """How a job left the run. Only a refusal can leave it without a `result`."""

    result: Result | None
    expires_in: float | None = None
    verdict: Verdict = Verdict()


def parse(decisions: Decisions) -> list[Approve | Decline]:
    """Raises `ValueError`, naming the field."""
    parsed = msgspec.convert(decisions, list[Approve | Decline])
    if not parsed:
        raise ValueError("no decision was given")
    return parsed
