"""Results as Markdown tables, which read well in a terminal too, and as a chart."""

from collections.abc import Iterator, Sequence
from statistics import median

from bench.field import CONTENDERS, DURABLE_PEERS, OURS, PEERS
from bench.results import Results
from bench.targets import TARGETS
from bench.workloads import WORKLOADS
from checkrein_adapters._load.chart import Bars, Lines, figure, svg

_ORDER = (*OURS, *PEERS, *DURABLE_PEERS, "bare")


def tables(results: Results) -> Iterator[str]:
    yield f"{results.machine}. Medians, with the range of the rounds."
    for name, workload in WORKLOADS.items():
        rows = []
        for contender in _ORDER:
            cells = [[*results.values(name, contender, key).values()] for key in workload.columns]
            if cells[0]:
                rows.append([CONTENDERS[contender].title, *map(_spread, cells)])
        if rows:
            yield _table([f"{name}: {workload.title}", *workload.columns.values()], rows)
    rows = []
    for target in TARGETS:
        if values := target.values(results):
            verdict = "met" if target.is_met(values) else "MISSED"
            rows.append(
                [
                    f"{target.workload}: {target.title}",
                    _spread(values),
                    f"{target.sign} {target.bound:g}",
                    verdict if results.size == 1 else f"not judged at size {results.size:g}",
                ]
            )
    if rows:
        yield _table(["Target", "Measured", "Wanted", "Verdict"], rows)
    for failure in results.failures:
        yield f"FAILED: {failure.contender} in {failure.workload}\n{failure.figures['error']}"


def chart(results: Results) -> str:
    """The bare loop is left out: it is no framework, and it would flatten the other bars."""
    panels: list[Bars | Lines] = []
    for name, workload in WORKLOADS.items():
        key, unit = next(iter(workload.columns.items()))
        values = {
            CONTENDERS[contender].title: value
            for contender in (*OURS, *PEERS)
            if (value := results.median(name, contender, key)) is not None
        }
        if values and "agno" in workload.contenders:
            more = key == "runs_per_cpu_s"
            ranked = dict(sorted(values.items(), key=lambda item: item[1], reverse=more))
            unit += f"; {'more' if more else 'less'} is better"
            panels.append(Bars(workload.title, unit, ranked, [CONTENDERS[c].title for c in OURS]))
    soaks = {
        m.contender: m.figures["samples"] for m in results.measurements if "samples" in m.figures
    }
    for key, unit in WORKLOADS["soak"].columns.items() if soaks else ():
        series = {
            CONTENDERS[contender].loop: [(sample["runs"] / 1000, sample[key]) for sample in samples]
            for contender, samples in soaks.items()
        }
        panels.append(Lines("Mixed runs", unit, "thousands of runs", series))
    reduced = "" if results.size == 1 else f"; a trial at size {results.size:g}"
    return svg("checkrein and other agent runtimes", results.machine + reduced, panels)


def _spread(values: Sequence[float]) -> str:
    if len(values) < 2 or min(values) == max(values):
        return figure(values[0]) if values else ""
    return f"{figure(median(values))} ({figure(min(values))} to {figure(max(values))})"


def _table(headings: list[str], rows: list[list[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(headings, *rows, strict=True)]
    lines = [headings, ["-" * width for width in widths], *rows]
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)
