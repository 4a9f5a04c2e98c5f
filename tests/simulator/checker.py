"""Judges a finished simulation against docs/guarantees.md, from what the world saw of it.

Whatever a check lets pass is a limit stated on that page.
"""

from collections import Counter
from typing import NamedTuple

from checkrein import events
from simulator import (
    checks_of_conversations,
    checks_of_effects,
    checks_of_erasure,
    checks_of_halts,
    checks_of_handoffs,
    checks_of_pace,
    checks_of_privacy,
    checks_of_spending,
    checks_of_storage,
    checks_of_time,
    checks_of_waits,
    halts,
    previews,
    quotas,
    tailoring,
)
from simulator.facts import NEVER
from simulator.hosts import LONGEST_SHUTDOWN
from simulator.world import masked


class Violation(NamedTuple):
    guarantee: str
    text: str
    check: str = ""


def judge(world):
    found = [Violation(*complaint) for complaint in world.complaints]
    for guarantee, check in _OF_EACH_RUN:
        for name, job in world.jobs.items():
            found += [
                Violation(guarantee, f"{name}: {t}", check.__name__) for t in check(world, job)
            ]
    for guarantee, check in _OF_THE_WORLD:
        found += [Violation(guarantee, text, check.__name__) for text in check(world)]
    return found


def _outcomes(job):
    return [stretch.outcome for stretch in job.stretches.values() if stretch.outcome]


def one_ending(world, job):
    ended = [o for o in _outcomes(job) if o.persisted and not o.reason.is_pause]
    stops = [e for e in job.ledger if isinstance(e, events.RunStopped)]
    stops = [stop for stop in stops if not stop.reason.is_pause]
    reasons = {*job.endings, *(each.reason for each in ended + stops)}
    if job.final and not job.final.pending:
        reasons.add(job.final.reason)
    if len(reasons) > 1 or len(ended) > 1:
        yield f"it ended more than once: {sorted(map(str, reasons))}"
    if world.store and ended and not job.endings:
        yield "its outcome is marked as persisted, and the store has no ending"
    if job.endings and len(stops) != 1:
        yield f"its ledger has {len(stops)} endings"
    for outcome in _outcomes(job):
        last = [e for e in outcome.trace if isinstance(e, events.RunStopped)][-1:]
        if not last or last[0].reason != outcome.reason:
            yield f"the trace of its {outcome.reason} outcome ends otherwise"
    if job.plan.is_single_call and any(call.agent is job.plan for call in job.model_calls):
        yield "it is a single call, and its agent's model was asked"
    for act in job.model_calls + job.tool_runs:
        if act.began > act.stretch.stopped:
            yield f"it acted at {act.began.time:g}, after its outcome"


def repeats_agree(world, job):
    """Each repeat of a single call is given the one ending."""
    ended = [o for o in (*job.repeats, job.final) if o and o.persisted and not o.pending]
    if len(endings := {(str(o.reason), masked(str(o.output))) for o in ended}) > 1:
        yield f"repeats of its call were given {sorted(endings)}"


def true_cause(world, job):
    """A run ends for a cause of its own, and not for another run's."""
    troubled = any(host.troubles or host.freezes for host in world.hosts)
    shut_down = bool(world.counts["shutdown"] or world.counts["kill"])
    is_stopped = job.cancels or halts.first_against(world, job) < NEVER
    is_single = job.plan.is_single_call
    may_refuse = any(map(world.has, ("hooks", "halts", "quotas", "deploy")))
    may_refuse |= any(run.tool.max_calls for run in job.tool_runs)  # a lost attempt counts
    is_withdrawn = not all(all(each.enabled.values()) for each in job.stretches.values())
    excused = {
        "completed": (is_single and job.tool_runs) or any(c.answer for c in job.model_calls),
        "cancelled": is_stopped or shut_down or world.counts["caller_gives_up"],
        "crashed": troubled or shut_down,
        "policy_denied": is_single and (may_refuse or is_withdrawn),
        "escalated_to_person": world.has("expiry") or world.counts["clock_jump"],
    }
    for outcome in filter(None, [*_outcomes(job), job.final]):
        overtaken = outcome.reason == "crashed" and not outcome.persisted
        excuses = {outcome.reason, "claimed"} if overtaken else {outcome.reason}
        if not (excused.get(outcome.reason, True) or excuses & job.excuses):
            yield f"nothing explains why it ended {outcome.reason}: {outcome.detail}"


