"""Conversations: what each run's ending left in one, and what the next run's model was sent."""

import re

from checkrein import events
from simulator.checks_of_waits import call_of
from simulator.conversations import turns_beside
from simulator.facts import NEVER
from simulator.world import masked

_NUMBERED = re.compile(r"\[redacted-\d+\]")


def _texts(messages):
    """The same before and after any redaction."""
    return [(m.role, masked(m.content), m.call_id, [c.id for c in m.calls]) for m in messages]


def _has_shortened(job):
    outcomes = [stretch.outcome for stretch in job.stretches.values() if stretch.outcome]
    trace = job.ledger + [event for outcome in outcomes for event in outcome.trace]
    return any(isinstance(event, events.Compacted) for event in trace)


def one_run_at_a_time(world, job):
    for other in turns_beside(world, job) if job.writes else ():
        if other.writes[0][0] < job.writes[0][0] < other.closed:
            yield f"it was stored while {other.plan.name} was open in its conversation"


def turns_are_kept(world, job):
    if job.after is None:
        return
    before, after = _texts(job.before), _texts(job.after)
    if after[: len(before)] != before and not _has_shortened(job):
        yield "its ending changed what earlier runs had left in its conversation"
    prompts = [text for _, text, _, _ in after if text.startswith("Go, ")]
    if len({text[:6] for text in prompts}) < len(prompts):
        yield f"its conversation has a prompt twice: {prompts}"
    for outcome in (stretch.outcome for stretch in job.stretches.values()):
        if outcome and outcome.persisted and not outcome.pending:
            given = _texts(outcome.messages)
            if after[: len(given)] != given and "[withheld" not in repr(outcome.messages):
                yield "its conversation lacks messages that its outcome has"
    is_last = all(
        other.closed < job.closed or other.after is None for other in turns_beside(world, job)
    )
    if is_last and job.erased == NEVER and _texts(job.messages) != after:
        yield "its conversation does not read as its ending left it"


def the_model_sees_earlier_turns(world, job):
    """All but the notices that held for one exchange."""
    if not job.before or _has_shortened(job) or job.erased < NEVER:
        return
    wanted = _texts(m for m in job.before if not m.notice or m.content.startswith("These calls"))
    for call in job.model_calls:
        if call.agent is job.plan and not call.request.summarising:
            sent = iter(_texts(call.request.messages))
            if missing := next((text for text in wanted if text not in sent), None):
                yield f"its model was not sent {missing}"


def effects_are_told(world, job):
    """A call that may have changed the world has a result that does not deny it, or is listed."""
    if job.after is None:
        return
    results = {m.call_id: m for m in job.after if not m.content.startswith("Not run")}
    applied = {e.call_id for e in (job.final.effects if job.final else ()) if e.status == "applied"}
    applied -= {event.call_id for event in job.ledger if isinstance(event, events.EffectSettled)}
    lists = " ".join(m.content for m in job.after if m.content.startswith("These calls"))
    for run in job.tool_runs:
        if run.tool.repeat and (run.applied < NEVER or run.cleared == NEVER):
            listed = rf"- {run.tool.name} .*{run.note.split()[0]}\b.*: (applied|unknown)"
            result = results.get(call_id := call_of(run.call_id))
            is_shown = result and not (result.failed and run.returned and call_id in applied)
            if not (is_shown or re.search(listed, lists)):
                yield f"its conversation does not tell of {run.tool.name}({run.n}, {run.note!r})"


def placeholders_keep_their_meaning(world, job):
    """A secret in a new prompt never gets the number that stands for one of an earlier run."""
    taken = set(_NUMBERED.findall(" ".join(message.content for message in job.before)))
    for event in job.ledger[:1] if taken else ():
        if reused := taken & set(_NUMBERED.findall(event.prompt)):
            yield f"its prompt has {min(reused)}, which an earlier run gave to a value of its own"
