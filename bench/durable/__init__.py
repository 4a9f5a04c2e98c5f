"""One durable run on SQLite, with every step committed and synced before the next.

Each module here has `opened(path)`, which gives a function that plays a `Script` to its answer.
"""

import base64
import gc
import random
import tempfile
import time
from collections.abc import Awaitable, Callable, Sized
from contextvars import ContextVar
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path

import psutil

from bench.compared import Figures, scaled
from bench.field import Contender
from bench.script import ANSWER, check

CASES = {"200": (200, 5_000, 0), "20": (20, 5_000, 0), "4": (4, 100, 0), "image": (25, 100, 4)}
"""Turns, the bytes of each result, and the MB of an image in the prompt."""
_OF_OURS = {"100": (100, 5_000, 0), "1000": (1_000, 5_000, 0)}


@dataclass(slots=True)
class Script:
    results: list[str]
    image: bytes
    model_calls: int = 0
    tool_calls: int = 0


Play = Callable[[Script], Awaitable[object]]
_SCRIPT: ContextVar[Script] = ContextVar("script")


def next_page(messages: Sized, last: object) -> int | None:
    """One turn of the model: the page to ask for, or `None` for the answer."""
    script = _SCRIPT.get()
    if done := script.model_calls:
        check(last == script.results[done - 1], "tool result not seen")
        check(len(messages) > 2 * done, "the conversation was shortened")
    script.model_calls += 1
    return done if done < len(script.results) else None


async def read(page: int) -> str:
    """Read one page."""
    script = _SCRIPT.get()
    script.tool_calls += 1
    return script.results[page]


async def measure(contender: Contender, size: float) -> Figures:
    """Bytes are all that the process hands to write(2), so journals and rewrites count."""
    opened = import_module(f"bench.durable.{contender.module}").opened
    cases = CASES | _OF_OURS if contender.is_ours else CASES
    figures = {}
    for name, (turns, length, image_mb) in cases.items():
        turns = scaled(turns, size)
        with tempfile.TemporaryDirectory() as folder:
            async with opened(Path(folder, "runs.db")) as play:
                await _cost(play, _script(3, 100, 0))  # lazy imports, caches and tables
                ms, mb = await _cost(play, _script(turns, length, image_mb * size))
        figures |= {f"ms_{name}": ms, f"mb_{name}": mb}
        figures |= {f"ms_a_turn_{name}": ms / turns, f"mb_a_turn_{name}": mb / turns}
    return figures


def _script(turns: int, length: int, image_mb: float) -> Script:
    """Random text, which no store can compress away."""
    noise = random.Random(turns).randbytes
    results = [base64.b64encode(noise(length))[:length].decode() for _ in range(turns - 1)]
    return Script(results, b"\x89PNG\r\n\x1a\n" + noise(int(image_mb * 1e6)) if image_mb else b"")


async def _cost(play: Play, script: Script) -> tuple[float, float]:
    _SCRIPT.set(script)
    gc.collect()
    process = psutil.Process()
    written, began = process.io_counters().write_chars, time.process_time()
    answer = await play(script)
    took, written = time.process_time() - began, process.io_counters().write_chars - written
    check(answer == ANSWER, f"wrong answer: {answer!r}")
    check(script.model_calls - 1 == script.tool_calls == len(script.results), "wrong call counts")
    return 1e3 * took, written / 1e6
