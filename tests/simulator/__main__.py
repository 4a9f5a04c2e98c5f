"""`python -m simulator --seeds 5000`, or `--seed 17` for the story of one."""

import argparse
import multiprocessing
import sys
import time
from collections import Counter

from simulator import judge, play, story, survey

_CHUNK = 250


def main():
    parser = argparse.ArgumentParser(prog="python -m simulator", description=__doc__)
    which = parser.add_mutually_exclusive_group(required=True)
    which.add_argument("--seed", type=int, help="replay this seed, and tell its story")
    which.add_argument("--seeds", type=int, help="run this many seeds")
    parser.add_argument("--first", type=int, default=0, help="the first of them")
    parser.add_argument("--jobs", type=int, default=1, help="processes to run them in")
    options = parser.parse_args()
    if options.seed is not None:
        return _replay(options.seed)
    if options.seeds < 1 or options.jobs < 1:
        parser.error("--seeds and --jobs must be at least 1")
    return _run(range(options.first, options.first + options.seeds), options.jobs)


def _replay(seed):
    world = play(seed)
    violations = judge(world)
    print(story.tell(world))
    print(f"digest {story.digest(world)}")
    for guarantee, text in violations:
        print(f"{guarantee} VIOLATED: {text}")
    return bool(violations)


def _run(seeds, jobs):
    counts, failed, began = Counter(), 0, time.perf_counter()
    chunks = [seeds[start : start + _CHUNK] for start in range(0, len(seeds), _CHUNK)]
    # Code that swallows every cancellation is kept for ever, so workers are renewed.
    with multiprocessing.Pool(jobs, maxtasksperchild=80) as pool:
        for more, failures in pool.imap(survey, chunks):
            counts += more
            failed += len(failures)
            for seed, guarantee, text in failures:
                print(f"seed {seed}: {guarantee} VIOLATED: {text}", flush=True)
    for name, count in sorted(counts.items()):
        print(f"{count:9} {name}")
    print(f"{len(seeds)} seeds in {time.perf_counter() - began:.0f} s, {failed} failed")
    if failed:
        print("Replay one with --seed")
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
