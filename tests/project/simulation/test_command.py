"""The simulator's command, and that a seed replays exactly."""

import os
import re
import subprocess
import sys

import pytest

from simulator import play, story, survey


def python(*arguments, hash_seed="0"):
    variables = {**os.environ, "PYTHONHASHSEED": hash_seed}
    return subprocess.run(
        [sys.executable, *arguments], env=variables, capture_output=True, text=True, check=False
    )


@pytest.mark.long
def test_a_seed_replays_exactly_in_a_fresh_process_whatever_ran_before():
    script = "for seed in reversed(range(80)): print(story.digest(play(seed)))"
    digests = [story.digest(play(seed)) for seed in range(80)]
    assert len(set(digests)) == len(digests)
    fresh = python("-c", f"from simulator import play, story\n{script}", hash_seed="12345")
    assert (fresh.stdout.split()[::-1], fresh.stderr) == (digests, "")


def test_a_digest_does_not_depend_on_where_the_core_keeps_things():
    for seed in range(40):
        assert not re.search(r"checkrein[./]\w*_|\b0x[0-9a-f]{6}", story.everything(play(seed)))


@pytest.mark.long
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
