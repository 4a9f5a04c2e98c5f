"""The pure core, fed its messages in any order that its workers could send them."""

from collections import Counter

import msgspec
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from checkrein import Approve, Budget, Decline, StopReason, hooks
from checkrein._loop import checkpoint
from checkrein._loop import protocol as p
from checkrein._loop.machine import Writes, new_machine
from checkrein._loop.state import State
from checkrein._loop.step import step
from checkrein.models import RawCall, Reply
from checkrein.stores import EffectRecord
from checkrein.testing import call
from support import checked, make, probe

SECRET = "s3cret"
TIMED = {"timeout": 5}
TOOLS = [
    probe("read", cost=1, **TIMED),
    probe("pay", effect=True, approval=True, **TIMED),
    probe("send", effect=True, verify=lambda call, ctx: None, **TIMED),
    probe("valve", effect=True, repeat="safe", **TIMED),
    probe("peek", approval=True, **TIMED),
]
NEVER, GATED = {"pay", "send"}, {"pay", "peek"}
POINTS = ["before_model", "after_model", "before_tool", "after_tool"]
POINTS += ["before_state_change", "after_state_change"]


class World:
    """Plays every other actor, and keeps its own account of what was done."""

    def __init__(self, random):
        self.random = random
        given = [getattr(hooks, point)(print) for point in POINTS if random.random() < 0.3]
        self.budget = Budget(
            turns=random.randint(1, 12),
            tool_calls=random.randint(0, 16),
            tokens=random.choice([300, 2000, None]),
            cost=random.choice([3, None]),
            tool_retries=random.randint(0, 3),
        )
        self.plan = make(
            ["x"], *TOOLS, hooks=[hooks.redact(SECRET), *given], durable=random.random() < 0.5
        )._plan
        self.plan = self.plan.bind(self.budget, self.plan.durable)
        self.names = random.sample([t.name for t in TOOLS] + ["invented"], random.randint(1, 6))
        self.shared = random.random() < 0.5
        self.calm = random.choice([0.8, 0.95, 1])
        self.turns, self.executed = set(), Counter()
        self.in_the_world, self.intents, self.approved = set(), set(), Counter()
        self.now = 0.0

    def play(self):
        state, opening = State("run", "test", None, self.budget, "n", 0), p.Start(f"go {SECRET}")
        while (outcome := self.stretch(state, opening)).reason is StopReason.AWAITING_APPROVAL:
            assert outcome.persisted
            state, opening = checkpoint.decode(self.saved.data).state, self.decide(outcome)
        assert outcome.usage.tool_calls <= self.budget.tool_calls
        assert outcome.usage.cost <= (self.budget.cost or 99)
        listed = {(e.tool, e.arguments["n"]) for e in outcome.effects if e.status != "failed"}
        assert {effect for effect in listed if effect[0] in NEVER} == self.in_the_world
        return outcome

    def decide(self, paused):
        if self.trouble():
            return self.pick(p.Expire(), p.Cancel("ops", SECRET))
        decisions = []
        for pending in self.random.sample(
            paused.pending, self.random.randint(1, len(paused.pending))
        ):
            if self.random.random() < 0.2:
                stop = self.pick(True, False)
                decisions.append(Decline(pending.id, by="kim", reason=SECRET, stop=stop))
            else:
                edit = self.pick(None, None, {"n": 7})
                self.approved[pending.tool, (edit or pending.arguments)["n"]] += 1
                decisions.append(Approve(pending.id, by="sam", arguments=edit))
        return p.Resume(tuple(decisions))

    def stretch(self, state, opening):
        self.machine = new_machine(state, self.plan, self.now, 0, 60, self.shared, Writes())
        self.jobs, self.answered, self.outcomes = {}, [], []
        self.stopped = self.closed = False
        self.send(opening)
        admitted = False
        for _ in range(2000):
            if self.closed:
                break
            if self.trouble():
                self.send(self.disturbance())
            elif not admitted:
                admitted = True
                self.send(p.Admitted())
            elif self.jobs:
                report = self.report(self.jobs.pop(self.pick(*self.jobs)))
                self.answered.append(report)
                self.send(report)
            else:
                assert self.outcomes, "the run waits for nothing and has not stopped"
                self.send(p.CatchUp())
        assert self.closed, "the run never ends"
        (outcome,) = self.outcomes
        before = msgspec.json.encode(outcome)
        self.send(self.disturbance())
        assert (len(self.outcomes), msgspec.json.encode(outcome)) == (1, before)  # G1
        return checked(outcome)  # G8

    def send(self, message):
        self.now += 0.01
        cause, held = self.machine.state.ending, list(self.machine.writes.awaiting_save)
        self.stopped |= isinstance(message, p.Cancel | p.Deadline | p.Expire)
        for command in step(self.machine, message, self.now, 0):
            assert isinstance(command, p.CancelPaused) or SECRET not in repr(command)  # G7
            if (
                isinstance(command, p.CallModel | p.Execute)
                and command in held
                and self.machine.state.ending
            ):
                self.jobs[command.id] = p.CutShort(
                    command.id, "", began=False
                )  # the stop flag is up
            elif isinstance(command, p.Job):
                self.jobs[command.id] = command
                self.dispatched(command)
            elif isinstance(command, p.Deliver):
                self.outcomes.append(command.outcome)
            assert not isinstance(command, p.LogFault), command
            self.closed |= isinstance(command, p.Close)
        if cause is not None and cause.reason is not StopReason.AWAITING_APPROVAL:
            assert self.machine.state.ending == cause  # G1

    def dispatched(self, job):
        if isinstance(job, p.CallModel | p.Execute):
            assert not self.stopped  # G2, G3
        if isinstance(job, p.CallModel):
            self.turns.add(job.request.turn)
            assert len(self.turns) <= self.budget.turns  # G4
        if isinstance(job, p.Execute):
            effect = job.tool, msgspec.json.decode(job.arguments)["n"]
            self.executed[effect] += 1
            assert self.executed.total() <= self.budget.tool_calls  # G4
            if job.tool in GATED:
                assert self.executed[effect] <= self.approved[effect]  # G5
            if job.tool in NEVER:
                assert job.call_id in self.intents  # G6
                assert effect not in self.in_the_world
                assert [j for j in self.jobs.values() if isinstance(j, p.Execute)] == [job]
                self.in_the_world.add(effect)

    def report(self, job):
        pick = self.pick
        if isinstance(job, p.CutShort):
            return job
        if isinstance(job, p.Execute):
            return self.execute(job)
        if self.trouble():
            halted = p.CutShort(job.id, "someone", pick(True, False), abandoned=pick(True, False))
            if not isinstance(job, p.CallModel):
                return pick(halted, p.WorkerCrashed(job.id, "someone", SECRET, True))
            kind = pick("transient", "malformed", "permanent")
            failed = p.ModelFailed(job.id, SECRET, kind, None, None, True, 9)
            return pick(halted, failed) if self.stopped else failed
        match job:
            case p.CallModel():
                calls = [
                    call(pick(*self.names), n=pick(1, 2)) for _ in range(pick(0, *[1] * 8, 2, 4))
                ]
                calls += [RawCall("read", "{")] * self.trouble()
                return p.ModelReplied(job.id, Reply(pick("", SECRET), calls, None, self.trouble()))
            case p.BackOff():
                return p.BackedOff(job.id)
            case p.Vet():
                assessments = []
                for call_id, name, text in job.calls:
                    assessments.append(self.rule(name, text, call_id in job.problems))
                    if assessments[-1].veto and assessments[-1].veto.stop:
                        break
                return p.Vetted(job.id, assessments)
            case p.Verify():
                found = pick(True, False, None)
                if found is False and not self.machine.call(job.call_id).still_running:
                    self.undo(job)
                return p.Verified(job.id, found)
            case p.Consult():
                verdict = (
                    hooks.Retry(SECRET) if job.point in ("after_model", "after_tool") else None
                )
                verdict = pick(verdict, None, None, None)
                if self.trouble():
                    verdict = pick(hooks.Deny(SECRET, pick(True, False)), hooks.HandOver(SECRET))
                return p.Judged(job.id, pick(None, SECRET), verdict)
            case p.Intend(intent=effect):
                if effect.tool in NEVER and self.trouble():
                    status = pick("applied", "unknown")
                    return p.Intended(
                        job.id, EffectRecord(effect.key, "r", "c", "t", "{}", status, SECRET)
                    )
                self.intents.add(effect.call_id)
                return p.Intended(job.id, None)
            case p.Save():
                self.saved = job.record
        return p.Written(job.id, True)

    def rule(self, name, text, broken):
        if broken or name == "invented":
            return p.Assessment(name, text, problem=SECRET)
        if self.trouble():
            return p.Assessment(name, text, veto=hooks.Deny(SECRET, self.pick(True, False)))
        if self.random.random() < 0.1:
            name, text = self.pick((name, '{"n":9}'), ("pay", text))
        return p.Assessment(
            name,
            text,
            self.plan.tools[name].fingerprint(text),
            ask=SECRET if self.trouble() else None,
        )

    def execute(self, job):
        how = self.pick(*["returned"] * 6, "raised", "not_applied", "timeout")
        if self.machine.state.ending and self.pick(True, False):
            report = p.CutShort(job.id, job.tool, self.pick(True, False))
        elif how == "timeout":
            report = p.CutShort(job.id, job.tool, True, True, self.pick(True, False))
        else:
            report = p.ToolReturned(job.id, how, SECRET)
        if getattr(report, "how", "") == "not_applied" or not getattr(report, "began", True):
            self.undo(job)
        return report

    def undo(self, job):
        self.in_the_world.discard((job.tool, msgspec.json.decode(job.arguments)["n"]))

    def disturbance(self):
        stops = [p.Cancel("ops", SECRET, self.pick("batch", "effects", "nothing"))]
        stops += [p.Deadline(self.pick(True, False))]
        streams = [p.Streamed(job, SECRET) for job in self.jobs]
        streams += [p.Streamed(job, SECRET, "reasoning") for job in self.jobs]
        streams += [p.Progressed(job, SECRET) for job in self.jobs]
        return self.pick(*stops, p.Tell(SECRET), p.Tell("more"), *streams, *self.answered[-4:])

    def trouble(self):
        return self.random.random() > self.calm

    def pick(self, *choices):
        return self.random.choice(choices)


@pytest.mark.long
def test_the_guarantees_hold_in_any_order_of_messages():
    reasons = set()

    @settings(
        max_examples=4000,
        derandomize=True,
        deadline=None,
        database=None,
        suppress_health_check=list(HealthCheck),
    )
    @given(st.randoms(use_true_random=True))
    def play(random):
        reasons.add(World(random).play().reason)

    play()
    assert reasons == {reason for reason in StopReason if not reason.is_pause}
