"""A call whose tool returned `Wait`: it has been made, and its result comes from outside."""

from msgspec.structs import replace

from checkrein import events
from checkrein._loop import arguments, effects, results, transcript, waits, writes
from checkrein._loop.machine import Machine
from checkrein._loop.protocol import Execute, ToolWaits
from checkrein._loop.redaction import clean, clean_names, clean_result
from checkrein._loop.state import Call
from checkrein._outcome import PendingCall
from checkrein._vocabulary.waiting import Received


def requested(m: Machine, job: Execute, report: ToolWaits) -> None:
    call, reason = m.call(job.call_id), transcript.capped(clean(m, report.reason))
    due_at = None if report.seconds is None else m.now + report.seconds
    call.running, call.reserved = False, None
    awaited, shown = waits.expect(call, reason, due_at), arguments.as_dict(call.arguments)
    m.state.trace.append(
        events.InputRequested(
            m.now, awaited.id, call.tool, shown, reason, due_at, report.is_question
        )
    )
    if call.effect:
        effects.mark(m, call, "applied", "It was begun, and no answer has come.")
    writes.note_change(m)


def receive(m: Machine, asker: Machine, call: Call, asked: PendingCall, answer: Received) -> None:
    """Keep an answer until the run goes on: with the call, or for the sub-agent that asked."""
    content = transcript.capped(clean_result(asker, answer.content, answer.is_json))
    answer = replace(answer, content=content, is_json=False)
    answer = replace(answer, documents=clean_names(asker, answer.documents))
    received = events.InputReceived(m.now, asked.id, asked.tool, answer.by, answer.fingerprint)
    m.state.trace.append(received)
    waits.end(call, asked.id)
    if call.child is None:
        call.received = answer
    else:
        call.child.answers += (answer,)


def conclude(m: Machine) -> None:
    """Treat each answer as if its tool had just returned it."""
    for call in m.state.batch:
        if (answer := call.received) is not None:
            call.running = True
            results.conclude(m, call, "ok", answer.content, (*answer.images, *answer.documents))
