"""How a stretch begins: with a prompt, or with what the calls were waiting for."""

from collections.abc import Sequence

from msgspec.structs import replace

from checkrein import events
from checkrein._loop import (
    arguments,
    batches,
    budgets,
    denial,
    direct,
    ending,
    inputs,
    notices,
    replies,
    results,
    tailoring,
    transcript,
    turns,
    vetting,
    waits,
    writes,
)
from checkrein._loop.machine import Bill, Machine
from checkrein._loop.moves import STAGE
from checkrein._loop.protocol import Consult, Judged, Resume, Start, Tailored
from checkrein._loop.redaction import (
    clean,
    clean_instructions,
    clean_names,
    clean_value,
    cleaning,
    cleaning_names,
    cleaning_value,
)
from checkrein._loop.scanning import Work, at_once
from checkrein._loop.state import Call
from checkrein._outcome import PendingCall
from checkrein._vocabulary.conversation import Message
from checkrein._vocabulary.decisions import Approve, Decision
from checkrein._vocabulary.reasons import StopReason
from checkrein._vocabulary.weight import weight
from checkrein.hooks._points import Point, StateChange
from checkrein.hooks._verdicts import Deny, HandOver
from checkrein.models import Reply


def start(m: Machine, message: Start) -> None:
    state = m.state
    state.context_tokens = m.plan.fixed_tokens
    draft = message.call and replies.draft_of(m, Reply(calls=(message.call,)), Bill())
    call, untold = (draft.message.calls[0], {}) if draft else (None, notices.due(m))
    if message.history:
        notices.take_history(state, *_history(m, message), untold)
    prompt = direct.as_prompt(call) if call else clean(m, message.prompt)
    state.trace.append(
        events.RunStarted(
            m.now,
            state.agent,
            prompt,
            state.owner,
            state.budget,
            state.requester,
            message.reference,
            message.conversation,
            m.plan.digest,
            message.fingerprint,
            call,
            message.agent_budget,
        )
    )
    documents = message.documents and clean_names(m, message.documents)
    transcript.append(state, Message("user", prompt, images=message.images, documents=documents))
    for text, kind in untold.items():
        transcript.notify(m, kind, text)
    state.task = len(message.history), len(state.messages)
    for later in message.sequel:
        transcript.append(state, _cleaned(m, later), weight(str(later.calls or "")))
    if draft:
        transcript.append(state, draft.message)
        state.batch = draft.batch
    else:
        state.structured = m.plan.output_schema is not None
    if m.plan.hooks:
        m.change = StateChange("start", None, prompt)
    if m.store_is_shared or message.conversation is not None:
        writes.begin(m, checkpointed=m.store_is_shared and m.plan.durable)


def resume(m: Machine, message: Resume) -> None:
    """Record the decisions and answers, which the gate has matched to pending calls."""
    state = m.state
    state.ending = None
    pending = {asked.id: (call, asked) for call, asked in waits.open_ones(state)}
    for answer in message.answers:
        call, asked = pending.pop(answer.call_id)
        inputs.receive(m, asker_of(m, asked), call, asked, answer)
    for decision in message.decisions:
        _decide(m, *pending.pop(decision.call_id), decision)
    if state.ending is None and pending:
        batches.pause(m)
    else:
        writes.end_pause(m)
        m.change = StateChange("resume", decisions=state.decisions)
        if state.ending is None and m.store_is_shared:
            writes.begin(m, checkpointed=True)


def expire(m: Machine) -> None:
    m.expired = True
    is_input = waits.pause_for(m.state).reason is StopReason.AWAITING_INPUT
    detail = f"The request for {'input' if is_input else 'approval'} expired"
    ending.stop(m, StopReason.ESCALATED_TO_PERSON, detail)


def admitted(m: Machine) -> None:
    if m.stage == "queued":
        m.stage, m.instructions = STAGE[m.stage]["admit"], clean_instructions(m)
        if not _announce(m, "before_state_change"):
            _changed(m)


def judged(m: Machine, job: Consult, report: Judged) -> None:
    if isinstance(report.verdict, Deny) and not m.state.turn:
        denial.drop_unseen(m.state)
    if isinstance(report.verdict, Deny | HandOver):
        ending.veto(m, report.verdict)
    elif m.state.ending is None:
        _changed(m) if job.point == "before_state_change" else _tailor(m)


