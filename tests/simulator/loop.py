"""A trio loop on which a seed decides everything: the order of tasks, the clocks and the ids."""

import functools
import gc
import math
import os
import random
import sys
import time
import types
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from unittest import mock

import trio
from trio._core import _run as trio_internals

EPOCH = 1_800_000_000.0
MOST_STEPS = 200_000


class Stuck(BaseException):
    """The simulation cannot finish."""


class Loop(trio.abc.Clock, trio.abc.Instrument):
    """Each task belongs to a process, its parent's by default. A frozen process gets no steps."""

    def __init__(self, world, rng, lag):
        self.world = world
        self.now = 0.0
        self.steps = 0
        self.process_of = {}
        self._rng, self._lag = rng, lag
        self._frozen = {}
        self._batch = []
        self._alarm = None
        self._adopter = None

    def run(self, main):
        with _seeded(self, self._rng):
            try:
                trio.run(main, clock=self, instruments=[self])
            except trio.TrioInternalError as error:
                raise error.__cause__ if isinstance(error.__cause__, Stuck) else error from None

    # --- Processes ---

    @property
    def process(self):
        return self.process_of.get(getattr(trio_internals.GLOBAL_RUN_CONTEXT, "task", None))

    def spawn(self, nursery, process, function, *args):
        self._adopter = process
        nursery.start_soon(function, *args)
        self._adopter = None

    def freeze(self, process):
        """A task that freezes its own process runs on to its next await."""
        self._frozen[process] = []
        self._hold_back()

    def thaw(self, process):
        self._ready.extend(self._frozen.pop(process))

    def in_thread(self, nursery, function):
        """Call it in another thread of this process, while the loop stands still."""
        soon, token = [], trio.lowlevel.TrioToken
        with (
            mock.patch.object(token, "run_sync_soon", lambda _, *call: soon.append(call)),
            ThreadPoolExecutor(1) as pool,
        ):
            pool.submit(function).result()
        nursery.start_soon(_call_each, soon)

    async def after_steps(self, count):
        """Return once other tasks have taken so many steps, at whichever await that is."""
        self._alarm = self.steps + count, (rung := trio.Event())
        await rung.wait()

    # --- For trio ---

    def start_clock(self):
        self._ready = trio_internals.GLOBAL_RUN_CONTEXT.runner.runq

    def current_time(self):
        return self.now

    def deadline_to_sleep_time(self, deadline):
        if deadline < math.inf:
            self.now = max(self.now, deadline)
        return 0

    def task_spawned(self, task):
        self.process_of[task] = self._adopter or self.process

    def task_exited(self, task):
        del self.process_of[task]

    def shuffle(self, batch):
        """Trio calls this with the tasks of each pass, and then runs what is left in the list."""
        self._batch = batch
        self.steps += len(batch) or 1
        if self.steps > MOST_STEPS:
            raise Stuck(f"it is not over after {MOST_STEPS} steps")
        if self._frozen:
            self._hold_back()
        if len(batch) > 1:
            self._rng.shuffle(batch)
            while len(batch) > 1 and self._rng.random() < self._lag:
                self._ready.append(batch.pop())
        if self._alarm and self.steps >= self._alarm[0]:
            self._alarm[1].set()
            self._alarm = None

    def _hold_back(self):
        for task in self._batch[:]:
            if (held := self._frozen.get(self.process_of[task])) is not None:
                self._batch.remove(task)
                held.append(task)


async def _call_each(calls):
    for function, *args in calls:
        function(*args)


@contextmanager
def _seeded(loop, rng):
    """Give checkrein's modules, and no others, clocks and randomness that follow the seed."""
    clocks = {"time": lambda: EPOCH + loop.now}
    clocks["monotonic"] = clocks["perf_counter"] = loop.current_time
    stand_ins = {
        time: types.SimpleNamespace(**clocks),
        os: types.SimpleNamespace(urandom=rng.randbytes),
        random: rng,
        os.urandom: rng.randbytes,
        **{getattr(time, name): clock for name, clock in clocks.items()},
    }
    changes = [(names, name, stand_ins[names[name]]) for names, name in _sources_of_chance()]
    changes.append((vars(trio_internals), "_r", loop))
    changes.append((vars(trio_internals), "_ALLOW_DETERMINISTIC_SCHEDULING", True))
    with ExitStack() as stack:
        for names, name, stand_in in changes:
            stack.callback(names.__setitem__, name, names[name])
            names[name] = stand_in
        gc.disable()  # a finalizer could run at any step
        stack.callback(gc.enable)
        yield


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
