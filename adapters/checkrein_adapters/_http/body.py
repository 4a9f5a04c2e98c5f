"""Hands the body of a successful response to an adapter, as events or as one JSON document."""

import re
from codecs import BOM_UTF8
from typing import Protocol

from checkrein.models import ModelError, Reply, Tokens
from checkrein_adapters._http import limits
from checkrein_adapters._http.failures import too_large
from checkrein_adapters._http.sse import EventParser

_PADDING = re.compile(rb"(?:\s+|%b)++" % BOM_UTF8)


class Reader(Protocol):
    """Builds one reply from a provider's format. Any method may raise `ModelError`."""

    tokens: Tokens | None
    closed: bool
    """The last event has been read."""

    @property
    def complete(self) -> bool:
        """The provider has said that the reply is whole."""

    def read_event(self, data: bytes) -> bool:
        """Take one event, and say whether the model made progress in it."""

    def read_document(self, data: bytes) -> None:
        """Take the whole reply of a server that does not stream."""

    def reply(self) -> Reply:
        """The result, once `complete`."""


class Body:
    """Goes by the first byte, because servers mislabel streams as JSON and JSON as streams."""

    def __init__(self, reader: Reader) -> None:
        self._reader = reader
        self._parser = EventParser()
        self._held = bytearray()
        self._streamed = False
        self._size = 0

    def feed(self, chunk: bytes) -> bool:
        """Take the next bytes, and say whether the model made progress in them."""
        self._size += len(chunk)
        if self._size > limits.STREAM_BYTES:
            raise too_large("the reply", limits.STREAM_BYTES)
        if self._streamed:
            return self._deliver(self._parser.feed(chunk))

        self._held += chunk
        if padding := _PADDING.match(self._held):
            del self._held[: padding.end()]
        if self._held.startswith((b"data:", b":", b"event:", b"id:", b"retry:")):
            self._streamed = True
            return self._deliver(self._parser.feed(bytes(self._held)))
        if len(self._held) > limits.EVENT_BYTES:
            raise too_large("the reply", limits.EVENT_BYTES)
        return self._held.startswith((b"{", b"[")) and bool(chunk.strip())

    def end(self) -> None:
        if self._streamed:
            self._deliver(self._parser.end())
        elif self._held.startswith((b"{", b"[")):
            self._reader.read_document(_decodable(bytes(self._held)))
        elif len(self._held) > len(b"retry:"):
            text = self._held[: limits.ERROR_BYTES].decode(errors="replace")
            raise ModelError(f"the reply is neither JSON nor events; check base_url: {text}")

    def _deliver(self, events: list[bytes]) -> bool:
        progress = False
        for data in events:
            if not self._reader.closed:
                progress |= self._reader.read_event(_decodable(data))
        return progress


def _decodable(data: bytes) -> bytes:
    if len(data) > limits.BRACKETS and data.count(b"{") + data.count(b"[") > limits.BRACKETS:
        raise ModelError(f"an event in the reply has over {limits.BRACKETS:,} objects and arrays")
    return data