def outage_is_a_delay(world, job):
    """Only a lost host, or an error that waiting cannot cure, makes a durable run crash."""
    hosts = world.hosts
    excused = any(host.met_lasting_error or host.was_shut_down for host in hosts) or job.losers
    if job.plan.durable and not excused and "crashed" not in job.excuses:
        for outcome in filter(None, [*_outcomes(job), job.final]):
            overtaken = not outcome.persisted and (job.claims or any(h.dead for h in hosts))
            if outcome.reason == "crashed" and not overtaken and any(h.troubles for h in hosts):
                yield f"an outage alone ended it: {outcome.detail}"


def first_cause(world, job):
    for stretch in job.stretches.values():
        outcome = stretch.outcome
        if outcome is None or (outcome.reason == "crashed" and not outcome.persisted):
            continue
        first = min((cancel.asked for cancel in job.cancels), default=NEVER)
        first = min(first, halts.first_against(world, job))
        redacts = world.has("redaction") or stretch.host.release.redacts_more
        is_slow = redacts and world.has("thin_slices")
        is_unread = is_slow and (  # the veto's reason was still being redacted
            stretch.vetoed.time == first.time
            or stretch.host.was_frozen(stretch.vetoed.time, first.time)
        )
        if (
            outcome.reason == "cancelled"
            and stretch.vetoed < first
            and _is_plain(stretch)
            and not is_unread
        ):
            yield "a cancel took the place of the veto that came before it"
        for call in _calls_cut_short(job, stretch):
            rival = outcome.limit == "seconds" or (
                outcome.reason == "crashed" and stretch.host.was_troubled(0, stretch.stopped.time)
            )
            if call.agent is job.plan and outcome.reason != "cancelled" and not rival:
                yield f"cancelled at {call.interrupted.time:g}, it ended {outcome.reason}"


def _is_plain(stretch):
    return stretch.host.left_at > stretch.stopped.time


def _calls_cut_short(job, stretch):
    """The model calls that were in flight, and so the run still open, as its handle was used."""
    cancels = [cancel for cancel in job.cancels if cancel.stretch is stretch]
    return [
        call
        for cancel in cancels[:1]
        for call in job.model_calls
        if call.stretch is stretch and call.began < cancel.asked < min(call.ended, call.interrupted)
    ]


def usable_history(world, job):
    for call in job.model_calls:
        if problem := _unpaired(call.request.messages):
            yield f"the model was sent {problem}"
    for outcome in _outcomes(job):
        if problem := _unpaired(outcome.messages, may_wait=bool(outcome.pending)):
            yield f"its {outcome.reason} outcome has {problem}"


def _unpaired(messages, may_wait=False):
    waiting, ids = set(), Counter()
    for message in messages:
        if message.role == "tool":
            if message.call_id not in waiting:
                return f"a result for no open call, {message.call_id}"
            waiting.remove(message.call_id)
        elif waiting:
            return f"calls without a result, {sorted(waiting)}"
        else:
            waiting = {call.id for call in message.calls}
            ids.update(call.id for call in message.calls)
    told = [message.content for message in messages if message.content.startswith("Also")]
    if len(set(told)) < len(told):
        return "the same message from its user twice"
    if waiting and not may_wait:
        return f"calls without a result, {sorted(waiting)}"
    return "one id for two calls" if ids and max(ids.values()) > 1 else None


def cancels_interrupt(world, job):
    for stretch in job.stretches.values():
        for call in _calls_cut_short(job, stretch):
            asked = next(c.asked.time for c in job.cancels if c.stretch is stretch)
            over = min(call.ended, call.interrupted).time
            if over > asked and not stretch.host.was_frozen(asked, over):
                yield f"a cancel at {asked:g} left its model call running"


