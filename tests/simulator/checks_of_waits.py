"""Waits: what people and jobs answered, against what the tools did and the models were told."""

import re
from collections import Counter

import checkrein
from checkrein import events

_ANSWER = re.compile(r"answer #\d+\.")
_ROUNDING = 1e-3


def _received(job):
    return [event for event in job.ledger if isinstance(event, events.InputReceived)]


def call_of(wait_id):
    """A call that waits again does so under another id."""
    return re.sub(r"_w\d+$", "", wait_id)


def _given(job):
    """The answers that may have counted."""
    counted = (each.decision for each in job.answers if each.entitled and not each.refused)
    return [each for each in counted if isinstance(each, checkrein.Answer)]


def answered_once(world, job):
    for wait_id, count in Counter(event.call_id for event in _received(job)).items():
        if count > 1:
            yield f"its ledger has {count} answers to {wait_id}"
    given = {(answer.call_id, answer.by) for answer in _given(job)}
    for event in _received(job):
        if event.by is not None and (event.call_id, event.by) not in given:
            yield f"its ledger has an answer to {event.call_id} that was refused, or never given"


def the_answer_is_the_result(world, job):
    """Unless a hook or a compaction can have changed it."""
    if world.has("compaction"):
        return
    ended_by = {event.call_id: event.by for event in _received(job)}
    plain = {r.call_id for r in job.tool_runs if r.wait and not r.agent.has_hook("after_tool")}
    shown = {
        (message.call_id, message.content)
        for call in job.model_calls
        for message in call.request.messages
        if message.call_id in plain and message.call_id in ended_by
    }
    for call_id, content in sorted(shown):
        allowed = ["no answer came"]
        if ended_by[call_id] is not None:
            own = [str(answer.result) for answer in _given(job) if answer.call_id == call_id]
            allowed = _ANSWER.findall(" ".join(own))
        if not any(text in content for text in allowed):
            yield f"the model was told {content!r} for {call_id}, and not one of {allowed}"


def not_run_again(world, job):
    for stretch in job.stretches.values():
        if not (stretch.outcome and stretch.outcome.persisted):
            continue
        made = {call_of(call.id) for call in stretch.outcome.pending if call.kind == "input"}
        for run in job.tool_runs:
            is_again = run.began > stretch.stopped and call_of(run.call_id) in made
            is_stale = run.stretch.host in job.losers and run.stretch.asked < stretch.stopped
            if is_stale and not run.tool.repeat:  # its host has yet to learn that it lost the run
                continue
            if is_again and not run.agent.has_hook("after_tool"):  # which may ask for a retry
                yield f"{run.tool.name} ran again after its pause was stored"


def timers_are_never_early(world, job):
    """Neither the timer nor the expiry of a pause that waits for input alone."""
    if world.counts["clock_jump"]:
        return
    ((_, epoch),) = world.loop.offsets
    waiting = set()
    for event in job.ledger:
        over = set()
        if isinstance(event, events.InputRequested):
            waiting.add(event.call_id)
        elif isinstance(event, events.InputReceived):
            waiting.discard(event.call_id)
            over = {event.call_id} if event.by is None else over
        elif isinstance(event, events.RunStopped) and "for input expired" in event.detail:
            over = waiting
        for wait_id in sorted(over):
            runs = [run for run in job.tool_runs if run.call_id == wait_id and run.wait]
            due = min(run.ended.time + (run.wait.seconds or 0) for run in runs)
            if event.at - epoch < due - _ROUNDING:
                yield f"{wait_id} was given up at {event.at - epoch:g}, and was due at {due:g}"
