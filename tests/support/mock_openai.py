"""A strict Chat Completions server on loopback.

It runs in threads, so it serves asyncio, trio and other processes alike. Like the strictest real
servers, it answers 400 to a conversation that is not well formed.
"""

import json
import re
import socket
import ssl
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from email.message import Message as Headers
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from typing import Any, Self

import anyio

from support.paths import TESTS

DONE = b"data: [DONE]\n\n"
HANG = object()
"""In a response's pieces: send nothing more until the client leaves."""
DROP = object()
"""In a response's pieces: close the connection without ending the response."""


@dataclass
class Request:
    path: str
    headers: Headers
    body: dict[str, Any]

    @property
    def messages(self) -> list[dict[str, Any]]:
        return self.body["messages"]

    def by(self, role: str) -> list[dict[str, Any]]:
        return [message for message in self.messages if message["role"] == role]

    @property
    def calls(self) -> list[dict[str, Any]]:
        return [call for message in self.messages for call in message.get("tool_calls", ())]


@dataclass
class Response:
    """Each piece is bytes, an object to send as an event, `HANG` or `DROP`."""

    pieces: Iterable[Any]
    status: int | None = 200
    """`None` sends no status line or headers."""
    headers: dict[str, str] = field(default_factory=lambda: {"Content-Type": "text/event-stream"})


Step = Response | Callable[[Request], Response]


def event(value: Any) -> bytes:
    return b"data: " + json.dumps(value, ensure_ascii=False).encode() + b"\n\n"


def delta(**fields: Any) -> dict[str, Any]:
    return {"choices": [{"index": 0, "delta": fields, "finish_reason": None}]}


def finish(reason: str) -> dict[str, Any]:
    return {"choices": [{"index": 0, "delta": {}, "finish_reason": reason}]}


def usage(prompt: int = 10, completion: int = 5, total: int | None = None) -> dict[str, Any]:
    counts = {"prompt_tokens": prompt, "completion_tokens": completion}
    return {"choices": [], "usage": counts | {"total_tokens": total or prompt + completion}}


def piece(name: Any = ..., arguments: Any = ..., **fields: Any) -> dict[str, Any]:
    """A chunk with one piece of a tool call, holding only the fields that are given."""
    function = {k: v for k, v in {"name": name, "arguments": arguments}.items() if v is not ...}
    return delta(tool_calls=[{"function": function, **fields}])


def stream(*pieces: Any) -> Response:
    return Response(pieces)


def says(*texts: str) -> Response:
    return stream(*(delta(content=text) for text in texts), finish("stop"), usage(), DONE)


def calls(*pieces: Any) -> Response:
    return stream(*pieces, finish("tool_calls"), usage(), DONE)


def plain(value: Any, status: int = 200, headers: dict[str, str] | None = None) -> Response:
    body = value if isinstance(value, bytes) else json.dumps(value).encode()
    return Response([body], status, {"Content-Type": "application/json"} | (headers or {}))


def error(
    status: int, message: str = "no", headers: dict[str, str] | None = None, **fields: Any
) -> Response:
    """An error that asks, unless given other headers, to be retried without a wait."""
    headers = {"retry-after-ms": "1"} if headers is None else headers
    return plain({"error": {"message": message, **fields}}, status, headers)


def captured(name: str, status: int = 200, format: str = "chat") -> Response:
    """A reply recorded from llama.cpp."""
    body = (TESTS / "captures" / f"{format}-{name}.body").read_bytes()
    return stream(body) if name.endswith("stream") else plain(body, status)


async def until(condition: Callable[[], object]) -> None:
    """Wait for something that the server's threads will do."""
    with anyio.fail_after(30):
        while not condition():
            await anyio.sleep(0.005)