def watchers_close(world):
    for watcher in world.watchers:
        if watcher.closes != 1:
            yield f"an observer of {watcher.agent} was given {watcher.closes} outcomes"


def runtimes_close(world):
    for host in world.hosts:
        took = host.closed_at - host.left_at
        if took > LONGEST_SHUTDOWN and not host.was_frozen(host.left_at, host.closed_at):
            yield f"{host} took {took:g} seconds to close"


_OF_EACH_RUN = (
    ("G1", one_ending),
    ("G1", repeats_agree),
    ("G1", true_cause),
    ("G1", first_cause),
    ("G2", checks_of_time.stop_means_stop),
    ("G3", checks_of_time.deadlines_hold),
    ("G3", checks_of_time.crowds_are_wound_down),
    ("G4", checks_of_time.seconds_are_true),
    ("G4", checks_of_spending.budgets_hold),
    ("G4", checks_of_spending.retries_hold),
    ("G5", checks_of_effects.approved_once),
    ("G5", checks_of_effects.defaults_are_approved),
    ("G6", checks_of_effects.journalled_first),
    ("G6", checks_of_effects.truly_reported),
    ("G8", usable_history),
    ("G8", checks_of_storage.heads_have_their_parts),
    ("G8", checks_of_storage.pauses_are_stored_as_given),
    ("G8", checks_of_privacy.denied_is_gone),
    ("G1", checks_of_privacy.own_text_only),
    ("liveness", checks_of_privacy.own_agent_is_found),
    ("G1", outage_is_a_delay),
    ("G6", checks_of_effects.results_are_kept),
    ("clock", checks_of_time.wall_clock_is_followed),
    ("liveness", cancels_interrupt),
    ("liveness", checks_of_effects.keys_stay_with_their_owner),
    ("G5", tailoring.only_enabled_tools),
    ("G1", tailoring.instructions_are_kept),
    ("G9", checks_of_halts.no_intent_is_written),
    ("G9", checks_of_halts.nothing_starts),
    ("G9", checks_of_halts.no_sub_agent_starts),
    ("G9", checks_of_halts.nobody_is_admitted),
    ("G9", checks_of_halts.pauses_are_kept),
    ("G9", checks_of_halts.only_what_matches),
    ("G11", previews.nothing_stale_runs),
    ("G11", previews.each_call_shows_its_own),
    ("waits", checks_of_waits.answered_once),
    ("waits", checks_of_waits.the_answer_is_the_result),
    ("waits", checks_of_waits.not_run_again),
    ("waits", checks_of_waits.timers_are_never_early),
    ("hand-offs", checks_of_handoffs.the_conversation_is_handed_over),
    ("hand-offs", checks_of_handoffs.the_answer_is_the_named_agents),
    ("conversations", checks_of_conversations.one_run_at_a_time),
    ("conversations", checks_of_conversations.turns_are_kept),
    ("conversations", checks_of_conversations.the_model_sees_earlier_turns),
    ("conversations", checks_of_conversations.effects_are_told),
    ("conversations", checks_of_conversations.placeholders_keep_their_meaning),
    ("erasure", checks_of_erasure.nothing_is_left),
    ("erasure", checks_of_erasure.runs_are_stopped),
    ("erasure", checks_of_erasure.others_are_spared),
    ("pace", checks_of_pace.pace_is_kept),
    ("pace", checks_of_pace.refusals_are_free),
)
_OF_THE_WORLD = (
    ("G1", watchers_close),
    ("G4", checks_of_spending.concurrency_holds),
    ("G4", checks_of_spending.spend_limit_holds),
    ("G6", checks_of_effects.no_blind_repeats),
    ("G7", checks_of_privacy.redacted_is_gone),
    ("G7", checks_of_privacy.new_redactions_apply),
    ("G10", quotas.never_passed),
    ("G10", quotas.truly_counted),
    ("G1", checks_of_privacy.own_code_only),
    ("liveness", runtimes_close),
)
