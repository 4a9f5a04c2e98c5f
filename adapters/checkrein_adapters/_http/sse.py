"""Splits a byte stream into the data of server-sent events."""

from checkrein_adapters._http import limits
from checkrein_adapters._http.failures import too_large


class EventParser:
    """Event names are dropped: every provider repeats what matters in the data."""

    def __init__(self) -> None:
        self._line = bytearray()
        self._data: list[bytes] = []
        self._size = 0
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
            elif not line and self._data:
                self._check_size(0)
                if data := b"\n".join(self._data).strip():
                    events.append(data)
                self._data.clear()
                self._size = 0
        self._check_size(len(self._line))
        return events

    def end(self) -> list[bytes]:
        """The last event, for servers that leave out the blank line after it."""
        return self.feed(b"\n\n\n")

    def _check_size(self, unfinished: int) -> None:
        if self._size + unfinished > limits.EVENT_BYTES:
            raise too_large("an event in the reply", limits.EVENT_BYTES)
