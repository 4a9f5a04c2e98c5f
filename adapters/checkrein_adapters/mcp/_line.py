"""What a connection and its transport tell each other."""

from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, Protocol

import anyio

from checkrein_adapters._http.secrets import Secrets


class Failed(Exception):
    """The server did not act: the call was never sent, or was turned away."""


class Outdated(Failed):
    """It was turned away because it was made from an old list of tools."""


class Unknown(Exception):
    """The server may or may not have acted."""


@dataclass
class Line:
    """One connection, as its transport sees it."""

    lose: Callable[[str], None]
    """Says why the connection can take no more calls. The first reason stands."""
    stderr: bytearray = field(default_factory=bytearray)
    """The end of what a child process wrote there."""


@dataclass
class Delivery:
    """How far a request got. The SDK's errors do not say, so the transport notes it here."""

    sent: bool = False
    """The server may have it, and has not turned it away."""
    problem: str = ""
    abandoned: bool = False
    waiting: anyio.CancelScope | None = None
    """Ends the transport's wait for the answer."""


DELIVERY: ContextVar[Delivery] = ContextVar("checkrein_mcp_delivery")


class Address(Protocol):
    """A way to reach a server."""

    name: str
    """Safe to show."""
    secrets: Secrets

    def open(self, line: Line) -> AbstractAsyncContextManager[tuple[Any, Any]]:
        """The streams from and to the server, as the SDK takes them."""