def faults(body: dict[str, Any]) -> Iterator[str]:
    """Every reason that some provider has to reject a request."""
    if body.get("tools") == [] or not body.get("messages"):
        yield "empty list"
    if "tools" not in body and body.keys() & {"tool_choice", "parallel_tool_calls"}:
        yield "tool options without tools"
    seen: set[str] = set()
    waiting: set[str] = set()
    last = None
    for message in body.get("messages", ()):
        role, asked = message["role"], message.get("tool_calls")
        if role == "tool":
            if message["tool_call_id"] not in waiting:
                yield "a result without a call"
            waiting.discard(message["tool_call_id"])
        elif waiting:
            yield "a call without a result"
        elif role == last or (role == "system" and last):
            yield "roles must alternate"
        if asked == [] or not (asked or _has_content(message["content"])):
            yield f"empty {role} message"
        for call in asked or ():
            if call["id"] in seen or not re.fullmatch(r"[\w-]{1,40}", call["id"], re.ASCII):
                yield "bad or duplicate call id"
            if not re.fullmatch(r"[\w-]{1,64}", call["function"]["name"], re.ASCII):
                yield "bad function name"
            if not is_object(call["function"]["arguments"]):
                yield "arguments must be a string that holds a JSON object"
            seen.add(call["id"])
            waiting.add(call["id"])
        last = role
    if waiting:
        yield "a call without a result"


def _has_content(content: Any) -> bool:
    return bool(content.strip() if isinstance(content, str) else content)


def is_object(arguments: Any) -> bool:
    try:
        return isinstance(json.loads(arguments), dict)
    except (TypeError, ValueError):
        return False


class MockOpenAI(ThreadingTCPServer):
    """Answers each request with the next step of its script; the last step repeats."""

    request_queue_size = 1024

    def __init__(self, *script: Step, tls: ssl.SSLContext | None = None) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http{'s' if tls else ''}://127.0.0.1:{self.server_address[1]}/v1"
        self.requests: list[Request] = []
        self.rejected: list[str] = []
        self.connections = 0
        self.open: set[socket.socket] = set()
        self.tls = tls
        self.lock = threading.Lock()
        self._script: list[Step] = list(script) or [says("Hello", " there.")]
        self._thread = threading.Thread(target=self.serve_forever, args=(0.005,), daemon=True)

    def script(self, *steps: Step) -> None:
        self._script = list(steps)

    def faults(self, request: Request) -> Iterable[str]:
        return faults(request.body)

    def answer(self, request: Request) -> Response:
        with self.lock:
            self.requests.append(request)
            if found := list(self.faults(request)):
                self.rejected += found
                return error(400, "; ".join(found), type="invalid_request_error")
            step = self._script.pop(0) if len(self._script) > 1 else self._script[0]
        return step if isinstance(step, Response) else step(request)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.shutdown()
        for connection in list(self.open):
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    server: MockOpenAI
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    timeout = 60

    def __init__(self, connection: socket.socket, address: Any, server: MockOpenAI) -> None:
        with suppress(OSError):
            if server.tls:
                connection = server.tls.wrap_socket(connection, server_side=True)
            with server.lock:
                server.connections += 1
                server.open.add(connection)
            super().__init__(connection, address, server)
        server.open.discard(connection)
        connection.close()

    def finish(self) -> None:
        self.rfile.close()

    def log_message(self, *arguments: Any) -> None:
        pass

    def do_POST(self) -> None:
        size = int(self.headers["Content-Length"])
        if len(body := self.rfile.read(size)) < size:
            raise ConnectionError("the client left")
        response = self.server.answer(Request(self.path, self.headers, json.loads(body)))
        if response.status:
            self.send_response(response.status)
            for name, value in (response.headers | {"Transfer-Encoding": "chunked"}).items():
                self.send_header(name, value)
            self.end_headers()
        for item in response.pieces:
            if item is HANG:
                self.rfile.read(1)
            if item is HANG or item is DROP:
                self.close_connection = True
                return
            if data := item if isinstance(item, bytes) else event(item):
                self.wfile.write(b"%x\r\n%b\r\n" % (len(data), data))
        self.wfile.write(b"0\r\n\r\n")
