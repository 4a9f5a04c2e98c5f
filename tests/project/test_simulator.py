"""The guarantees under seeded faults, and the checker under deliberate breaks of the runtime."""

import os
import re
import subprocess
import sys

import pytest

from checkrein import StopReason
from simulator import play, sabotage, scenario, story, survey
from simulator.breaks import BREAKS
from support.databases import SERVER

EVERYTHING = {
    *(f"reason {reason}" for reason in StopReason),
    *(f"{place} {kind}" for place, kinds in scenario.MISHAPS.items() for kind in kinds),
    *(f"finish {finish}" for finish in ("batch", "effects", "nothing")),
    *scenario.STRIKES,
    "racing decisions",
    "takeover",
    "delegation",
    "summary",
    "model rate_limited",
    "document",
    *(k + of for k in ("ReasoningDelta", "ToolProgress") for of in ("", " of a sub-agent")),
    *(f"deploy of {change}" for change in scenario.CHANGES),
    *(f"agent found: {way}" for way in ("listed", "agent_for", "started", "none")),
    *(f"store raises {error}" for error in ("StoreUnavailable", "TimeoutError", "StoreError")),
    "outcome ahead of a crowd",
    "early answer",
    "answer for a queue",
    "input beside an approval",
    "timer runs out",
    "answer after a hand-off",
    "conversation busy",
    "later turn",
    *(f"erasure of a run that is {status}" for status in ("running", "paused", "ended")),
}


def python(*arguments, hash_seed="0"):
    variables = {**os.environ, "PYTHONHASHSEED": hash_seed}
    return subprocess.run(
        [sys.executable, *arguments], env=variables, capture_output=True, text=True, check=False
    )


def replay(backend, store="memory"):
    return f"replay one with: python -m simulator --backend {backend} --store {store} --seed N"


@pytest.mark.parametrize(
    ("backend", "seeds"), [("trio", range(1000)), ("asyncio", range(1000, 2000))], ids=str
)
def test_the_guarantees_hold_through_every_kind_of_fault_and_ending(backend, seeds):
    counts, failures, _ = survey(seeds, backend)
    assert failures == [], replay(backend)
    assert EVERYTHING - counts.keys() == set()


@pytest.mark.parametrize(
    ("backend", "store", "seeds"),
    [
        ("trio", "sqlite", range(30)),
        ("asyncio", "sqlite", range(30, 60)),
        ("trio", "postgres", range(60, 66)),
        ("asyncio", "postgres", range(66, 72)),
    ],
    ids=str,
)
def test_the_guarantees_hold_on_the_real_stores(backend, store, seeds):
    if store == "postgres" and not os.environ.get(SERVER):
        pytest.skip(f"needs a PostgreSQL server: set {SERVER}")
    counts, failures, _ = survey(seeds, backend, store)
    assert failures == [], replay(backend, store)
    assert counts["call to a database"] > 10 * len(seeds)


@pytest.mark.parametrize("fault", BREAKS, ids=lambda fault: f"{fault.guarantee} {fault.name}")
def test_the_checker_catches_a_break_under_the_name_of_its_guarantee(fault):
    assert sabotage.catch(fault, most_seeds=2000) is not None


def test_each_guarantee_has_a_break():
    guarantees = {
        *(f"G{n}" for n in range(1, 9)),
        "clock",
        "liveness",
        "waits",
        "hand-offs",
        "pace",
        "conversations",
        "erasure",
    }
    assert {fault.guarantee for fault in BREAKS} == guarantees


@pytest.mark.parametrize(
    ("module", "line", "blown"),
    [
        ("_loop.ending", "m.persisted = problem is None", "m.persisted = m.no_such_field"),
        (
            "_api.runtime",
            "if start.conversation is None:\n            return Run(",
            "if 1 / 0:\n            return Run(",
        ),
    ],
    ids=["as an internal error", "in its caller"],
)
def test_a_break_that_only_raises_does_not_count_as_caught(module, line, blown):
    fault = sabotage.Break("G1", "it raises", module, line, blown)
    with sabotage.applied(fault):
        assert "G1" in {guarantee for _, guarantee, _ in survey(range(5)).failures}
    assert sabotage.catch(fault, most_seeds=5) is None


def test_a_break_whose_target_has_moved_is_an_error():
    with pytest.raises(LookupError, match="update the break"):
        sabotage.catch(BREAKS[0]._replace(old="no such line"), most_seeds=1)


def test_a_seed_replays_exactly_in_a_fresh_process_whatever_ran_before():
    script = "for seed in reversed(range(80)): print(story.digest(play(seed)))"
    digests = [story.digest(play(seed)) for seed in range(80)]
    assert len(set(digests)) == len(digests)
    fresh = python("-c", f"from simulator import play, story\n{script}", hash_seed="12345")
    assert (fresh.stdout.split()[::-1], fresh.stderr) == (digests, "")


def test_a_digest_does_not_depend_on_where_the_core_keeps_things():
    for seed in range(40):
        assert not re.search(r"checkrein[./]\w*_|\b0x[0-9a-f]{6}", story.everything(play(seed)))


def test_the_command_tells_a_story_and_counts_what_happened():
    one = python("-m", "simulator", "--seed", "7")
    assert one.returncode == 0
    assert one.stdout == f"{story.tell(play(7))}\ndigest {story.digest(play(7))}\n"
    many = python("-m", "simulator", "--seeds", "20", "--first", "100", "--jobs", "2")
    completed = survey(range(100, 120)).counts["reason completed"]
    assert many.returncode == 0
    assert re.search(rf" {completed} reason completed\n.*20 seeds .* 0 failed", many.stdout, re.S)


def test_the_command_takes_a_backend_and_a_store():
    done = python("-m", "simulator", "--seeds", "3", "--backend", "asyncio", "--store", "sqlite")
    assert done.returncode == 0
    assert "call to a database" in done.stdout


def test_the_command_writes_a_digest_for_each_seed(tmp_path):
    file = tmp_path / "digests"
    done = python("-m", "simulator", "--seeds", "9", "--first", "4", "--digests", str(file))
    assert done.returncode == 0
    assert file.read_text().splitlines() == [f"{n} {story.digest(play(n))}" for n in range(4, 13)]
