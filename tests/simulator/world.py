"""Everything outside the runtimes: time, chance, the story so far, and the points of failure."""

import contextvars
import random
import re
from collections import Counter
from contextlib import suppress

import anyio

from checkrein.stores import MemoryStore
from checkrein.stores._conversations import Conversations
from simulator import scenario
from simulator.facts import Job, Moment, Stretch
from simulator.loop import Loop
from simulator.loop_on_asyncio import AsyncioLoop
from simulator.loop_on_trio import TrioLoop

LOOPS = {"trio": TrioLoop, "asyncio": AsyncioLoop}
ROOT_SECRET, CHILD_SECRET = r"sk-\d{4}", r"pin-\d{4}"
SECRET = f"{ROOT_SECRET}|{CHILD_SECRET}"
NEW_SECRET = r"tok-\d{4}"
"""What only the release that is deployed later redacts."""
_WITHHELD = re.compile(rf"{SECRET}|{NEW_SECRET}|\[redacted-\d+\]")
OPENING = contextvars.ContextVar("opening")
"""When a stretch was asked for. It reaches the model, hooks and tools with the caller's context."""


def current():
    return Loop.running.world


def masked(text):
    """The same before and after any redaction."""
    return _WITHHELD.sub("*", text)


def marker(owner):
    """It is in all that an owner's prompts, models, tools and hooks say."""
    return f"~{owner}"


def _contents(store):
    return [vars(each) if type(each) is Conversations else each for each in vars(store).values()]


class World:
    def __init__(self, seed, backend):
        self.rng = random.Random(seed)
        self.plan = scenario.generate(self.rng)
        self.loop = LOOPS[backend](self, random.Random(self.rng.random()), self.plan.lag)
        self.sleep, self.has = self.loop.sleep, frozenset(self.plan.features).__contains__
        self.jobs = {plan.name: Job(plan) for plan in self.plan.agents}
        self.hosts = []
        self.store = MemoryStore() if self.has("store") else None
        self.database = None
        """A real one, which is then used in place of `store`."""
        self.bystanders = set()
        """The ids of runs that only set the scene. They meet no faults, and are not judged."""
        self.strike = None
        """Makes the next of `strikes` happen, given the host that is busy just now."""
        self.halt = None
        """Has an operator make a halt, given the busy host and perhaps the tool to halt."""
        self.report_back = None
        """Has the job that a tool is starting send its answer, whether the run is ready or not."""
        self.strikes = list(self.plan.strikes)
        self.calm = self.loop.Event()
        self.counts = Counter()
        self.story = []
        self.shown = []
        """`(where, what, host)` for all that left a runtime, and so must hold no secret."""
        self.complaints = []
        """`(guarantee, text)` for what a caller saw go wrong at first hand."""
        self.meetings = []
        """`(what, whose it is, whose run it served)` for each use of an owner's code."""
        self.watchers = []
        self.erasure = None
        self.stored = b""
        """If there was an erasure, all that the store held in the end."""
        self.halts = []
        self.draws = {}
        """When a quota was first asked to count a call, by its stretch and its note."""
        self.accounts = {}
        """Those of quotas, each with its balance once all is over."""
        self.version = 0
        """Of all that previews look at."""
        self.late_writes = 0
        self.news = self.loop.Event()
        self._order = 0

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

    def show(self, where, what, host=None):
        self.shown.append((where, what, host or self.loop.process))

    def fault(self, kind, *words):
        self.counts[kind] += 1
        self.say(f"!! {kind}", *words)

    def text(self, plain, agent=None):
        """Words from outside, which often carry something that must be redacted."""
        if agent and self.has("tenants"):
            plain = f"{plain} {marker(agent.owner)}"
        if "redaction" in self.plan.changes and self.chance(0.4):
            return f"{plain} tok-{self.rng.randrange(1000, 1002)}"
        if agent and agent.parent and self.has("redaction") and self.chance(0.3):
            return f"{plain} pin-1234"
        if self.has("redaction") and self.chance(0.5):
            return f"{plain} sk-{self.rng.randrange(1000, 1003)}"
        return plain

    def job_of(self, owner, title):
        root = title.partition("_")[0]
        return next(j for j in self.jobs.values() if (j.plan.owner, j.plan.title) == (owner, root))

    def job_with(self, run_id):
        return next(job for job in self.jobs.values() if job.run_id == run_id)

    async def ask_store(self, host, name, *args, **kwargs):
        """Without faults, and without letting any other task take a step."""
        if self.database:
            self.counts["call to a database"] += 1
            return self.database.call(host, name, *args, **kwargs)
        return await getattr(self.store, name)(*args, **kwargs)

    def dump(self):
        return self.database.dump() if self.database else repr(_contents(self.store)).encode()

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
            await self.sleep(delay)

    async def misbehave(self, kind, on_cancel=lambda: None):
        """Hang, in one of the ways that code has of not stopping when it is asked to."""
        if kind == "shield":
            with anyio.CancelScope(shield=True):
                await self.hang()
        elif kind == "deaf":
            while not self.calm.is_set():
                with suppress(BaseException):
                    await self.calm.wait()
                on_cancel()
        elif kind in ("hang", "swallow", "slow_cleanup"):
            try:
                await self.hang()
            except self.loop.Cancelled:
                on_cancel()
                if kind == "slow_cleanup":
                    await self.sleep(self.rng.choice((0.01, 0.15, 0.5)))
                if kind != "swallow":
                    raise
                with suppress(self.loop.Cancelled):
                    await self.hang()

    async def hang(self):
        with anyio.move_on_after(self.rng.choice((0.08, 0.4, 60))):
            await self.calm.wait()
