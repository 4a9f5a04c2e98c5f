"""Every target by name, and a way to try one without atheris."""

import random
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from fuzz import checkpoints, ledgers, values, wire
from fuzz.mutations import mutate


class Target(NamedTuple):
    seeds: Callable[[], list[bytes]]
    check: Callable[[bytes], object]


TARGETS = {
    "http": Target(wire.responses, wire.check_response),
    **{
        name: Target(partial(wire.bodies, name), partial(wire.check_body, name))
        for name in wire.MODELS
    },
    "checkpoint": Target(checkpoints.seeds, checkpoints.check),
    "ledger": Target(ledgers.seeds, ledgers.check),
    "arguments": Target(values.seeds, values.check_arguments),
    "output": Target(values.seeds, values.check_output),
}


def sample(target: Target, count: int, seed: int = 0) -> list[object]:
    """Check so many mutated seeds, and return what the checks made of them."""
    chance, seeds, results = random.Random(seed), target.seeds(), []
    for _ in range(count):
        data = chance.choice(seeds)
        for _ in range(chance.choice([0, 1, 1, 1, 2, 4])):
            data = mutate(data, chance)
        try:
            results.append(target.check(data))
        except BaseException as error:
            error.add_note(f"The input was {data!r}")
            raise
    return results
