"""Checks made from outside the runtime: a search for the phone number, and the town's books."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import msgspec

from checkrein import Model, Outcome, events
from checkrein.models import ModelRequest, Reply
from checkrein_adapters.demo._town import PHONE, Town

_LOCAL_NUMBER = PHONE[-8:].encode()
"""Without its prefix, so that a partial redaction is found too."""


class Check(NamedTuple):
    passed: bool
    finding: str


class SearchedModel(Model):
    """Passes each request on to `model`, after searching it for the phone number."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self.name, self.price, self.retries = model.name, model.price, model.retries
        self.rate = model.rate
        self.requests = 0
        self.leaks = 0

    async def reply(self, request: ModelRequest, on_text: Callable[[str], None]) -> Reply:
        self.requests += 1
        self.leaks += _has_phone([request.instructions, *request.messages])
        return await self._model.reply(request, on_text)

    async def aclose(self) -> None:
        await self._model.aclose()


def audit(town: Town, model: SearchedModel, outcomes: Sequence[Outcome]) -> list[Check]:
    """`outcomes` are those of every run that used `town` and `model`."""
    leaks = sum(map(_has_phone, outcomes))
    trace = [event for outcome in outcomes for event in outcome.trace]
    approvals = sum(isinstance(e, events.ApprovalDecided) and e.approved for e in trace)
    denials = sum(isinstance(e, events.HookVerdict) and e.verdict == "Deny" for e in trace)
    statuses = [effect.status for outcome in outcomes for effect in outcome.effects]
    applied, unknown = statuses.count("applied"), statuses.count("unknown")
    orders = town.orders.total()
    return [
        Check(
            not model.leaks and not leaks,
            f"The phone number was in {town.phone_given:,} of the asset system's replies, "
            f"{model.leaks:,} of {model.requests:,} model requests "
            f"and {leaks:,} of {len(outcomes):,} traces.",
        ),
        Check(
            applied <= orders <= min(applied + unknown, approvals),
            f"Work orders received by the town: {orders:,}. Approved: {approvals:,}. "
            f"Reported by the runs: {applied:,} applied, {unknown:,} unknown.",
        ),
        Check(
            not town.forbidden_calls,
            f"Forbidden calls that ran: {town.forbidden_calls:,}. Denied: {denials:,}.",
        ),
    ]


def _has_phone(value: object) -> bool:
    return _LOCAL_NUMBER in msgspec.json.encode(value)
