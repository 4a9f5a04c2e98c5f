"""A Chat Completions server on loopback that plays a script, in a process of its own.

It encodes each reply once and speaks just enough HTTP, so that it is never the slow side. After
the script's latency, a reply's events go out together: one for every four characters.
"""

import asyncio
import random
import re
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from http.client import HTTPConnection
from typing import Any
from urllib.parse import urlsplit

import msgspec
from msgspec import Raw, Struct
from msgspec.json import encode

from checkrein_adapters._load.limiter import Limiter, TooManyRequests
from checkrein_adapters._load.script import Script, Step
from checkrein_adapters._sockets import allow_many_sockets

_PIECE = 4
_LENGTH = re.compile(rb"\r\ncontent-length: *([0-9]{1,8})\r\n", re.IGNORECASE)
_USAGE = {"prompt_tokens": 100, "completion_tokens": 20, "total_tokens": 120}
_ENVELOPE = {"id": "chatcmpl-simulated", "created": 1, "model": "simulated"}


class _Message(Struct, gc=False):
    role: str
    content: Raw = Raw()


class _Request(Struct, gc=False):
    messages: list[_Message]
    stream: bool | None = False
    tools: Raw = Raw()
    tool_choice: Any = None


@contextmanager
def serving(script: Script) -> Iterator[str]:
    """Start the server, and give its base URL. It ends with the block, or with this process."""
    allow_many_sockets()
    with subprocess.Popen(
        [sys.executable, "-P", "-m", __name__],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        start_new_session=True,  # Ctrl-C is for its client
    ) as process:
        assert process.stdin is not None and process.stdout is not None
        try:
            process.stdin.write(encode(script) + b"\n")
            process.stdin.flush()
            if not (port := process.stdout.readline().strip()):
                raise OSError("The simulated model's server did not start")
            yield f"http://127.0.0.1:{int(port)}/v1"
        finally:
            process.kill()


def refusals(url: str) -> int:
    """How many requests the server at this base URL has answered with 429."""
    with closing(HTTPConnection(urlsplit(url).netloc, timeout=30)) as connection:
        connection.request("POST", "/refusals")
        return int(connection.getresponse().read())


class _Player:
    def __init__(self, script: Script) -> None:
        self._script = script
        self._chance = random.Random(0)
        self._limiter = Limiter(script)
        self._decode = msgspec.json.Decoder(_Request).decode
        self._replies = [
            (_whole(step, turn), _streamed(step, turn)) for turn, step in enumerate(script.steps, 1)
        ]

    async def talk(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(OSError, EOFError, asyncio.LimitOverrunError):
            while length := _LENGTH.search(head := await reader.readuntil(b"\r\n\r\n")):
                writer.write(await self._answer(head, await reader.readexactly(int(length[1]))))
                await writer.drain()
        writer.close()

    async def _answer(self, head: bytes, body: bytes) -> bytes:
        if head.startswith(b"POST /refusals "):
            return _json("200 OK", self._limiter.refusals)
        try:
            with self._limiter.admitted(time.monotonic()):
                reply = self._reply(body)
                await asyncio.sleep(self._script.latency.draw(self._chance))
                return reply
        except TooManyRequests as refusal:
            header = f"\r\nretry-after: {refusal.retry_after}" if refusal.retry_after else ""
            error = {"message": str(refusal), "code": "rate_limit_exceeded"}
            return _json(f"429 Too Many Requests{header}", {"error": error})

    def _reply(self, body: bytes) -> bytes:
        try:
            request = self._decode(body)
        except (msgspec.DecodeError, RecursionError) as error:
            return _refusal(str(error))
        if self._script.must_stream and not request.stream:
            return _refusal("This server only streams")
        turn = 1 + sum(message.role == "assistant" for message in request.messages)
        may_call = bool(request.tools) and request.tool_choice != "none"
        place = self._script.place(turn, may_call=may_call)
        last = bytes(request.messages[-1].content) if request.messages else b""
        if (expected := self._script.steps[place].expect).encode() not in last:
            return _refusal(f"The last message of turn {turn} lacks {expected!r}")
        return self._replies[place][bool(request.stream)]


def _calls(step: Step, turn: int) -> list[dict[str, Any]]:
    return [
        {
            "id": f"call_{turn}_{index}",
            "type": "function",
            "function": {"name": call.tool, "arguments": encode(call.arguments).decode()},
        }
        for index, call in enumerate(step.calls)
    ]


def _choice(step: Step, **fields: object) -> dict[str, object]:
    return {"index": 0, "finish_reason": "tool_calls" if step.calls else "stop", **fields}


def _whole(step: Step, turn: int) -> bytes:
    message: dict[str, object] = {"role": "assistant", "content": step.text or None}
    if step.calls:
        message["tool_calls"] = _calls(step, turn)
    choices = [_choice(step, message=message)]
    return _json(
        "200 OK", _ENVELOPE | {"object": "chat.completion", "choices": choices, "usage": _USAGE}
    )


def _streamed(step: Step, turn: int) -> bytes:
    deltas: list[dict[str, Any]] = [{"content": piece} for piece in _pieces(step.text)]
    for index, call in enumerate(_calls(step, turn)):
        function = call["function"]
        parts = [call | {"function": function | {"arguments": ""}}]
        parts += [{"function": {"arguments": piece}} for piece in _pieces(function["arguments"])]
        deltas += [{"tool_calls": [{"index": index} | part]} for part in parts]
    chunks: list[dict[str, object]] = [
        {"choices": [_choice(step, delta=delta, finish_reason=None)]}
        for delta in [{"role": "assistant", "content": ""}, *deltas]
    ]
    chunks += [{"choices": [_choice(step, delta={})]}, {"choices": [], "usage": _USAGE}]
    data = [encode(_ENVELOPE | {"object": "chat.completion.chunk"} | chunk) for chunk in chunks]
    events = [b"data: %b\n\n" % each for each in [*data, b"[DONE]"]]
    head = (
        b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"
    )
    return head + b"".join(b"%x\r\n%b\r\n" % (len(event), event) for event in [*events, b""])


def _pieces(text: str) -> list[str]:
    return [text[start : start + _PIECE] for start in range(0, len(text), _PIECE)]


def _refusal(message: str) -> bytes:
    return _json("400 Bad Request", {"error": {"message": message}})


def _json(status: str, value: object) -> bytes:
    body = encode(value)
    head = f"HTTP/1.1 {status}\r\ncontent-type: application/json\r\ncontent-length: {len(body)}"
    return head.encode() + b"\r\n\r\n" + body


async def _serve(script: Script) -> None:
    server = await asyncio.start_server(_Player(script).talk, "127.0.0.1", 0, backlog=4096)
    print(server.sockets[0].getsockname()[1], flush=True)
    await asyncio.to_thread(sys.stdin.buffer.read)


if __name__ == "__main__":
    asyncio.run(_serve(msgspec.json.decode(sys.stdin.buffer.readline(), type=Script)))
