"""A deterministic simulator for the runtime's guarantees. See docs/simulator.md."""

import gc
from collections import Counter
from typing import NamedTuple

from simulator import story
from simulator.checker import judge
from simulator.director import play


class Survey(NamedTuple):
    counts: Counter
    """How often each thing happened."""
    failures: list[tuple[int, str, str]]
    """The seed, the guarantee, and what went wrong."""
    digests: dict[int, str]


def survey(seeds, backend="trio", store="memory", with_digests=False):
    counts, failures, digests = Counter(), [], {}
    for seed in seeds:
        try:
            gc.disable()  # until the world is garbage, so that one cheap pass frees it all
            world = play(seed, backend, store)
            failures += [(seed, found.guarantee, found.text) for found in judge(world)[:1]]
            counts.update(world.counts)
            if with_digests:
                digests[seed] = story.digest(world)
            del world
            gc.collect(0)
        except Exception as error:
            error.add_note(f"In seed {seed}")
            raise
        finally:
            gc.enable()
    return Survey(counts, failures, digests)
