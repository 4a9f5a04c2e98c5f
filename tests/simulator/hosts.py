"""A process with a real `Runtime` in it, which can be frozen, killed or shut down."""

import math

import trio

from checkrein import Runtime
from simulator.link import Link
from simulator.observer import Onlooker
from simulator.world import OPENING

LONGEST_SHUTDOWN = 0.3 + 10 + 0.5 + 1 + 1 + 2
"""`shutdown_timeout`, and the fixed waits that may follow it."""


class Host:
    def __init__(self, world):
        self.name = f"host{len(world.hosts) + 1}"
        self.runtime = None
        self.link = Link(world, self) if world.store else None
        self.is_stranger = world.has("stranger") and len(world.hosts) == 1
        """It was not given the agents, so it can only end the runs that it did not start."""
        self.frozen = self.dead = False
        self.leaving, self.opened = trio.Event(), trio.Event()
        self.left_at = self.closed_at = math.inf
        self.freezes = []
        self.troubles = []
        """`(from, until)` for each fault of its store."""
        self.callers = []
        """What its callers are waiting for."""
        self.scopes = []
        """Those around the calls that are in the runtime just now."""
        self._world = world
        world.hosts.append(self)
        world.loop.spawn(world.nursery, self, self._serve)

    def __repr__(self):
        return self.name

    @property
    def is_up(self):
        return not (self.frozen or self.leaving.is_set())

    async def _serve(self):
        world = self._world
        queue = {"max_running": 1, "max_queued": world.rng.randrange(2)}
        OPENING.set(None)
        async with Runtime(
            [] if self.is_stranger else [job.agent for job in world.jobs.values()],
            store=self.link,
            lease=world.plan.lease,
            approval_timeout=0.1 if world.has("expiry") else 3600,
            observers=[Onlooker(world)] if world.has("observers") else (),
            cleanup=0.3,
            shutdown_timeout=0.3,
            **(queue if world.has("queue") else {}),
        ) as self.runtime:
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
                    await trio.sleep(after)
                if self.runtime is None:
                    await self.opened.wait()
                if name == "watch":
                    await function(world, self, *args)
                elif self.left_at == math.inf:
                    self.scopes.append(scope := trio.CancelScope())
                    with scope:
                        await function(world, self, *args)
                    self.scopes.remove(scope)
            except Exception as error:
                if not (self.closed_at < math.inf and "is not open" in str(error)):
                    world.complaints.append(("G1", f"{name} on {self} raised {error!r}"))
            finally:
                self.callers.remove(name)
                world.news.set()

        self.callers.append(name)
        world.loop.spawn(world.nursery, self, caller)

    def freeze(self):
        self.frozen = True
        self.freezes.append((self._world.loop.now, math.inf))
        self._world.loop.freeze(self)

    def thaw(self):
        if self.frozen:
            self.frozen = False
            self.freezes[-1] = self.freezes[-1][0], self._world.loop.now
            self._world.say(self, "thaws")
            self._world.loop.thaw(self)

    def was_frozen(self, start, end):
        return any(since <= end and start <= until for since, until in self.freezes)

    def was_troubled(self, start, end):
        """Whether anything kept it from the store in that time."""
        faults = any(since <= end and start <= until for since, until in self.troubles)
        return faults or self.left_at <= end or self.was_frozen(start, end)
