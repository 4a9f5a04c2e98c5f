"""Everything outside the runtimes: time, chance, the story so far, and the points of failure."""

import contextvars
import random
from collections import Counter
from contextlib import suppress

import trio

from checkrein.stores import MemoryStore
from simulator import scenario
from simulator.facts import Job, Moment, Stretch
from simulator.loop import Loop

ROOT_SECRET, CHILD_SECRET = r"sk-\d{4}", r"pin-\d{4}"
SECRET = f"{ROOT_SECRET}|{CHILD_SECRET}"
OPENING = contextvars.ContextVar("opening")
"""When a stretch was asked for. It reaches the model, hooks and tools with the caller's context."""


def current():
    return trio.lowlevel.current_clock().world


class World:
    def __init__(self, seed):
        self.rng = random.Random(seed)
        self.plan = scenario.generate(self.rng)
        self.loop = Loop(self, random.Random(self.rng.random()), self.plan.lag)
        self.jobs = {plan.name: Job(plan) for plan in self.plan.agents}
        self.hosts = []
        self.store = MemoryStore() if self.has("store") else None
        self.nursery = None
        self.strike = None
        """Makes the next of `strikes` happen, given the host that is busy just now."""
        self.strikes = list(self.plan.strikes)
        self.calm = trio.Event()
        self.counts = Counter()
        self.story = []
        self.shown = []
        """`(where, what)` for all that left a runtime, and so must hold no secret."""
        self.complaints = []
        """`(guarantee, text)` for what a caller saw go wrong at first hand."""
        self.watchers = []
        self.late_writes = 0
        self.news = trio.Event()
        self._order = 0

    def has(self, feature):
        return feature in self.plan.features

    def aims_at(self, site):
        if self.plan.aim == "once_decided":
            return any(job.answers for job in self.jobs.values()) and self.chance(0.4)
        return site is not None and site == self.plan.aim

    def is_stormy(self):
        acts = sum(len(job.model_calls) + len(job.tool_runs) for job in self.jobs.values())
        return acts >= self.plan.head_start and not self.calm.is_set()

    def chance(self, probability):
        return self.rng.random() < probability

    def serial(self):
        self._order += 1
        return self._order

    def now(self):
        return Moment(self.loop.now, self.serial())

    def say(self, *words):
        self.story.append((self.loop.now, self.loop.process, words))

    def fault(self, kind, *words):
        self.counts[kind] += 1
        self.say(f"!! {kind}", *words)

    def text(self, plain, agent=None):
        """Words from outside, which often carry something that must be redacted."""
        if agent and agent.parent and self.has("redaction") and self.chance(0.3):
            return f"{plain} pin-1234"
        if self.has("redaction") and self.chance(0.5):
            return f"{plain} sk-{self.rng.randrange(1000, 1003)}"
        return plain

    def job_of(self, agent_name):
        return self.jobs[agent_name.partition("_")[0]]

    def stretch_of(self, job):
        asked = OPENING.get(None)
        key = asked or self.loop.process  # the runtime's own work, such as an expiry
        if key not in job.stretches:
            job.stretches[key] = Stretch(self.loop.process, asked or self.now())
        return job.stretches[key]

    def mishap(self, place, rate=1.0):
        kinds = self.plan.mishaps.get(place)
        if not (kinds and self.chance(self.plan.mishap_rate * rate) and self.is_stormy()):
            return None
        kind = self.rng.choice(kinds)
        self.fault(f"{place} {kind}")
        return kind

    async def moment(self, site=None):
        """Some time passes, or none. Whatever can happen at an await can happen here."""
        delay = self.rng.choice(self.plan.delays)
        if self.strikes and self.chance(0.4 if self.aims_at(site) else self.plan.danger):
            self.strike(self.loop.process)
            delay = 0 if delay is None and self.loop.process.frozen else delay
        if delay is not None:
            await trio.sleep(delay)

    async def misbehave(self, kind, on_cancel=lambda: None):
        """Hang, in one of the ways that code has of not stopping when it is asked to."""
        if kind == "shield":
            with trio.CancelScope(shield=True):
                await self.hang()
        elif kind == "deaf":
            while not self.calm.is_set():
                with suppress(BaseException):
                    await self.calm.wait()
                on_cancel()
        elif kind in ("hang", "swallow", "slow_cleanup"):
            try:
                await self.hang()
            except trio.Cancelled:
                on_cancel()
                if kind == "slow_cleanup":
                    await trio.sleep(self.rng.choice((0.01, 0.15, 0.5)))
                if kind != "swallow":
                    raise
                with suppress(trio.Cancelled):
                    await self.hang()

    async def hang(self):
        with trio.move_on_after(self.rng.choice((0.08, 0.4, 60))):
            await self.calm.wait()
