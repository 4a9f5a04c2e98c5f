"""Splits a byte stream into the data of server-sent events."""

import msgspec

from checkrein_adapters._http import limits
from checkrein_adapters._http.failures import UNREADABLE, too_large


class EventParser:
    """Event names are dropped, as the data repeats them. Only an error's data may not."""

    def __init__(self) -> None:
        self._line = bytearray()
        self._data: list[bytes] = []
        self._size = 0
        self._is_error = False
        self._after_return = False

    def feed(self, chunk: bytes) -> list[bytes]:
        """The data of each event that this chunk completes."""
        if self._after_return:
            chunk = chunk.removeprefix(b"\n")
        self._after_return = chunk.endswith(b"\r")
        if b"\r" in chunk:
            chunk = chunk.replace(b"\r\n", b"\n").replace(b"\r", b"\n")

        *lines, rest = chunk.split(b"\n")
        if lines and self._line:
            lines[0] = bytes(self._line) + lines[0]
            self._line.clear()
        self._line += rest

        events = []
        for line in lines:
            if line.startswith(b"data:"):
                self._data.append(line[5:])
                self._size += len(line)
            elif not line:
                self._check_size(0)
                data = b"\n".join(self._data).strip()
                if data or self._is_error:
                    events.append(_as_error(data) if self._is_error else data)
                self._data.clear()
                self._size, self._is_error = 0, False
            elif line.startswith(b"event:"):
                self._is_error = line[6:].strip() == b"error"
        self._check_size(len(self._line))
        return events

    def end(self) -> list[bytes]:
        """The last event, for servers that leave out the blank line after it."""
        return self.feed(b"\n\n\n")

    def _check_size(self, unfinished: int) -> None:
        if self._size + unfinished > limits.EVENT_BYTES:
            raise too_large("an event in the reply", limits.EVENT_BYTES)


def _as_error(data: bytes) -> bytes:
    """The data of an `error` event, JSON or not, in the shape that every format takes for one."""
    try:
        error: object = msgspec.json.decode(data, type=msgspec.Raw)
    except UNREADABLE:
        error = data.decode(errors="replace") or "no reason given"
    return msgspec.json.encode({"type": "error", "error": error})
