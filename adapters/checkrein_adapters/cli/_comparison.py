"""How a replay differs from the run that it played."""

from collections.abc import Iterable, Iterator
from typing import Any, Literal

from msgspec import Struct

from checkrein import Outcome, StopReason, events

Kind = Literal["denied", "asked", "cut_short", "unasked", "diverged", "not_replayed", "unchanged"]
STRICTER: tuple[Kind, ...] = "denied", "asked", "cut_short"
_LEFT = "Cancelled by replay: "
_VETOES = StopReason.POLICY_DENIED, StopReason.ESCALATED_TO_PERSON
_CUTS = StopReason.BUDGET_EXHAUSTED, StopReason.LOOP_DETECTED, StopReason.TOOL_FAILED
_NO_DENIALS = "Not run: the run stopped", "Not run: the budget of"


class Finding(Struct, frozen=True):
    kind: Kind
    cause: str = ""
    """What runs that differ in the same way have in common."""
    detail: str = ""


class _Story:
    """What a trace says of its calls, by their ids, and of its own and its sub-agents' endings."""

    def __init__(self, trace: Iterable[events.Event]) -> None:
        self.tools: dict[str, str] = {}
        self.vetoes: dict[str, events.HookVerdict] = {}
        self.questions: dict[str, events.ApprovalRequested] = {}
        self.decided: set[str] = set()
        self.results: dict[str, events.ToolFinished] = {}
        self.stops: dict[tuple[str, str] | None, events.RunStopped] = {}
        self.failed_hook: str | None = None
        for event in trace:
            place = None
            while isinstance(event, events.SubAgentEvent):
                place, event = (event.call_id, event.agent), event.event
            match event:
                case events.ModelReplied():
                    self.tools |= {call.id: call.tool for call in event.calls}
                case events.RunStarted() if event.call is not None:
                    self.tools[event.call.id] = event.call.tool
                case events.HookVerdict(point="before_tool", verdict="Deny" | "HandOver"):
                    self.vetoes[event.call_id or ""] = event
                case events.ApprovalRequested():
                    self.questions[event.call_id] = event
                case events.ApprovalDecided():
                    self.decided.add(event.call_id)
                case events.ToolFinished():
                    self.results[event.call_id] = event
                case events.RunStopped():
                    self.stops[place] = event
                case events.HookFailed():
                    self.failed_hook = event.hook

    @property
    def made(self) -> set[str]:
        return {call_id for call_id, result in self.results.items() if result.status != "not_run"}


def compare(recorded: Iterable[events.Event], replayed: Outcome[Any]) -> Finding:
    """The gravest difference."""
    then, now = _Story(recorded), _Story(replayed.trace)
    if None not in then.stops:
        return Finding("not_replayed", "its ledger has no ending")
    return next(_differences(then, now, replayed), Finding("unchanged"))


def _differences(then: _Story, now: _Story, outcome: Outcome[Any]) -> Iterator[Finding]:
    was = then.stops[None]
    if outcome.reason is StopReason.CRASHED and was.reason is not StopReason.CRASHED:
        cause = f"the hook {now.failed_hook} failed" if now.failed_hook else "the replay crashed"
        yield Finding("not_replayed", cause, outcome.detail)
    yield from _denials(then, now, outcome.reason in _VETOES and outcome.reason is not was.reason)
    for call in outcome.pending:
        if call.kind == "input":
            continue
        if call.id in then.decided or call.id not in then.questions or not was.reason.is_pause:
            is_refused = "may not decide" in outcome.detail
            cause = f"{call.tool}, since its approver is now refused" if is_refused else call.tool
            yield Finding("asked", cause, outcome.detail if is_refused else call.reason)
    yield from _cuts(then, now)
    if outcome.detail.startswith(_LEFT) and outcome.detail != was.detail:
        detail = outcome.detail.removeprefix(_LEFT)
        yield Finding("diverged", f"it had stopped as {was.reason}", detail)
    if outcome.reason is not was.reason:
        yield Finding("diverged", f"{was.reason} would be {outcome.reason}", outcome.detail)
    for call_id, question in then.questions.items():
        if call_id not in now.questions and call_id in now.made:
            yield Finding("unasked", question.tool, question.reason)


def _denials(then: _Story, now: _Story, is_newly_fatal: bool) -> Iterator[Finding]:
    for call_id, veto in reversed(now.vetoes.items()):
        if call_id not in then.vetoes or is_newly_fatal:
            yield Finding("denied", f"{now.tools[call_id]}, by {veto.hook}", veto.detail)
    made = then.made
    for call_id, result in now.results.items():
        is_refused = result.status == "not_run" and not result.result.startswith(_NO_DENIALS)
        if is_refused and call_id in made:
            yield Finding("denied", result.tool, result.result)


def _cuts(then: _Story, now: _Story) -> Iterator[Finding]:
    did_less = bool(then.made - now.made)
    for place, stop in sorted(now.stops.items(), key=lambda item: item[0] is not None):
        if stop.reason not in _CUTS:
            continue
        was = then.stops.get(place, then.stops[None])
        is_same = (stop.reason, stop.limit) == (was.reason, was.limit)
        if not is_same or (place is None and (did_less or stop.usage.turns < was.usage.turns)):
            cause = str(stop.limit or stop.reason)
            yield Finding("cut_short", f"{cause}, in {place[1]}" if place else cause, stop.detail)
