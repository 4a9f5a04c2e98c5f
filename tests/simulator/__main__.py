"""`python -m simulator --seeds 5000`, or `--seed 17` for the story of one."""

import argparse
import gc
import multiprocessing
import os
import sys
import time
from collections import Counter
from functools import partial

from simulator import judge, play, sql, story, survey
from simulator.world import LOOPS

_CHUNK = 250


def main():
    parser = argparse.ArgumentParser(prog="python -m simulator", description=__doc__)
    which = parser.add_mutually_exclusive_group(required=True)
    which.add_argument("--seed", type=int, help="replay this seed, and tell its story")
    which.add_argument("--seeds", type=int, help="run this many seeds")
    parser.add_argument("--first", type=int, default=0, help="the first of them")
    parser.add_argument("--jobs", type=int, default=1, help="processes to run them in")
    parser.add_argument("--backend", choices=LOOPS, default="trio", help="the event loop")
    parser.add_argument("--store", choices=sql.STORES, default="memory", help="where runs are kept")
    parser.add_argument(
        "--digests",
        type=argparse.FileType("w"),
        metavar="FILE",
        help="write each seed and a digest of its story there, to compare two commits",
    )
    options = parser.parse_args()
    setting = {"backend": options.backend, "store": options.store}
    if options.store == "postgres" and not os.environ.get(sql.SERVER):
        parser.error(f"--store postgres needs a server's URL in {sql.SERVER}")
    if options.digests and options.seed is not None:
        parser.error("--digests goes with --seeds")
    if options.seed is not None:
        return _replay(options.seed, setting)
    if options.seeds < 1 or options.jobs < 1:
        parser.error("--seeds and --jobs must be at least 1")
    seeds = range(options.first, options.first + options.seeds)
    return _run(seeds, options.jobs, setting, options.digests)


def _replay(seed, setting):
    world = play(seed, **setting)
    violations = judge(world)
    print(story.tell(world))
    print(f"digest {story.digest(world)}")
    for guarantee, text, _ in violations:
        print(f"{guarantee} VIOLATED: {text}")
    return bool(violations)


def _run(seeds, jobs, setting, file):
    counts, failed, began = Counter(), 0, time.perf_counter()
    chunks = [seeds[start : start + _CHUNK] for start in range(0, len(seeds), _CHUNK)]
    work = partial(survey, **setting, with_digests=bool(file))
    gc.freeze()
    # Code that swallows every cancellation is kept for ever, so workers are renewed.
    with multiprocessing.Pool(jobs, maxtasksperchild=80) as pool:
        for more, failures, digests in pool.imap(work, chunks):
            for seed, digest in digests.items():
                print(seed, digest, file=file, flush=True)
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