def tailored(m: Machine, report: Tailored) -> None:
    if m.state.ending is None:
        tailoring.adopt(m, report)
        _act(m)


def asker_of(m: Machine, asked: PendingCall) -> Machine:
    """The run under the plan of the sub-agent that asked, which may redact more."""
    plan = m.plan
    for tool in asked.path:
        plan = plan.children.get(tool, plan)
    return replace(m, plan=plan, root=m.root or m)


def _announce(m: Machine, point: Point) -> bool:
    if point not in m.plan.hooks:
        return False
    assert m.change is not None
    m.send(Consult(m.job_id(), point, m.change, budgets.remaining(m.state), closing=False))
    return True


def _changed(m: Machine) -> None:
    if m.state.decisions or (m.state.batch and _was_answered(m)):
        m.state.decisions = ()
        m.state.trace.append(events.RunResumed(m.now, m.plan.digest))
    if not _announce(m, "after_state_change"):
        _tailor(m)


def _tailor(m: Machine) -> None:
    _act(m) if m.plan.tailoring is None else tailoring.ask(m, m.plan.tailoring)


def _was_answered(m: Machine) -> bool:
    """Since it last went on."""
    marks = (
        e for e in reversed(m.state.trace) if type(e) in (events.InputReceived, events.RunResumed)
    )
    return type(next(marks, None)) is events.InputReceived


def _act(m: Machine) -> None:
    if not m.state.batch:
        return turns.begin(m)
    for call in m.state.batch:
        if call.running:  # an effect that a lost host had in flight
            results.doubt(m, call, results.HOST_LOST)
    inputs.conclude(m)
    return vetting.begin(m, vetting.waiting(m))


def _decide(m: Machine, call: Call, asked: PendingCall, decision: Decision) -> None:
    """Trace a decision and act on it, or keep it for the sub-agent that asked."""
    state, edited, reason = m.state, None, ""
    asker = asker_of(m, asked)
    if isinstance(decision, Approve):
        edited = clean_value(asker, decision.arguments)
        decision = replace(decision, arguments=edited)
    else:
        reason = clean(asker, decision.reason)
        decision = replace(decision, reason=reason)
    state.decisions += (decision,)
    verdict = isinstance(decision, Approve), decision.by, decision.roles, edited, reason
    state.trace.append(
        events.ApprovalDecided(m.now, asked.id, asked.tool, asked.arguments, *verdict)
    )
    because = f": {reason}" if reason else ""
    if not isinstance(decision, Approve) and decision.stop:
        if call.child is None:
            budgets.release(state, call)
        detail = clean(m, f"{decision.by} declined {asked.tool}") + because
        ending.stop(m, StopReason.ESCALATED_TO_PERSON, detail)
    if asked.path:
        waits.end(call, asked.id)
        assert call.child is not None
        call.child.decisions += (decision,)
    elif isinstance(decision, Approve):
        edit = None if edited is None else arguments.as_text(edited)
        waits.approve(call, decision.by, edit)
    else:
        (m.root or m).state.declined += (call.fingerprint,)
        budgets.refuse(m, call, f"a person declined this call{because}")


def cleaning_message(m: Machine, message: Message) -> Work[Message]:
    calls = []
    for call in message.calls:
        calls.append(replace(call, arguments=(yield from cleaning_value(m, call.arguments))))
    opaque = yield from cleaning_value(m, message.opaque)
    content = yield from cleaning(m, message.content)
    documents = yield from cleaning_names(m, message.documents)
    cleaned = replace(message, content=content, calls=(*calls,), opaque=opaque, documents=documents)
    return message if cleaned == message else replace(cleaned, opaque=None)


def _cleaned(m: Machine, message: Message) -> Message:
    return at_once(cleaning_message(m, message)) if m.plan.redactions else message


def _history(m: Machine, start: Start) -> tuple[Sequence[Message], Sequence[int]]:
    """Its clean messages, and their sizes. `ahead` has done both for a run that redacts."""
    if m.plan.redactions and not start.is_clean:
        assert m.scans is not None
        return m.scans.history, m.scans.sizes
    return start.history, start.sizes or [*map(transcript.added_by, start.history)]
