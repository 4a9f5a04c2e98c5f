"""Crowds against a provider with a rate limit. Every contender has its default retries."""

import time
from contextlib import suppress

from bench import loops
from bench.compared import Figures, scaled
from bench.contenders import Wire
from bench.field import Contender
from bench.script import STREAMED_ANSWER, Play, Run, complete_over_http
from checkrein_adapters._load.script import Latency, Script, Step
from checkrein_adapters._load.server import refusals, serving

_PER_SECOND, _AT_ONCE, _LATENCY = 100, 20, 0.2
_DEFAULT_RETRIES = 2
"""Both checkrein's and those of the OpenAI SDK, on which the peers call."""


async def per_second(contender: Contender, size: float) -> Figures:
    """1,500 runs at once; 100 requests a second are admitted, and the rest get `Retry-After: 1`."""
    count = scaled(1_500, size)
    ideal = (count - 1) // _PER_SECOND + _LATENCY
    return await _crowd(contender, count, ideal, per_second=_PER_SECOND)


async def at_once(contender: Contender, size: float) -> Figures:
    """1,000 runs at once; 20 requests are served at a time, and the rest get a bare 429."""
    count = scaled(1_000, size)
    return await _crowd(contender, count, -(-count // _AT_ONCE) * _LATENCY, at_once=_AT_ONCE)


async def _crowd(contender: Contender, count: int, ideal: float, **limit: int) -> Figures:
    """Each run makes one call. Another owner's starts a fifth of the way through the ideal time."""
    script = Script((Step(STREAMED_ANSWER),), Latency(_LATENCY, _LATENCY), True, **limit)
    ends: list[float] = []
    other: list[float] = []
    with serving(script) as url:
        async with contender.ready(Wire(url, True, retries=_DEFAULT_RETRIES, turns=1)) as play:
            await loops.sleep(1)  # so that the warm-up has used none of the quota
            began = time.perf_counter()
            tasks = [loops.spawn(_timed(play, "batch", ends)) for _ in range(count)]
            await loops.sleep(max(0, (due := began + ideal / 5) - time.perf_counter()))
            await _timed(play, "chat", other)
            await loops.finish(tasks)
        figures: Figures = {
            "failed_percent": 100 * (1 - len(ends) / count),
            "refusals_per_run": refusals(url) / count,
        }
    if len(ends) == count:
        figures["times_ideal"] = (max(ends) - began) / ideal
    if other:
        figures["other_owner_s"] = other[0] - due
    return figures


async def _timed(play: Play, owner: str, ends: list[float]) -> None:
    """Note when it gave the right answer, if it did."""
    with suppress(Exception):
        await complete_over_http(play, Run(turns=1, owner=owner))
        ends.append(time.perf_counter())
