"""What applications and people do to a runtime. Each tolerates only the documented errors."""

from contextlib import suppress

from msgspec.structs import replace

import checkrein
from checkrein import (
    Approve,
    ConversationBusy,
    Decline,
    Halted,
    Image,
    NotResumable,
    NotRunning,
    Overloaded,
    PendingCall,
    RunExists,
    UnknownRun,
)
from checkrein.stores import StoreError
from simulator import agents, crowd, erasure, halts
from simulator.facts import NEVER, Admission, Answer, Cancel
from simulator.scenario import OWNERS
from simulator.world import OPENING

SLOW = 1.6
"""What slow people take to start a second run, or to decide."""
_STORE_ERRORS = (StoreError, OSError)
_QUESTIONS = {"over a quota": "Over the quota", "stale approval": "no longer what was approved"}
_FINISHES = ("batch", "effects", "effects", "nothing")


def some_host(world):
    hosts = [host for host in world.hosts if host.is_up]
    return world.rng.choice(hosts or world.hosts[-1:])


def _operator(world, host):
    """Without a store, a halt is known only where it was made."""
    return some_host(world) if world.store else host


def halt_soon(world, host, tool=None, after=0):
    _operator(world, host).call(halt, tool, after=after)


async def halt(world, host, tool):
    fact = await halts.make(world, host, tool)
    _operator(world, host).call(halts.lift, fact, after=world.rng.choice((0, 0.05, 0.6, 1.3)))


_PICTURE = Image(b"\x89PNG\r\n\x1a\n picture")


async def start(world, host, job):
    owner, agent = job.plan.owner, host.agent(job)
    own = [other for other in world.jobs.values() if other.plan.owner == owner]
    over = [stretch.outcome for other in own for stretch in other.stretches.values()]
    over = [outcome for outcome in over if outcome and not outcome.pending]
    is_copied = over and world.has("history") and not world.has("erasure")
    history = over[-1].messages if is_copied and not job.plan.conversation else ()
    run_id = f"run-{job.plan.name}" if job.plan.is_single_call or world.chance(0.4) else None
    options = {"history": history, "owner": owner, "run_id": run_id}
    options |= {"requester": job.plan.requester, "conversation": job.plan.conversation}
    options["images"] = [_PICTURE] * 2 if world.has("images") else []
    prompt, job.began = world.text(f"Go, {job.plan.name}", job.plan), world.now()
    OPENING.set(job.began)
    if world.erasure and erasure.may_refuse(world, job):
        job.excuses.add("crashed")
    world.say("start", job.plan.name)
    try:
        if job.plan.is_single_call:
            for _ in range(world.rng.randint(1, 3)):
                some_host(world).call(call_again, job, after=world.rng.choice((0, 0.01, 0.1, 0.5)))
            run = await host.runtime.start_call(agent, *_only_call(world, job), **_of_a_call(job))
            host.knows.add(job)
            _opened(world, host, job, run)
        elif world.has("enqueue") and world.store and job.plan.durable:
            await host.runtime.enqueue(agent, prompt, **options)
            host.knows.add(job)
            for _ in range(2):
                some_host(world).call(recover, job.run_id)
        else:
            run = await host.runtime.start(agent, prompt, **options)
            host.knows.add(job)
            job.run_id = run.id
            _opened(world, host, job, run)
        job.admissions.append(Admission(host, job.began, world.now(), True))
    except Halted as refusal:
        _note_refusal(world, host, job, refusal, is_new=True)
        if not job.plan.is_single_call:
            _operator(world, host).call(start, job, after=0.2 + world.loop.now / 4)
    except ConversationBusy as busy:
        world.say(job.plan.name, "must wait for", busy.run_id[:6])
        world.counts["conversation busy"] += 1
        wait = world.rng.choice((0.02, 0.1, 0.4)) + min(world.loop.now / 2, 2)
        some_host(world).call(start, job, after=wait)
    except (Overloaded, *_STORE_ERRORS) as error:
        world.say("start raises", type(error).__name__)
        if "was not started" in str(error):  # its first write failed, and its ending may not
            job.excuses.add("crashed")
    except RunExists:
        if not (job.plan.is_single_call or (run_id and erasure.may_refuse(world, job))):
            raise


