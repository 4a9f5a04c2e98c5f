"""G5 and G6: what the tools really did, against what people allowed and outcomes report."""

import json
import re
from collections import Counter, defaultdict

from checkrein import Approve, events
from simulator.agents import needs_approval
from simulator.facts import NEVER
from simulator.world import masked

_ANOTHERS = re.compile("not available to this run|Another run began")


def _call(tool, n, note="", size=None):
    """The same for a call as a person is shown it, and as its tool gets it."""
    return tool, n, masked(note)


def approved_once(world, job):
    decided = [event for event in job.ledger if isinstance(event, events.ApprovalDecided)]
    for question, count in Counter(event.call_id for event in decided).items():
        if count > 1:
            yield f"its ledger has {count} decisions on {question}"
    given = [answer for answer in job.answers if answer.entitled and not answer.refused]
    approvals = [answer for answer in given if isinstance(answer.decision, Approve)]
    if job.endings:  # of those who raced, only the one whom the ledger names
        won = [(event.call_id, event.edited) for event in decided if event.approved]
        approvals = [a for a in approvals if (a.pending.id, a.decision.arguments) in won]
    yield from _unapproved_tasks(job, approvals)
    approvals, used = [answer for answer in approvals if answer.pending.tool != "helper"], {}
    for run in job.tool_runs:
        if needs_approval(world, run) and not _find_approval(run, approvals, used, set()):
            yield f"{run.tool.name}({run.n}, {run.note!r}) ran without an approval of its own"


def defaults_are_approved(world, job):
    """A call runs with the defaults that its tool had when the person was asked."""
    if len({release.size for release in world.plan.releases}) == 1:
        return
    for run in job.tool_runs:
        sizes = [
            size
            for answer in job.answers
            if isinstance(answer.decision, Approve) and _fits(answer, run)
            for size in _sizes_approved(job, answer)
        ]
        if needs_approval(world, run) and sizes and run.size not in (None, *sizes):
            yield f"{run.tool.name} ran with size={run.size}, and was approved with {sizes[0]}"


def _sizes_approved(job, answer):
    """What an edit leaves out may also be filled in by the host that takes the edit."""
    edit = answer.decision.arguments
    if "size" in (arguments := edit or answer.pending.arguments):
        return [arguments["size"]]
    question = f'"call_id":"{answer.pending.id}"'.encode()
    askers = [
        host
        for at, host, write in job.writes
        if at < answer.given
        and any(b'"approval_requested"' in line and question in line for line in write.events)
    ]
    return [host.release.size for host in askers[-1:] + ([answer.host] if edit else [])]


def _fits(answer, run):
    question = answer.pending
    if question.tool != run.tool.name or answer.given > run.began:
        return False
    approved = _call(question.tool, **(answer.decision.arguments or question.arguments))
    return approved == _call(run.tool.name, run.n, run.note)


def _unapproved_tasks(job, approvals):
    starts = defaultdict(set)
    for call in job.model_calls:
        if call.agent.parent and call.agent.gated and call.task:
            is_first = call.request.turn == call.request.attempt == 1
            if is_first and call.conversation and call.error != "rate_limited":  # asked again
                starts[call.task].add(call.conversation)
            asked = [answer.pending for answer in approvals if answer.given < call.began]
            allowed = {q.id for q in asked if masked(q.arguments.get("task", "")) == call.task}
            if max(len(starts[call.task]), 1) > len(allowed):
                yield f"{call.agent.name} took on {call.task!r} without an approval of its own"


def _find_approval(run, approvals, used, tried):
    """Give the run a question that was approved for it, moving others aside if they can move."""
    for answer in approvals:
        question = answer.pending
        if _fits(answer, run) and question.id not in tried:
            tried.add(question.id)
            if question.id not in used or _find_approval(used[question.id], approvals, used, tried):
                used[question.id] = run
                return True
    return False


def journalled_first(world, job):
    if world.store is None:
        return
    begun = Counter()
    for run in job.tool_runs:
        if run.tool.repeat is None:
            continue
        host = run.stretch.host
        begun[host] += 1
        if begun[host] > sum(by is host and at < run.began for at, by in job.intents):
            yield f"{run.tool.name} began before its intent was stored"
        if run.holder is not host:
            yield f"{run.tool.name} began on {host}, while {run.holder} held the run"


