"""A process with a real `Runtime` in it, which can be frozen, killed or shut down."""

import math
from contextlib import suppress

import anyio

from checkrein import Budget, Halted, Overloaded, Runtime
from checkrein.stores import StoreError
from simulator import agents
from simulator.link import link_for
from simulator.observer import Onlooker
from simulator.world import OPENING

LONGEST_SHUTDOWN = 0.3 + 10 + 0.5 + 1 + 1 + 2
"""`shutdown_timeout`, and the fixed waits that may follow it."""


def _way_to_find_agents(world):
    """A host that has `started` them, or has `none`, may be unable to go on with a run."""
    is_early = len(world.hosts) < 2
    if world.has("stranger") and len(world.hosts) == 1:
        return world.rng.choice(("none", "none", "started"))
    if world.has("tenants"):
        ways = ("agent_for", "agent_for", "started", "none") if is_early else ("agent_for",)
        return world.rng.choice(ways) if world.store else "none"
    return "agent_for" if world.chance(0.15) else "listed"


class Host:
    def __init__(self, world):
        self.name = f"host{len(world.hosts) + 1}"
        self.runtime = None
        self.link = link_for(world, self) if world.store else None
        is_old = not world.hosts or (len(world.hosts) > 1 and world.chance(0.2))
        self.release = world.plan.releases[0 if is_old else -1]
        self.finds = _way_to_find_agents(world)
        self.knows = set(world.jobs.values() if self.finds in ("listed", "agent_for") else ())
        """The runs whose agent it must be able to find."""
        self.approval_timeout = 0.1 if world.has("expiry") else 3600
        self.frozen = self.dead = self.was_shut_down = False
        self.leaving, self.opened = world.loop.Event(), world.loop.Event()
        self.left_at = self.closed_at = math.inf
        self.freezes = []
        self.troubles = []
        """`(from, until)` for each fault of its store."""
        self.met_lasting_error = False
        """Its store raised an error that waiting does not cure."""
        self.callers = []
        """What its callers are waiting for."""
        self.scopes = []
        """Those around the calls that are in the runtime just now."""
        self._world = world
        world.hosts.append(self)
        self._is_booted = False
        if world.has("expiry") or world.has("slow_people"):  # else an idle host only costs time
            self._boot()

    def __repr__(self):
        return self.name

    @property
    def is_up(self):
        return not (self.frozen or self.leaving.is_set())

    def agent(self, job):
        return agents.of(self._world, job, self)

    def _agents(self):
        """A listed agent serves all owners, so one is listed only where that can do no harm."""
        world = self._world
        jobs = list(world.jobs.values())
        if self.finds == "listed":
            return {"agents": map(self.agent, jobs)}
        if self.finds != "agent_for":
            return {"agents": map(self.agent, jobs[: world.store is None and world.chance(0.5)])}
        listed = jobs[: world.chance(0.3)]

        def at_once(name, owner):
            job = None if name == "neighbour" else world.job_of(owner, name)
            return None if job in (None, *listed) else self.agent(job)

        async def in_a_while(name, owner):
            await world.moment()
            return at_once(name, owner)

        agent_for = world.rng.choice((at_once, in_a_while))
        return {"agents": map(self.agent, listed), "agent_for": agent_for}

    async def _start_others(self):
        """Runs that end at once, by which the runtime comes to know some owners' agents."""
        world = self._world
        for job in world.jobs.values():
            if world.chance(0.7):
                world.bystanders.add(run_id := f"other-{world.serial()}")
                options = {"owner": job.plan.owner, "run_id": run_id, "budget": Budget(turns=0)}
                with suppress(Halted, Overloaded, StoreError):
                    await self.runtime.run(self.agent(job), "Nothing", **options)
                    self.knows.add(job)

    def _boot(self):
        if not self._is_booted:
            self._is_booted = True
            self._world.loop.spawn(self, self._serve)

    async def _serve(self):
        world = self._world
        queue = {"max_running": 1, "max_queued": world.rng.randrange(2)}
        OPENING.set(None)
        async with Runtime(
            **self._agents(),
            store=self.link,
            lease=world.plan.lease,
            approval_timeout=self.approval_timeout,
            observers=[Onlooker(world)] if world.has("observers") else (),
            cleanup=0.3,
            shutdown_timeout=0.3,
            **(queue if world.has("queue") else {}),
        ) as self.runtime:
            if self.finds == "started":
                await self._start_others()
            self.opened.set()
            await self.leaving.wait()
            self.left_at = world.loop.now
        self.closed_at = world.loop.now
        world.say("closed")

    def call(self, function, *args, after=0):
        """Have a task of this process use its runtime, unless that has been left by then."""
        world, name = self._world, function.__name__

        async def caller():
            try:
                if after:
                    await world.sleep(after)
                if not self.opened.is_set():
                    self._boot()
                    await self.opened.wait()
                if name == "watch":
                    await function(world, self, *args)
                elif self.left_at == math.inf:
                    self.scopes.append(scope := anyio.CancelScope())
                    with scope:
                        await function(world, self, *args)
                    self.scopes.remove(scope)
            except Exception as error:
                if not (self.closed_at < math.inf and "is not open" in str(error)):
                    world.complaints.append(("G1", f"{name} on {self} raised {error!r}"))
            finally:
                self.callers.remove(name)
                if not self.callers:
                    world.news.set()

        self.callers.append(name)
        world.loop.spawn(self, caller)

    def freeze(self, seconds=None):
        """For so many seconds, or else it is dead."""
        world = self._world

        async def thaw_later():
            await world.sleep(seconds)
            if not self.dead:
                self.thaw()

        self.dead = seconds is None
        if not self.dead:
            world.loop.spawn(world, thaw_later)
        self.frozen = True
        self.freezes.append((self._world.loop.now, math.inf))
        self._world.loop.freeze(self)

    def thaw(self):
        if self.frozen:
            self.frozen = False
            self.freezes[-1] = self.freezes[-1][0], self._world.loop.now
            self._world.say(self, "thaws")
            self._world.loop.thaw(self)

    def was_frozen(self, start, end, longer_than=-1):
        spans = [(since, until) for since, until in self.freezes if until - since > longer_than]
        return any(since <= end and start <= until for since, until in spans)

    def was_troubled(self, start, end):
        """Whether anything kept it from the store in that time."""
        faults = any(since <= end and start <= until for since, until in self.troubles)
        return faults or self.left_at <= end or self.was_frozen(start, end)
