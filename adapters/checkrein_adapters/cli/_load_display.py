"""A load test's progress and results, for a terminal and as a chart."""

from collections.abc import Callable, Sequence

from checkrein_adapters._load.chart import Bars, Lines, figure, svg
from checkrein_adapters._load.histogram import Spread
from checkrein_adapters._load.results import Results, Sample, Stage
from checkrein_adapters.cli._screen import Screen
from checkrein_adapters.cli._text import count, visible

_LOG_SECONDS = 5


class Progress:
    """One line that is rewritten on a terminal. Elsewhere, a new line every few seconds."""

    def __init__(self, screen: Screen) -> None:
        self._screen, self._is_terminal = screen, screen.output.isatty()
        self._shown_at, self._width = 0.0, 0

    def show(self, rate: float | None, sample: Sample) -> None:
        parts = [
            f"{sample.seconds:3.0f} s" + (f" at {rate:,.10g}/s" if rate else ""),
            f"{sample.live:,} live",
            f"{sample.ended:,} ended",
            f"{sample.runs_per_second:,.0f}/s",
            f"lag {sample.loop_lag.max_ms if sample.loop_lag else 0:,.0f} ms",
            f"{sample.memory_mib:,.0f} MiB",
        ]
        line = "  ".join(parts)
        if self._is_terminal:
            self._rewrite(line[: self._screen.width - 1])
        elif abs(sample.seconds - self._shown_at) >= _LOG_SECONDS:
            self._shown_at = sample.seconds
            self._screen.output.write(line + "\n")

    def clear(self) -> None:
        if self._width:
            self._rewrite("")

    def _rewrite(self, line: str) -> None:
        self._screen.output.write(f"\r{line:<{self._width}}\r")
        self._width = len(line)


def report(screen: Screen, results: Results) -> None:
    if results.settings.step_up and results.stages:
        _steps(screen, results)
    if stage := _main_stage(results):
        screen.say()
        screen.say(_load(stage), "bold")
        _stage(screen, stage)
    if results.interrupted:
        screen.say("\nThe test was interrupted. These are its figures until then.", "yellow")


def _main_stage(results: Results) -> Stage | None:
    """The fastest that held, or else the last."""
    held = [stage for stage in results.stages if stage.rate == results.sustained_rate]
    return next(reversed(held or results.stages), None)


def _load(stage: Stage) -> str:
    return (
        f"{stage.rate:,.10g} runs a second" if stage.rate else f"{stage.concurrency:,} runs at once"
    )


def _stage(screen: Screen, stage: Stage) -> None:
    extras = {"refused": stage.refused, "unfinished": stage.unfinished}
    others = "".join(f", {number:,} {word}" for word, number in extras.items() if number)
    screen.field("Runs", f"{stage.started:,} started{others}; {stage.peak_live:,} live at most")
    how = "in the second half" if stage.steady else "overall (too short to reach a steady state)"
    screen.field("Ended", f"{figure(stage.runs_per_second)} a second {how}")
    screen.field("CPU", f"{stage.cpu_percent:.0f}% of a core")
    screen.field(
        "Memory",
        f"{stage.memory_before_mib:,.0f} MiB before, {stage.memory_peak_mib:,.0f} MiB at most",
    )
    screen.field(
        "Usage", f"{stage.tokens:,} tokens" + (f", cost {figure(stage.cost)}" if stage.cost else "")
    )
    if stage.failed_tool_calls:
        screen.field(
            "Tools", f"{count(stage.failed_tool_calls, 'call')} failed or did not run", "yellow"
        )
    if stage.model_refusals:
        screen.field("Model", f"{count(stage.model_refusals, 'refusal')}, waited out", "yellow")
    spreads = {
        "Run latency": stage.latency,
        "Rate-limit wait": stage.model_wait,
        "Cancel latency": stage.cancel_latency,
        "Deadline overshoot": stage.deadline_overshoot,
        "Loop lag": stage.loop_lag,
    }
    rows = [
        [name, f"{s.count:,}", figure(s.p50_ms), figure(s.p99_ms), figure(s.max_ms)]
        for name, s in spreads.items()
        if s
    ]
    screen.say()
    screen.table([["Milliseconds", "Count", "p50", "p99", "Max"], *rows], right=4)
    if not (ended := sum(stage.stop_reasons.values())):
        return
    rows = [[name, f"{n:,}", f"{n / ended:.1%}"] for name, n in stage.stop_reasons.items()]
    screen.say()
    screen.table([["Stop reason", "Runs", "Share"], *rows], right=2)
    for reason, detail in stage.details.items():
        screen.say(f"First {reason}: {visible(detail)}", "dim")


