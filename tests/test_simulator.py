"""The guarantees under seeded faults, and the checker under deliberate breaks of the runtime."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from checkrein import StopReason
from simulator import play, sabotage, scenario, story, survey
from simulator.breaks import BREAKS

CHUNK = 1000
EVERYTHING = {
    *(f"reason {reason}" for reason in StopReason),
    *(f"{place} {kind}" for place, kinds in scenario.MISHAPS.items() for kind in kinds),
    *(f"finish {finish}" for finish in ("batch", "effects", "nothing")),
    *scenario.STRIKES,
    "racing decisions",
    "takeover",
    "delegation",
    "summary",
}


def python(*arguments, hash_seed="0"):
    path = os.pathsep.join(filter(None, [str(Path(__file__).parent), os.getenv("PYTHONPATH")]))
    variables = {**os.environ, "PYTHONPATH": path, "PYTHONHASHSEED": hash_seed}
    return subprocess.run(
        [sys.executable, *arguments], env=variables, capture_output=True, text=True, check=False
    )


@pytest.mark.parametrize("first", [0, CHUNK])
def test_the_guarantees_hold_through_every_kind_of_fault_and_ending(first):
    counts, failures = survey(range(first, first + CHUNK))
    assert failures == [], "replay one with: PYTHONPATH=tests python -m simulator --seed N"
    assert EVERYTHING - counts.keys() == set()


@pytest.mark.parametrize("fault", BREAKS, ids=lambda fault: f"{fault.guarantee} {fault.name}")
def test_the_checker_catches_a_break_under_the_name_of_its_guarantee(fault):
    assert sabotage.catch(fault, most_seeds=2000) is not None


def test_each_guarantee_has_a_break():
    assert {fault.guarantee for fault in BREAKS} == {*(f"G{n}" for n in range(1, 9)), "liveness"}


def test_a_break_whose_target_has_moved_is_an_error():
    with pytest.raises(LookupError, match="update the break"):
        sabotage.catch(BREAKS[0]._replace(old="no such line"), most_seeds=1)


def test_a_seed_replays_exactly_in_a_fresh_process_whatever_ran_before():
    script = "for seed in reversed(range(80)): print(story.digest(play(seed)))"
    digests = [story.digest(play(seed)) for seed in range(80)]
    assert len(set(digests)) == len(digests)
    fresh = python("-c", f"from simulator import play, story\n{script}", hash_seed="12345")
    assert (fresh.stdout.split()[::-1], fresh.stderr) == (digests, "")


def test_the_command_tells_a_story_and_counts_what_happened():
    one = python("-m", "simulator", "--seed", "7")
    assert one.returncode == 0
    assert one.stdout == f"{story.tell(play(7))}\ndigest {story.digest(play(7))}\n"
    many = python("-m", "simulator", "--seeds", "20", "--first", "100", "--jobs", "2")
    completed = survey(range(100, 120))[0]["reason completed"]
    assert many.returncode == 0
    assert re.search(rf" {completed} reason completed\n.*20 seeds .* 0 failed", many.stdout, re.S)
