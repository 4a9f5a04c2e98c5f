"""Measure checkrein beside other agent runtimes: interleaved, each time in a fresh process."""

import argparse
import os
import platform
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

import msgspec

from bench import report
from bench.field import CONTENDERS, DISTANT
from bench.once import in_new_process
from bench.results import Measurement, Results
from bench.workloads import DEFAULT, WORKLOADS


def _parser() -> argparse.ArgumentParser:
    listing = "\n".join(f"  {name:<12}{workload.title}" for name, workload in WORKLOADS.items())
    parser = argparse.ArgumentParser(
        "python -m bench",
        description=__doc__,
        epilog=f"workloads:\n{listing}\n\ncontenders: {', '.join(CONTENDERS)}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("workloads", nargs="*", metavar="WORKLOAD", help=f"default: {' '.join(DEFAULT)}")
    add("-c", "--contenders", default=",".join(CONTENDERS), metavar="A,B", help="default: all")
    add("-r", "--rounds", type=int, help="default: 5 of W1, and 1 to 3 of the others")
    add("--size", type=float, default=1, help="scales counts and times, for a trial")
    add("--json", type=Path, metavar="FILE", help="write every measurement here")
    add("--chart", type=Path, metavar="FILE", help="write an SVG here")
    add("--read", type=Path, nargs="+", metavar="FILE", help="report these, and measure nothing")
    return parser


def _turns(workloads: list[str], names: list[str], rounds: int | None) -> Iterator[Measurement]:
    for name in workloads:
        workload = WORKLOADS[name]
        field = [each for each in CONTENDERS if each in names and each in workload.contenders]
        for number in range(rounds or workload.rounds):
            for contender in reversed(field) if number % 2 else field:  # so that drift cancels
                if rounds or contender not in DISTANT or number < workload.distant_rounds:
                    yield Measurement(name, contender, number, {})


def _machine() -> str:
    processor = platform.machine()
    with suppress(OSError):
        if found := re.search(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text()):
            processor = found[1]
    return f"Python {platform.python_version()}, {os.cpu_count()} cores of {processor}"


def _measure(options: argparse.Namespace) -> Results:
    workloads, names = options.workloads or DEFAULT, options.contenders.split(",")
    if unknown := {*workloads} - {*WORKLOADS} | {*names} - {*CONTENDERS}:
        raise ValueError(f"no such workload or contender: {', '.join(sorted(unknown))}")
    if not 0 < options.size <= 100 or (options.rounds is not None and options.rounds < 1):
        raise ValueError("--rounds must be at least 1, and --size above 0 and at most 100")
    if not (turns := list(_turns(workloads, names, options.rounds))):
        raise ValueError("none of these contenders plays any of these workloads")
    try:
        versions = {p: version(p) for turn in turns for p in CONTENDERS[turn.contender].packages}
    except PackageNotFoundError as error:
        raise ValueError(f"{error.name} is not installed; use `make bench`, or -c") from None
    results = Results(1, _machine(), options.size, versions, [])
    _save(results, options.json)
    with suppress(KeyboardInterrupt):
        for number, turn in enumerate(turns, 1):
            turn.figures = in_new_process(turn.workload, turn.contender, options.size)
            results.measurements.append(turn)
            _save(results, options.json)
            key = next(iter(WORKLOADS[turn.workload].columns))
            shown = "FAILED" if "error" in turn.figures else f"{key} {turn.figures[key]:,.1f}"
            print(
                f"{number}/{len(turns)} {turn.workload} {turn.contender}: {shown}", file=sys.stderr
            )
    return results


def _read(paths: list[Path]) -> Results:
    """A later file replaces whole workloads of an earlier one, so no ratio spans two passes."""
    merged, *others = (msgspec.json.decode(path.read_bytes(), type=Results) for path in paths)
    for other in others:
        if (other.machine, other.size) != (merged.machine, merged.size):
            raise ValueError("the files differ in machine or size")
        replaced = {m.workload for m in other.measurements}
        kept = [m for m in merged.measurements if m.workload not in replaced]
        merged.measurements = kept + other.measurements
        merged.versions |= other.versions
    return merged


def _save(results: Results, path: Path | None) -> None:
    if path:
        path.write_bytes(msgspec.json.encode(results) + b"\n")


def main() -> int:
    parser = _parser()
    options = parser.parse_args()
    try:
        results = _read(options.read) if options.read else _measure(options)
        print("\n\n".join(report.tables(results)))
        _save(results, options.json)
        if options.chart:
            options.chart.write_text(report.chart(results), encoding="utf-8")
    except (ValueError, OSError) as error:
        parser.error(str(error))
    return 1 if results.failures else 0


if __name__ == "__main__":
    sys.exit(main())