def _steps(screen: Screen, results: Results) -> None:
    rows = [
        [
            stage.saturated
            or ("cut short" if stage.rate > (results.sustained_rate or 0) else "held"),
            f"{stage.rate:,.10g}",
            figure(stage.runs_per_second),
            *(map(figure, (s.p50_ms, s.p99_ms)) if (s := stage.latency) else ("", "")),
            figure(stage.loop_lag.p99_ms) if stage.loop_lag else "",
            f"{stage.cpu_percent:.0f}%",
        ]
        for stage in results.stages
        if stage.rate
    ]
    screen.say()
    screen.table(
        [["Stage", "Rate", "Ended/s", "p50 ms", "p99 ms", "Lag p99", "CPU"], *rows], right=6
    )
    screen.say()
    screen.say(_verdict(results), "bold")


def _verdict(results: Results) -> str:
    low, high = results.sustained_rate, results.saturated_rate
    if low and high:
        return f"It sustains {low:,.10g} runs a second, and saturates at {high:,.10g}."
    if high:
        return f"It is saturated at {high:,.10g} runs a second already. Start from a lower --rate."
    return (
        f"It sustains {low:,.10g} runs a second; no limit was found." if low else "No stage ended."
    )


def chart(results: Results) -> str:
    """Against the rate if that was stepped up, and otherwise against time."""
    stage = _main_stage(results)
    points: Sequence[tuple[float, Stage | Sample]]
    if stepped := len(results.stages) > 1:
        stages = sorted(results.stages, key=lambda each: each.rate or 0)
        points, x_unit = [(each.rate or 0, each) for each in stages], "runs offered a second"
    else:
        points, x_unit = [(s.seconds, s) for s in (stage.samples if stage else ())], "seconds"

    def line(title: str, unit: str, value: Callable[[Stage | Sample], float]) -> Lines:
        return Lines(title, unit, x_unit, {title: [(x, value(point)) for x, point in points]})

    def spread(title: str, value: Callable[[Stage | Sample], Spread | None]) -> Lines:
        known = [(x, found) for x, point in points if (found := value(point))]
        series = {
            "p50": [(x, s.p50_ms) for x, s in known],
            "p99": [(x, s.p99_ms) for x, s in known],
        }
        return Lines(title, "ms", x_unit, series)

    panels: list[Bars | Lines] = [
        line("Throughput", "runs ended a second", lambda p: p.runs_per_second),
        spread("Run latency", lambda p: p.latency),
        line("Live runs", "runs", lambda p: p.peak_live if isinstance(p, Stage) else p.live),
        spread("Loop lag", lambda p: p.loop_lag),
        line(
            "Memory", "MiB", lambda p: p.memory_peak_mib if isinstance(p, Stage) else p.memory_mib
        ),
    ]
    if stage:
        panels.append(Bars("Stop reasons", f"at {_load(stage)}", stage.stop_reasons, ["completed"]))
    caption = _verdict(results) if stepped else f"{_load(stage)}." if stage else ""
    return svg(f"Load test of {results.agent}", f"{caption} Model: {results.model}.", panels)
