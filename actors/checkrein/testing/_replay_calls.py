"""Today's policy on each call, and the record in place of tools and sub-agents."""

import re
from functools import partial
from typing import Any

import msgspec
from msgspec.structs import replace

from checkrein import events
from checkrein._loop import arguments, budgets
from checkrein._loop import protocol as p
from checkrein._loop.machine import Machine
from checkrein._loop.redaction import clean_value, unnumbered
from checkrein._loop.scanning import PLACEHOLDER
from checkrein._loop.state import Call, Preview
from checkrein._workers.clearer import OVER_QUOTA
from checkrein.hooks._points import ToolResult
from checkrein.hooks._verdicts import Deny, Retry
from checkrein.stores import EffectRecord
from checkrein.testing._replay_policy import Caller, perform
from checkrein.testing._replay_record import Entry, ToolAttempt
from checkrein.testing._replay_stretch import Stretch

_UNREAD = "the arguments", "invalid arguments"
_FAULTS = "the preview of", "the quota"
_HALTED = " is halted (halt "
_APPLIED = "Not run: this was already applied. Its result was: "
_IN_DOUBT = re.compile(r"Not run: (?:Run (.*)|Another run) began this \S+, and its result is not")
_BY_THE_LOOP = re.compile(
    r"denied by policy|there is no tool|invalid arguments|it repeats|a person (has )?declined"
    r"|the run stopped|the conversation was handed|this was already applied"
    r"|\S+ has been called as often|.* began this \S+, and its result is not"
)
"""The refusals that a replay works out afresh."""
_UNKNOWN = ". It is unknown whether this was applied."
_REJECTED = "A hook rejected the result."


def judge(s: Stretch, job: p.Vet | p.Parse | p.Tailor) -> None:
    """The ledger has no event for this work, so it is done just before the one that followed."""

    async def work() -> None:
        if s.is_stopping:
            return s.never_began(job)
        state, s.playback.unplayed = s.m.state, place
        caller = Caller(s.m.plan, state.run_id, state.owner, s.playback.deps, s.hear)
        if isinstance(job, p.Vet):
            return s.hear(await _vet(s, caller, job))
        if isinstance(job, p.Parse):
            return s.hear(await perform(caller, job))
        report = await perform(caller, replace(job, instructions=False))
        if isinstance(report, p.Tailored) and job.instructions:
            report = replace(report, instructions=s.track.instructions)
        return s.hear(report)

    place = s.next_step()
    s.expect(job, place, work, partial(s.never_began, job))


def review(s: Stretch, job: p.Consult) -> None:
    """The recorded result is as the `after_tool` hooks left it. Only their `Retry` is played."""
    assert isinstance(job.subject, ToolResult)
    is_retried = _attempt(s, s.m.call(job.subject.call.id)).is_retried
    s.playback.soon(partial(s.hear, p.Judged(job.id, None, Retry() if is_retried else None)))


def clear(s: Stretch, job: p.Clear) -> None:
    if held := _clearance(s, job, s.m.call(job.call_id)):
        s.expect(job, held[0], partial(s.hear, held[1]), partial(s.never_began, job))
    else:
        s.playback.soon(partial(s.hear, p.Cleared(job.id)))


def intend(s: Stretch, job: p.Intend) -> None:
    assert job.intent is not None
    call, earlier = s.m.call(job.intent.call_id), None
    if (result := _attempt(s, call).result).startswith(_APPLIED):
        earlier = replace(job.intent, status="applied", result=result.removeprefix(_APPLIED))
    elif other := _IN_DOUBT.match(result):
        earlier = EffectRecord("", other[1] or "", "", call.tool, "", "unknown")
    s.playback.soon(partial(s.hear, p.Intended(job.id, earlier)))


def execute(s: Stretch, job: p.Execute) -> None:
    call = s.m.call(job.call_id)
    if not _was_made(s, job, call):
        return
    attempt = _attempt(s, call)
    cut = partial(s.hear, p.CutShort(job.id, call.tool, began=True))
    if attempt.wait is not None:
        asked = attempt.wait.event
        seconds = asked.due_at and asked.due_at - asked.at
        waits = p.ToolWaits(job.id, asked.reason, seconds, asked.is_question)
        return s.expect(job, attempt.wait.place, partial(s.hear, waits), cut, began=True)

    def finish() -> None:
        if not attempt.is_answered:
            s.leave(f"the record has no result of {_shown(call)}")
        s.hear(_result(job, call, attempt))

    place = attempt.finished.place if attempt.finished else s.record.end
    return s.expect(job, place, finish, cut, began=True)


def delegate(s: Stretch, job: p.Delegate) -> None:
    call = s.m.call(job.call_id)
    track = _attempt(s, call).child

    def begin() -> None:
        if s.is_stopping:
            return s.never_began(job)
        assert track is not None and call.child is not None
        call.child.nonce = job.state.nonce = track.nonce or job.state.nonce
        plan = s.m.plan.children[job.tool]
        s.children[job.id] = Stretch(s.playback, track, job.state, plan, (s, job))
        return s.children[job.id].open(job.opening)

    is_new = isinstance(job.opening, p.Start)
    has_more = track is not None and (is_new or track.steps[-1] >= s.playback.place)
    if not has_more and (held := _clearance(s, job, call)):  # at its start, or after a pause
        s.expect(job, held[0], partial(s.hear, held[1]), partial(s.never_began, job))
    elif not is_new:
        s.playback.soon(begin)
    elif _was_made(s, job, call):
        assert track is not None
        s.expect(job, track.started.place, begin, partial(s.never_began, job))


