"""Trio on a virtual clock, where the seed also decides the order of the tasks in each pass."""

import math
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import trio
from trio._core import _run as trio_internals

from simulator.loop import Loop, Stuck, replaced


class TrioLoop(Loop, trio.abc.Clock):
    sleep, Event, Cancelled = staticmethod(trio.sleep), trio.Event, trio.Cancelled

    @property
    def process(self):
        return self.process_of.get(getattr(trio_internals.GLOBAL_RUN_CONTEXT, "task", None))

    def spawn(self, process, function, *args):
        self._adopter = process
        self._nursery.start_soon(function, *args)
        self._adopter = None

    def freeze(self, process):
        super().freeze(process)
        self._hold_back()

    def in_thread(self, function):
        """Call it in another thread of this process, while the loop stands still."""
        soon, token = [], trio.lowlevel.TrioToken
        with (
            mock.patch.object(token, "run_sync_soon", lambda _, *call: soon.append(call)),
            ThreadPoolExecutor(1) as pool,
        ):
            pool.submit(function).result()
        self._nursery.start_soon(_call_each, soon)

    def _run(self, main):
        async def root():
            async with trio.open_nursery() as self._nursery:
                await main()
                self._nursery.cancel_scope.cancel()

        names = vars(trio_internals)
        with replaced([(names, "_r", self), (names, "_ALLOW_DETERMINISTIC_SCHEDULING", True)]):
            try:
                trio.run(root, clock=self)
            except trio.TrioInternalError as error:
                raise error.__cause__ if isinstance(error.__cause__, Stuck) else error from None

    # --- For trio ---

    def start_clock(self):
        runner = trio_internals.GLOBAL_RUN_CONTEXT.runner
        self._ready = runner.runq
        runner.instruments = _Hooks(task_spawned=self.task_spawned, task_exited=self.task_exited)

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
        self._count(len(batch))
        if self._frozen:
            self._hold_back()
        if len(batch) > 1:
            self._rng.shuffle(batch)
            while len(batch) > 1 and self._rng.random() < self._lag:
                self._ready.append(batch.pop())

    def _hold_back(self):
        for task in self._batch[:]:
            if (held := self._frozen.get(self.process_of[task])) is not None:
                self._batch.remove(task)
                held.append(task)


class _Hooks(dict):
    """Trio's instruments, but quicker to ask, which it does five times in every step."""

    def call(self, name, *args):
        self[name](*args)


async def _call_each(calls):
    for function, *args in calls:
        function(*args)
