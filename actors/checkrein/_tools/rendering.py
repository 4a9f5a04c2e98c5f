"""What a tool returned, as text for a model.

Most results are text or a little plain data, which `render` does at once. Any other needs a
`Rendering`, which is part of the call: in the tool's thread or process, and under its timeout.
"""

import concurrent.futures
import time
from collections.abc import AsyncIterable, Callable, Generator
from typing import Any

import anyio
import anyio.lowlevel

from checkrein._tools.writer import Pieces, Steps, Writer, as_json, joined
from checkrein._vocabulary import limits
from checkrein._vocabulary.conversation import Document, Files, Image
from checkrein._vocabulary.waiting import Wait

Rendered = tuple[str, bool, Files] | Wait
"""The text, whether it is JSON, and the images and documents; or that the result is yet to come."""
_TURN_SECONDS = 0.005


def render(value: object) -> Rendered | None:
    """`None` if the value needs a `Rendering`."""
    if type(value) is str:
        return value, False, ()
    if type(value) is not dict and isinstance(value, bytes | bytearray | memoryview | Wait):
        return value if isinstance(value, Wait) else (_as_text(bytes(value)), False, ())
    return None if (text := as_json(value)) is None else (text, True, ())


def call_and_render(function: Callable[[], object], stopped: Callable[[], bool]) -> Any:
    """For a thread or a process: the `Rendered` result, or a `Rendering` that must be awaited."""
    value = function()
    return render(value) or Rendering(value, stopped).without_waiting()


class Rendering:
    """Awaited, it does what the result has left undone, and lets other tasks run meanwhile.

    It raises only if that work fails, has no end or is `stopped`.
    """

    def __init__(self, value: object, stopped: Callable[[], bool]) -> None:
        self._value, self._writer = value, Writer(stopped)
        self._pieces: Pieces = []
        self._is_json = not _has_files(value)
        write = self._writer.write if self._is_json else self._writer.write_lines
        self._steps = write(value, self._pieces)
        self._turn_ends = time.monotonic() + _TURN_SECONDS

    def without_waiting(self) -> "Rendered | Rendering":
        try:
            for _ in self._steps:
                pass
        except BaseException:
            self._writer.abandon()
            raise
        return self if self._writer.waiting else self._result()

    def __await__(self) -> Generator[Any, Any, Rendered]:
        return self.finish().__await__()

    async def finish(self) -> Rendered:
        writer = self._writer
        try:
            await self._take(self._steps)
            while writer.waiting:
                writer.require_wanted()
                lazy, pieces = writer.waiting.popleft()
                if isinstance(lazy, AsyncIterable) and not hasattr(lazy, "__await__"):
                    await self._drain(lazy, pieces)
                    continue
                value = await _awaited(lazy)
                if lazy is self._value:  # as if the tool had returned it, so text stays text
                    return render(value) or await Rendering(value, writer.stopped)
                await self._take(writer.write_produced(value, pieces))
        finally:
            writer.abandon()
        return self._result()

    async def _drain(self, lazy: AsyncIterable[object], pieces: Pieces) -> None:
        items, comma = aiter(lazy), ""
        pieces.append("[")
        try:
            async for item in items:
                pieces.append(comma)
                await self._take(self._writer.write_produced(item, pieces))
                comma = ","
        finally:
            if close := getattr(items, "aclose", None):
                await close()
        pieces.append("]")

    async def _take(self, steps: Steps) -> None:
        try:
            for _ in steps:
                if time.monotonic() > self._turn_ends:
                    await anyio.lowlevel.checkpoint()
                    self._turn_ends = time.monotonic() + _TURN_SECONDS
        finally:
            steps.close()

    def _result(self) -> Rendered:
        text, is_json, files = joined(self._pieces), self._is_json, Files()
        for word, found, most in (
            ("images", self._writer.images, limits.IMAGES_PER_MESSAGE),
            ("documents", self._writer.documents, limits.DOCUMENTS_PER_MESSAGE),
        ):
            files += tuple(found[:most])
            if (excess := len(found) - most) > 0:
                text, is_json = f"{text}\n[truncated: {excess} more {word}]".lstrip("\n"), False
        return text, is_json, files


async def _awaited(lazy: Any) -> object:
    if not isinstance(lazy, concurrent.futures.Future):
        return await lazy
    while not lazy.done():
        await anyio.sleep(_TURN_SECONDS)
    return lazy.result()


def _has_files(value: object) -> bool:
    if isinstance(value, list | tuple):
        return any(isinstance(part, Image | Document) for part in value[: limits.RESULT_CHARS])
    return isinstance(value, Image | Document)


def _as_text(data: bytes) -> str:
    try:
        return data.decode()
    except UnicodeDecodeError:
        size, most = len(data), limits.RESULT_CHARS
    if size > 2 * most:
        data = b"%b[%d bytes left out]%b" % (data[:most], size - 2 * most, data[-most:])
    text = data.decode(errors="backslashreplace")
    return f"[{size} bytes, not UTF-8 text; \\xNN stands for one byte]\n{text}"