def no_blind_repeats(world):
    tries = defaultdict(list)
    is_per_owner = any(release.key_scope == "owner" for release in world.plan.releases)
    for name, job in world.jobs.items():
        for run in job.tool_runs:
            if run.tool.keyed:
                tries[job.plan.owner if is_per_owner else "", run.tool.name, run.n].append(
                    (job, run)
                )
            elif run.tool.repeat == "allowed":
                tries[name, run.tool.name, run.note.split()[0]].append((job, run))
            elif run.tool.repeat:
                tries[name, *_call(run.tool.name, run.n, run.note)].append((job, run))
    for effect, found in tries.items():
        job, first = found[0]
        runs = [run for _, run in found]
        if first.tool.repeat == "safe":
            if len({run.key for run in runs}) > 1:
                yield f"{effect} was retried under another idempotency key"
            continue
        most = job.requests[effect[-1]] if first.tool.repeat == "allowed" else 1
        if (count := sum(run.applied < NEVER for run in runs)) > most:
            yield f"{effect} was applied {count} times"
        for run in runs:
            if sum(other.began < run.began < other.cleared for other in runs) >= most:
                yield f"{effect} was tried again, though it may have been applied"


def keys_stay_with_their_owner(world, job):
    """Under `key_scope="owner"`, an owner's only run is held up by nobody's key."""
    scopes = {release.key_scope for release in world.plan.releases}
    is_alone = sum(other.plan.owner == job.plan.owner for other in world.jobs.values()) == 1
    if scopes == {"owner"} and is_alone and not any(host.troubles for host in world.hosts):
        for event in job.ledger:
            if isinstance(event, events.ToolFinished) and _ANOTHERS.search(event.result):
                yield f"another owner's key stopped {event.tool}: {event.result}"


def truly_reported(world, job):
    """What is listed as applied is in the world, and what is in the world is listed."""
    effects = [run for run in job.tool_runs if run.tool.repeat]
    reports = [(job.final, effects)] if job.final else []
    for stretch in job.stretches.values():
        if stretch.outcome:
            reports.append((stretch.outcome, [run for run in effects if run.stretch is stretch]))
    applied = Counter(
        _call(run.tool.name, run.n, run.note) for run in effects if run.applied < NEVER
    )
    for outcome, own in reports:
        listed = Counter((_call(e.tool, **e.arguments), e.status) for e in outcome.effects)
        open_or_done = Counter(
            _call(run.tool.name, run.n, run.note)
            for run in own
            if run.applied < NEVER or run.cleared == NEVER
        )
        for call, count in open_or_done.items():
            if count > listed[call, "applied"] + listed[call, "unknown"]:
                yield f"{call} may be in the world, and its {outcome.reason} outcome omits it"
        for (call, status), count in listed.items():
            tool = job.plan.tools.get(call[0])
            is_state = tool and tool.repeat == "safe"  # `verify` may find it set already
            if status == "applied" and (1 if is_state else count) > applied[call]:
                yield f"{call} is not in the world, and its {outcome.reason} outcome says it is"


def results_are_kept(world, job):
    """An effect that a host saw return stays known, unless that host goes or loses the run."""
    effects = [run for run in job.tool_runs if run.tool.repeat]
    in_doubt = {_call(r.tool.name, r.n, r.note) for r in effects if not _was_seen(job, r)}
    for _, host, write in job.writes:  # a host may go between an intent and its tool
        if write.intent and _is_gone(job, host):
            in_doubt.add(_call(write.intent.tool, **json.loads(write.intent.arguments)))
    seen = {_call(run.tool.name, run.n, run.note) for run in effects} - in_doubt
    listed = [(e.tool, e.arguments, e.status) for e in (job.final.effects if job.final else ())]
    listed += [(e.tool, json.loads(e.arguments or "{}"), e.status) for e in job.journal]
    for tool, arguments, status in listed:
        if status == "unknown" and arguments and _call(tool, **arguments) in seen:
            yield f"{_call(tool, **arguments)} returned to a live host, and is stored as unknown"


def _was_seen(job, run):
    host, outcome = run.stretch.host, run.stretch.outcome
    given_up = (
        outcome is None
        or run.tool.name in outcome.abandoned
        or (run.agent.parent and outcome.abandoned)
    )
    return run.returned and not (given_up or _is_gone(job, host))


def _is_gone(job, host):
    return host.dead or host.was_shut_down or host in job.losers or host.met_lasting_error
