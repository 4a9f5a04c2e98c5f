"""Fuzzes each target with atheris, which is guided by coverage. It stops at the first failure."""

import argparse
import logging
import random
import subprocess
import sys
import tempfile
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["checkrein", "checkrein_adapters"]):
    from fuzz.mutations import mutate
    from fuzz.targets import TARGETS


def _mutate(data: bytes, max_size: int, seed: int) -> bytes:
    chance = random.Random(seed)
    changed = mutate(data, chance) if chance.random() < 0.7 else atheris.Mutate(data, max_size)
    return changed[:max_size]


def _fuzz(name: str, seconds: int) -> None:
    """libFuzzer ends the process."""
    target, corpus = TARGETS[name], Path(tempfile.mkdtemp(prefix=f"fuzz-{name}-"))
    for number, seed in enumerate(target.seeds()):
        (corpus / f"seed-{number}").write_bytes(seed)
    flags = {"max_total_time": seconds, "timeout": 90, "max_len": 100_000, "verbosity": 0}
    flags |= {"artifact_prefix": f"{corpus}/", "print_final_stats": 1}
    arguments = [sys.argv[0], str(corpus), *(f"-{flag}={value}" for flag, value in flags.items())]
    atheris.Setup(arguments, target.check, custom_mutator=_mutate)
    atheris.Fuzz()


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m fuzz", description=__doc__)
    parser.add_argument("target", nargs="?", choices=TARGETS, help="by default, each in turn")
    parser.add_argument("--seconds", type=int, default=60, help="for each target")
    parser.add_argument("--replay", type=Path, help="check the input that a failure left")
    options = parser.parse_args()
    if options.seconds < 1 or (options.replay and not options.target):
        parser.error("--seconds must be at least 1, and --replay needs a target")
    if options.replay:
        print(TARGETS[options.target].check(options.replay.read_bytes()))
        return 0
    logging.disable()
    if options.target:
        _fuzz(options.target, options.seconds)
    for name in TARGETS:
        print(f"== {name}", flush=True)
        if subprocess.call([sys.executable, "-m", "fuzz", name, f"--seconds={options.seconds}"]):
            return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
