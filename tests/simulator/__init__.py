"""A deterministic simulator for the runtime's guarantees. See docs/simulator.md."""

from collections import Counter

from simulator.checker import judge
from simulator.director import play


def survey(seeds):
    """The counts of what happened in these seeds, and `(seed, guarantee, text)` for what failed."""
    counts, failures = Counter(), []
    for seed in seeds:
        try:
            world = play(seed)
            failures += [(seed, *violation) for violation in judge(world)[:1]]
        except Exception as error:
            error.add_note(f"In seed {seed}")
            raise
        counts += world.counts
    return counts, failures