def is_same(m: Machine, tool: str, given: dict[str, Any], recorded: Any) -> bool:
    """Whether an event is about this call. What a hook wrote in has a placeholder of its own."""
    texts = (
        unnumbered(msgspec.json.encode(each, order="sorted").decode())
        for each in (given, clean_value(m, recorded.arguments))
    )
    return tool == recorded.tool and len(set(texts)) == 1


async def _vet(s: Stretch, caller: Caller, job: p.Vet) -> p.Report:
    calls = [s.m.call(call_id) for call_id, _, _ in job.calls]
    refusals = {call.id: _refusal(s, call) or "" for call in calls}
    unread = {key: why for key, why in refusals.items() if why.startswith(_UNREAD)}
    report = await perform(caller, replace(job, problems=job.problems | unread))
    if not isinstance(report, p.Vetted):
        return report
    found = zip(calls, report.assessments, strict=False)
    return p.Vetted(job.id, [_amended(s, c, each, refusals[c.id]) for c, each in found])


def _amended(s: Stretch, call: Call, found: p.Assessment, refusal: str) -> p.Assessment:
    """With what the record knows of a call that needs approval."""
    if not found.fingerprint or not (found.ask is not None or s.m.plan.tools[found.tool].approval):
        return found
    if asked := [q.event for q in s.record.call(call.id).questions if _number(q) > call.questions]:
        return replace(found, preview=_preview(asked[0]))
    if call.questions:
        return found
    if refusal.startswith(_FAULTS):  # nobody was asked, since it could not have run
        return p.Assessment(found.tool, found.arguments, problem=refusal)
    if _HALTED in refusal:
        veto = Deny(refusal.removeprefix("denied by policy: "), stop=False)
        return p.Assessment(found.tool, found.arguments, veto=veto)
    if "function raised" in (found.ask or "") and PLACEHOLDER.search(found.arguments):
        return replace(found, ask=None)
    return found


def _refusal(s: Stretch, call: Call) -> str | None:
    """Why the call was refused, if a replay cannot tell: as for a halt, or unreadable arguments."""
    attempt = _attempt(s, call)
    if not (attempt.finished and attempt.is_answered) or attempt.finished.event.status != "not_run":
        return None
    why = attempt.result.removeprefix("Not run: ").partition("\nIts call ")[0]
    if why.startswith(budgets.USED_UP.lower()):  # a lost host's calls count too
        is_same_budget = s.slack("tool_calls") == s.slack("cost") == 0
        return why if is_same_budget and s.record.is_recovered else None
    if s.record.is_recovered and " has been called as often " in why:  # likewise
        return why
    if why.startswith("invalid arguments"):
        return why if PLACEHOLDER.search(call.arguments) else None
    return why if _HALTED in why or attempt.started or not _BY_THE_LOOP.match(why) else None


def _clearance(s: Stretch, job: p.Clear | p.Delegate, call: Call) -> tuple[int, p.Report] | None:
    """What held the call back as it was about to start, and where."""
    given, recorded = arguments.as_dict(call.arguments), s.record.call(call.id)
    for question in recorded.questions if isinstance(job, p.Clear) else ():
        asked, is_later = question.event, _number(question) > call.questions
        is_outside = call.questions or asked.reason.startswith(OVER_QUOTA)
        if is_later and is_outside and is_same(s.m, call.tool, given, asked):
            call.questions = _number(question) - 1
            return question.place, p.Cleared(job.id, asked.reason, _preview(asked))
    if (why := _refusal(s, call)) is None or (finished := _attempt(s, call).finished) is None:
        return None
    is_fault = why.startswith(_FAULTS) and isinstance(job, p.Clear)
    return finished.place, p.Cleared(job.id, problem=why) if is_fault else p.Refused(job.id, why)


def _preview(question: events.ApprovalRequested) -> Preview | None:
    return None if question.preview is None else Preview(question.preview, "")


def _number(question: Entry[events.ApprovalRequested]) -> int:
    version = re.search(r"_v(\d+)$", question.event.call_id)
    return int(version[1]) if version else 1


def _was_made(s: Stretch, job: p.Job, call: Call) -> bool:
    """If the record has no such call, the replay ends where that shows."""
    attempt, given = _attempt(s, call), arguments.as_dict(call.arguments)
    started, finished = attempt.started, attempt.finished
    if started is not None and not is_same(s.m, call.tool, given, started.event):
        places = [started.place]
    elif attempt.child is not None and isinstance(job, p.Delegate):
        return True
    elif finished.event.status == "not_run" if finished else started is None:
        asked = [q.place for q in s.record.call(call.id).questions if _number(q) > call.questions]
        places = [*asked, finished.place if finished else s.record.end]
    elif attempt.child is not None or isinstance(
        job, p.Delegate
    ):  # the tool is of another kind now
        places = [finished.place if finished else s.record.end]
    else:
        return True

    def leave() -> None:
        s.leave(f"the record has no result of {_shown(call)}")
        s.never_began(job)

    s.expect(job, min(places), leave, partial(s.never_began, job))
    return False


def _result(job: p.Execute, call: Call, attempt: ToolAttempt) -> p.Report:
    status, text = attempt.finished and attempt.finished.event.status, attempt.result
    if status == "ok" or (attempt.is_retried and text == _REJECTED):
        return p.ToolReturned(job.id, "returned", text)
    if status == "failed":
        return p.ToolReturned(job.id, "not_applied", text)
    if call.effect and attempt.is_answered:
        return p.ToolReturned(job.id, "raised", text.removesuffix(_UNKNOWN))
    return p.CutShort(job.id, call.tool, began=True)


def _attempt(s: Stretch, call: Call) -> ToolAttempt:
    return s.record.call(call.id).attempts[call.attempt]


def _shown(call: Call) -> str:
    return f"{call.tool} {call.arguments[:200]}"
