"""What the two event loops share: a seed decides their clocks and ids, and tasks have processes."""

import functools
import gc
import os
import random
import sys
import time
import types
from contextlib import contextmanager

import anyio

EPOCH = 1_800_000_000.0
MOST_STEPS = 200_000


class Stuck(BaseException):
    """The simulation cannot finish."""


class Loop:
    """Each task belongs to a process, its parent's by default. A frozen process gets no steps.

    A subclass has `process`, `sleep`, `Event`, `Cancelled`, `spawn`, `in_thread` and `_run`.
    """

    running = None

    def __init__(self, world, rng, lag):
        self.world = world
        self.now = 0.0
        self.offsets = [(0.0, EPOCH)]
        """Since when the wall clock has been how far ahead of `now`."""
        self.steps = 0
        self.process_of = {}
        self._rng, self._lag = rng, lag
        self._frozen = {}
        self._alarm = None
        self._adopter = None

    def run(self, main):
        """When `main` returns, the tasks that were spawned are cancelled."""
        with _seeded(self, self._rng):
            self._run(main)

    def current_time(self):
        return self.now

    def wall_time(self):
        return self.now + self.offsets[-1][1]

    def set_wall_clock(self, by):
        self.offsets.append((self.now, self.offsets[-1][1] + by))

    def freeze(self, process):
        """A task that freezes its own process runs on to its next await."""
        self._frozen[process] = []

    def thaw(self, process):
        self._ready.extend(self._frozen.pop(process))

    async def after_steps(self, count):
        """Return once other tasks have taken so many steps, at whichever await that is."""
        self._alarm = self.steps + count, (rung := anyio.Event())
        await rung.wait()

    def _count(self, steps):
        self.steps += steps or 1
        if self.steps > MOST_STEPS:
            raise Stuck(f"it is not over after {MOST_STEPS} steps")
        if self._alarm and self.steps >= self._alarm[0]:
            self._alarm[1].set()
            self._alarm = None


@contextmanager
def replaced(changes):
    """Each change is a namespace, a name in it, and what stands in for it meanwhile."""
    before = [(names, name, names[name]) for names, name, _ in changes]
    for names, name, stand_in in changes:
        names[name] = stand_in
    try:
        yield
    finally:
        for names, name, real in before:
            names[name] = real


class _Module(types.SimpleNamespace):
    def __getattr__(self, name):
        return getattr(self.real, name)


@contextmanager
def _seeded(loop, rng):
    """Give checkrein's modules, and no others, clocks and randomness that follow the seed."""
    clocks = {"time": loop.wall_time}
    clocks["monotonic"] = clocks["perf_counter"] = loop.current_time
    stand_ins = {
        time: _Module(real=time, **clocks),
        os: _Module(real=os, urandom=rng.randbytes),
        random: rng,
        os.urandom: rng.randbytes,
        **{getattr(time, name): clock for name, clock in clocks.items()},
    }
    with replaced([(names, name, stand_ins[names[name]]) for names, name in _sources_of_chance()]):
        Loop.running = loop
        was_collecting = gc.isenabled()
        gc.disable()  # a finalizer could run at any step
        try:
            yield
        finally:
            Loop.running = None
            if was_collecting:
                gc.enable()


@functools.cache
def _sources_of_chance():
    sources = (time, os, random, os.urandom, time.time, time.monotonic, time.perf_counter)
    return [
        (vars(module), name)
        for module_name, module in list(sys.modules.items())
        if module_name.partition(".")[0] == "checkrein"
        for name, value in vars(module).items()
        if any(value is source for source in sources)
    ]
