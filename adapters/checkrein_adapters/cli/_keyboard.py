"""Reading answers from standard input, without holding up the event loop or the exit."""

import os
import select
import sys
import threading
from contextlib import suppress

import anyio

_LONGEST_LINE = 2_000_000


class Keyboard:
    """A read cannot be called off, so the next one takes over from one that was given up."""

    def __init__(self) -> None:
        self.is_terminal = os.isatty(0)
        self._reading: _Reading | None = None

    def discard_unread(self) -> None:
        """What was typed before a question appeared is no answer to it."""
        if self.is_terminal and sys.platform != "win32":
            import termios

            with suppress(termios.error):
                termios.tcflush(0, termios.TCIFLUSH)
            if self._reading is not None and self._reading.done.is_set():
                self._reading = None

    async def read_line(self) -> str | None:
        """The next line, or `None` at the end of input."""
        reading = self._reading = self._reading or _Reading()
        await reading.done.wait()
        self._reading = None
        return reading.line


class _Reading:
    def __init__(self) -> None:
        self.line: str | None = None
        self.done, self._token = anyio.Event(), anyio.lowlevel.current_token()
        threading.Thread(target=self._read, name="checkrein keyboard", daemon=True).start()

    def _read(self) -> None:
        self.line = _read_line()
        with suppress(RuntimeError):  # the loop has finished
            anyio.from_thread.run_sync(self.done.set, token=self._token)


def _read_line() -> str | None:
    """Byte by byte: `sys.stdin` would read ahead, and its lock would be held at exit."""
    line = bytearray()
    while len(line) < _LONGEST_LINE:
        try:
            byte = os.read(0, 1)
        except BlockingIOError:
            select.select([0], [], [])
            continue
        except OSError:
            return None
        if not byte and not line:
            return None
        if byte in (b"", b"\n"):
            return line.decode(getattr(sys.__stdin__, "encoding", "utf-8"), "replace")
        line += byte
    return None