def _note_refusal(world, host, job, refusal, *, is_new):
    world.say(job.plan.name, "is halted")
    world.counts[f"{'start' if is_new else 'resume'} refused for a halt"] += 1
    job.admissions.append(Admission(host, OPENING.get(), world.now(), is_new, refusal.halt))


def _only_call(world, job):
    if not job.calls_made and job.plan.child and world.chance(0.7):
        job.calls_made.append(("helper", {"task": world.text(f"Go #{world.serial()}")}))
    elif not job.calls_made:
        note = world.text(f"#{world.serial()}")
        n = "many" if world.chance(0.05) else world.rng.randrange(3)
        job.calls_made.append((world.rng.choice(list(job.plan.tools)), {"n": n, "note": note}))
        job.requests[note.partition(" ")[0]] = 1
    return job.calls_made[0]


def _of_a_call(job):
    plan = job.plan
    return {"owner": plan.owner, "requester": plan.requester, "run_id": f"run-{plan.name}"}


async def call_again(world, host, job):
    """A framework's retry, which may even get there first."""
    OPENING.set(world.now())
    world.say("call", job.plan.name)
    if world.erasure and not job.writes:  # an erasure does not stop new runs
        job.excuses.add("begun anew")
    try:
        outcome = await host.runtime.call(
            host.agent(job), *_only_call(world, job), **_of_a_call(job)
        )
    except Halted as refusal:
        _note_refusal(world, host, job, refusal, is_new=True)
    except (Overloaded, *_STORE_ERRORS) as error:
        world.say("call raises", type(error).__name__)
    except (RunExists, UnknownRun):
        if not erasure.may_refuse(world, job):
            raise
    else:
        world.say("call gives", outcome)
        world.show("a stored outcome", outcome)
        world.counts["repeated call"] += 1
        job.repeats.append(outcome)


def _opened(world, host, job, run):
    stretch = world.stretch_of(job)
    stretch.opened, stretch.handle = world.now(), run
    host.call(watch, job, stretch)
    if world.has("crowd"):
        host.call(crowd.gather, job, stretch)


def _streams(world, seen):
    """The whole of each text that came in pieces, since a secret may span them."""
    streams = {}
    for event in seen:
        path = ()
        while (kind := type(event).__name__) == "SubAgentEvent":
            path, event = (*path, event.call_id), event.event
        if kind in ("TextDelta", "ReasoningDelta"):
            key = path, kind, event.turn, event.attempt
            streams[key] = streams.get(key, "") + event.text
        if kind in ("ReasoningDelta", "ToolProgress"):
            world.counts[kind + " of a sub-agent" * bool(path)] += 1
    return list(streams.values())


async def watch(world, host, job, stretch):
    if world.has("readers"):
        async with stretch.handle.events() as events:
            seen = [event async for event in events]
        world.show("a reader of events", (seen, _streams(world, seen)))
    outcome = stretch.outcome = await stretch.handle.wait()
    stretch.stopped = world.now()
    world.show("an outcome", outcome)
    if crowd.went_first(stretch):
        world.counts["outcome ahead of a crowd"] += 1
    if any(other.host.release != host.release for other in job.stretches.values()):
        world.counts.update(f"deploy of {change}" for change in world.plan.changes)
    if stretch.asked > job.began:
        world.counts[f"agent found: {host.finds}"] += 1
    world.counts[f"reason {outcome.reason}"] += 1
    world.say(f"{job.plan.name}: OUTCOME", outcome)
    for call in outcome.pending:
        world.counts.update(name for name, words in _QUESTIONS.items() if words in call.reason)
    if outcome.pending:
        if halts.is_welcome(world):
            halt_soon(world, host)
        if world.has("erasure") and world.erasure is None and world.chance(0.5):
            some_host(world).call(erase)
        for _ in range(world.rng.choice((1, 1, 2, 3))):
            wait = world.rng.choice((0, 0, 0.01, 0.12)) + SLOW * world.has("slow_people")
            some_host(world).call(decide, job, outcome.pending, after=wait)
        if any(call.due_at for call in outcome.pending):
            some_host(world).call(recover, after=world.rng.choice((0.01, 0.06, 0.41)))
    elif outcome.agent != job.plan.title:
        world.counts["answer after a hand-off"] += 1
    if (
        not outcome.pending
        and outcome.persisted
        and any(e.status == "unknown" for e in outcome.effects)
    ):
        (some_host(world) if world.store else host).call(settle, job, outcome.effects)
    if await stretch.handle.wait() != outcome:
        world.complaints.append(("G1", f"{job.plan.name} gave two outcomes for one stretch"))


