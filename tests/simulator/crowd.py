"""A crowd of runs whose deadlines fall due just before a run's own, on a host that is busy."""

from contextlib import suppress

import anyio

from checkrein import Agent, Budget, Halted, Model, Overloaded

SIZE = 32
"""The fewest that count as a crowd."""
STALL = 0.015
"""Late enough for outcomes to go first, and early enough for them to be on time."""


class _Silent(Model):
    name = "silent"

    async def reply(self, request, on_text):
        await anyio.sleep_forever()


_NEIGHBOUR = Agent("neighbour", model=_Silent(), budget=Budget(seconds=0.0015))


async def gather(world, host, job, stretch):
    left = job.plan.budget.seconds - stretch.handle.usage.seconds
    with anyio.move_on_after(left - 0.002):
        await stretch.handle.wait()
    if (
        stretch.outcome
        or not host.runtime.live(job.run_id)
        or world.counts["crowd"]
        or left < 0.002
    ):
        return
    world.fault("crowd", host)
    with suppress(Halted, Overloaded):
        for _ in range(SIZE):
            world.bystanders.add((await host.runtime.start(_NEIGHBOUR, "Wait")).id)
    await world.sleep(0.001)
    if not host.frozen:
        stretch.crowded_at = world.loop.now + STALL
        host.freeze(STALL)


def went_first(stretch):
    """Anywhere else, an outcome at the deadline waits a little for the store."""
    outcome = stretch.outcome
    at_once = stretch.stopped.time == stretch.crowded_at
    return at_once and outcome.limit == "seconds" and not outcome.persisted