async def decide(world, host, job, pending):
    calm = world.calm.is_set()
    if not world.counts["clock_jump"]:  # else a timer can be hours away
        ignored = {run.call_id for run in job.tool_runs if run.is_ignored}
        if not (pending := [c for c in pending if not (c.due_at and c.id in ignored)]):
            return
    if len({call.kind for call in pending}) > 1:
        world.counts["input beside an approval"] += 1
    chosen = pending if calm or world.chance(0.8) else [world.rng.choice(pending)]
    owner, asker = job.plan.owner, job.plan.requester
    (other,) = set(OWNERS) - {owner}
    by, roles, entitled, is_amiss = "sam", (agents.role(owner),), True, False
    if not calm and world.chance(0.2):
        is_ruled = any(call.kind == "approval" for call in chosen)
        if world.has("waits") and world.chance(0.4):  # it counts only if the call has moved on
            chosen, is_amiss = [_as_the_other_kind(call) for call in chosen], True
        elif is_ruled and world.has("approver_rules") and world.chance(0.8):
            outsiders = ("eve", (agents.role(other),)), (asker, roles), ("off-duty", roles)
            (by, roles), entitled = world.rng.choice(outsiders), False
        else:
            owner, entitled = other, False
    may_answer = owner == job.plan.owner  # approver rules never see an answer
    answers = [
        Answer(
            call,
            _decision(world, job, call, by, roles),
            may_answer if call.kind == "input" else entitled,
            world.now(),
        )
        for call in chosen
    ]
    if len(job.answers) > len({a.pending.id for a in job.answers}):
        world.counts["racing decisions"] += 1
    await resume(world, host, job, answers, owner)
    if not calm and (len(chosen) < len(pending) or is_amiss or not entitled):
        some_host(world).call(attend, job, after=0.01)


def _as_the_other_kind(call):
    return replace(call, kind="input" if call.kind == "approval" else "approval")


async def report_back(world, host, job, run):
    """A webhook, which knows only the ids that the tool gave it."""
    if job.run_id:
        world.counts["early answer"] += 1
        call = PendingCall(run.call_id, run.tool.name, {}, "", kind="input")
        answer = Answer(call, _decision(world, job, call, "ci", ()), True, world.now())
        await resume(world, host, job, [answer], job.plan.owner)


def _decision(world, job, call, by, roles):
    if call.kind == "input":
        text = world.text(f"answer #{world.serial()}.", job.plan)
        return checkrein.Answer(call.id, text if world.chance(0.7) else {"said": text}, by=by)
    roll = world.rng.random()
    if roll < 0.15:
        job.excuses.add("escalated_to_person")
        return Decline(call.id, by=by, roles=roles, reason=world.text("no"), stop=roll < 0.06)
    edits = roll < 0.3 and "n" in call.arguments
    edit = {**call.arguments, "n": world.rng.randrange(3)} if edits else None
    return Approve(call.id, by=by, roles=roles, arguments=edit)


async def resume(world, host, job, answers, owner):
    job.answers += answers
    for answer in answers:
        answer.host = host
    knew = job in host.knows
    decisions = [answer.decision for answer in answers]
    OPENING.set(asked := world.now())
    world.say("resume", job.plan.name, *decisions, f"as {owner}")
    try:
        if _is_for_a_queue(world, decisions):
            await host.runtime.enqueue_answers(job.run_id, *decisions, owner=owner)
            world.counts["answer for a queue"] += 1
            job.admissions.append(Admission(host, asked, world.now(), False))
            some_host(world).call(recover, job.run_id)
            return
        run = await host.runtime.resume(job.run_id, *decisions, owner=owner)
        job.admissions.append(Admission(host, asked, world.now(), False))
    except Halted as refusal:
        _note_refusal(world, host, job, refusal, is_new=False)
        for answer in answers:
            answer.refused = True
    except NotResumable as refusal:
        world.say("not resumable:", refusal.why)
        job.not_found += [host] if knew and refusal.why == "incompatible" else []
        for answer in answers:
            answer.refused = True
    except (Overloaded, *_STORE_ERRORS) as error:
        world.say("resume raises", type(error).__name__)
    else:
        if recovered := job.stretches.pop(OPENING.get(), None):  # to bring it to its pause
            job.stretches[world.serial()] = recovered
        _opened(world, host, job, run)


def _is_for_a_queue(world, decisions):
    only_answers = all(isinstance(decision, checkrein.Answer) for decision in decisions)
    return only_answers and world.has("enqueue") and world.store and world.chance(0.7)


async def decide_again(world, host, job):
    """A second click on an old button."""
    if old := [answer for answer in job.answers if answer.entitled]:
        answer = world.rng.choice(old)
        again = Answer(answer.pending, answer.decision, True, world.now())
        await resume(world, host, job, [again], job.plan.owner)


async def attend(world, host, job):
    """Look a run up, and decide on whatever it waits for."""
    with suppress(UnknownRun, *_STORE_ERRORS):
        outcome = await host.runtime.outcome(job.run_id)
        world.show("a stored outcome", outcome)
        if outcome and outcome.pending and host.is_up:
            await decide(world, host, job, outcome.pending)


async def settle(world, host, job, effects):
    """A person looks at the world, once nothing is moving, and says what they found."""
    effect = next(effect for effect in effects if effect.status == "unknown")
    runs = [run for run in job.tool_runs if run.tool.keyed and run.n == effect.arguments["n"]]
    if effect.tool == "order" and runs and runs[-1].ended < NEVER:
        applied = runs[-1].applied < NEVER
        if not applied:
            runs[-1].cleared = min(runs[-1].cleared, world.now())
        world.say("settle", effect.call_id, applied)
        with suppress(*_STORE_ERRORS, *[UnknownRun] * world.has("erasure")):
            await host.runtime.settle(job.run_id, effect.call_id, applied=applied, by="sam")


async def recover(world, host, *run_ids):
    OPENING.set(world.now())
    with suppress(*_STORE_ERRORS):
        for run in await host.runtime.recover(*run_ids):
            if run.id in world.bystanders:
                continue
            job = world.job_with(run.id)
            world.say("recovered", job.plan.name)
            world.counts["takeover"] += 1
            _opened(world, host, job, run)


def cancel_now(world, job, stretch):
    finish = world.rng.choice(_FINISHES)
    world.counts[f"finish {finish}"] += 1
    world.say("Run.cancel", job.plan.name, finish)
    job.cancels.append(fact := Cancel(stretch.host, stretch, world.now()))
    stretch.handle.cancel(by="kim", reason=world.text("stop"), finish=finish)
    fact.returned = world.now()


async def cancel(world, host, job, stretch):
    cancel_now(world, job, stretch)


async def cancel_from_thread(world, host, job, stretch):
    world.loop.in_thread(lambda: cancel_now(world, job, stretch))


async def cancel_by_id(world, host, job):
    finish = world.rng.choice(_FINISHES)
    world.say("Runtime.cancel", job.plan.name, finish)
    job.cancels.append(fact := Cancel(host, None, world.now()))
    fact.remote = host.runtime.live(job.run_id) is None
    OPENING.set(world.now())
    with suppress(UnknownRun, *_STORE_ERRORS):
        await host.runtime.cancel(job.run_id, by="kim", reason=world.text("stop"), finish=finish)
        fact.returned = world.now()
        world.say("Runtime.cancel returns")


async def erase(world, host):
    request = erasure.ask(world, host)
    OPENING.set(asked := request.latest)
    world.say("erase", request.owner, request.requester)
    try:
        await host.runtime.erase(request.owner, request.requester, by="dpo")
    except _STORE_ERRORS as error:
        world.say("erase raises", type(error).__name__)
        some_host(world).call(erase, after=0.2)
    else:
        world.say("erase returns")
        if request.returned == NEVER:
            request.host, request.asked = host, asked
            request.returned, request.stored = world.now(), world.dump()


async def tell(world, host, job, stretch):
    with suppress(NotRunning):
        stretch.handle.tell(world.text(f"Also #{world.serial()}"))


async def tell_by_id(world, host, job):
    with suppress(NotRunning, UnknownRun, *_STORE_ERRORS):
        await host.runtime.tell(job.run_id, world.text(f"Also #{world.serial()}"))
