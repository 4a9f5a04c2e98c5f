"""A server's bytes, through a model adapter: HTTP, server-sent events and the three formats."""

import json
import zlib
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path
from random import Random
from unittest.mock import patch

import anyio
import h11
import msgspec

from checkrein import Message, ToolCall
from checkrein.models import ModelError, ModelRequest, Reply
from checkrein_adapters._http.connection import Connection
from support import mock_formats
from support.mock_formats import Call, Thought
from support.mock_openai import DONE, delta, event, piece

KEY = "sk-fuzz-0123456789abcdefghij"
HEAD = b"HTTP/1.1 200 OK\r\n\r\n"
MODELS = {
    format.name: format.model("m", base_url="http://127.0.0.1:1/v1", api_key=KEY)
    for format in mock_formats.FORMATS
}
_QUESTION = Message("user", "Hi")


class Canned:
    """Stands in for a socket, so that the pieces arrive exactly as they were cut."""

    def __init__(self, pieces: Iterable[bytes]) -> None:
        self.sent = b""
        self._pieces = filter(None, pieces)

    def extra(self, attribute: object, default: object = None) -> None:
        return None

    async def send(self, data: bytes) -> None:
        self.sent = data

    async def receive(self) -> bytes:
        if (data := next(self._pieces, None)) is None:
            raise anyio.EndOfStream
        return data

    async def aclose(self) -> None:
        pass


async def ask(format: str, server: Canned, *history: Message) -> tuple[Reply | str, str]:
    """The reply or the failure, and the text that was streamed."""

    async def dial(*_: object) -> Connection:
        return Connection(server)

    model, shown = MODELS[format], []
    with patch("checkrein_adapters._http.pools.dial", dial):
        try:
            result = await model.reply(ModelRequest([_QUESTION, *history]), shown.append)
        except ModelError as error:
            assert KEY not in str(error)
            assert len(str(error)) < 1100
            result = f"{error.kind}: {error}"
        await model.aclose()
    return result, "".join(shown)


def _cuts(data: bytes) -> Iterator[list[bytes]]:
    chance = Random(zlib.crc32(data))
    near_breaks = [at + 1 for at, byte in enumerate(data) if byte in b"\r\n" or at < 40]
    for places in near_breaks, chance.choices(range(len(data) + 1), k=12):
        ends = sorted(places)
        yield [data[start:end] for start, end in zip([0, *ends], [*ends, None], strict=True)]


def check_body(format: str, body: bytes) -> str:
    """Only `ModelError` escapes, the cuts do not matter, and a reply can be kept and sent back."""

    async def main() -> str:
        whole = await ask(format, Canned([HEAD, body]))
        for pieces in _cuts(body):
            assert await ask(format, Canned([HEAD, *pieces])) == whole
        if isinstance(reply := whole[0], str):
            return reply.partition(":")[0]
        assert KEY not in reply.text
        stored = msgspec.json.decode(msgspec.json.encode(reply), type=Reply)
        assert msgspec.json.encode(stored) == msgspec.json.encode(reply)
        calls = tuple(ToolCall(f"c{n}", call.tool, {}) for n, call in enumerate(reply.calls))
        results = [Message("tool", "ok", call_id=call.id) for call in calls]
        said = Message("assistant", reply.text, calls=calls, opaque=stored.opaque)
        await ask(format, server := Canned([]), said, *results)
        head, _, request = server.sent.partition(b"\r\n\r\n")
        assert head.endswith(b"content-length: %d" % len(request))
        assert json.loads(request)["model"] == "m"
        return "reply"

    return anyio.run(main)


def check_response(data: bytes) -> str:
    """The cuts do not matter, and where h11 also finds a body, it is the same body."""

    async def main() -> str:
        whole, _ = await ask("chat", Canned([data]))
        kind = whole.partition(":")[0] if isinstance(whole, str) else "reply"
        for pieces in _cuts(data):
            cut, _ = await ask("chat", Canned(pieces))
            assert cut == whole if kind == "reply" else str(cut).startswith(kind), (cut, whole)
        if kind == "reply" and (body := _body_by_h11(data)) is not None:
            assert (await ask("chat", Canned([HEAD, body])))[0] == whole
        return kind

    return anyio.run(main)


def _body_by_h11(data: bytes) -> bytes | None:
    client, body = h11.Connection(h11.CLIENT), b""
    client.send(h11.Request(method="POST", target="/", headers=[("host", "h")]))
    client.receive_data(data)
    client.receive_data(b"")
    try:
        while not isinstance(found := client.next_event(), h11.EndOfMessage):
            body += found.data if isinstance(found, h11.Data) else b""
    except h11.ProtocolError:
        return None
    return body


@cache
def bodies(format: str) -> list[bytes]:
    """What llama.cpp sent, and what it never does: reasoning, refusals and errors."""
    captures = sorted((Path(__file__).parent.parent / "captures").glob(f"{format}-*"))
    writer = next(each for each in mock_formats.FORMATS if each.name == format)
    parts = Thought("Hm."), Thought("So.", hidden=True), f"Süß {KEY}", Call(), Call({"a": 1}, "b")
    streams = [
        writer.events(mock_formats.Reply(*parts, end=end), {"messages": [], "input": []})
        for end in ("calls", "stop", "length", "refusal", "error")
    ]
    if format == "chat":
        odd = delta(content=[{"type": "text", "text": "a"}], reasoning_content="b", refusal=None)
        streams.append([odd, piece("f", "{", extra_content={"a": 1}), piece(..., "}"), DONE])
    written = [b"".join(p if isinstance(p, bytes) else event(p) for p in each) for each in streams]
    return [*(path.read_bytes() for path in captures), *written, written[0].replace(b"\n", b"\r\n")]


def responses() -> list[bytes]:
    streamed = event(delta(content="Sunny.")) + DONE
    document = b'{"choices": [{"message": {"content": "Sunny."}}]}'
    failure = b'{"error": {"message": "Bad key %b", "code": 500}}' % KEY.encode()

    def sized(head: bytes, body: bytes) -> bytes:
        return b"HTTP/1.1 %b\r\nContent-Length: %d\r\n\r\n%b" % (head, len(body), body)

    chunks = b"".join(b"%x;a=b\r\n%b\r\n" % (len(p), p) for p in (streamed[:20], streamed[20:]))
    return [
        HEAD + streamed,
        b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n%b0\r\nA: b\r\n\r\n" % chunks,
        b"HTTP/1.1 103 Hints\r\nLink: x\r\n\r\n" + sized(b"200 OK\r\nConnection: close", document),
        sized(b"200 OK\r\nContent-Encoding: gzip", zlib.compress(document)),
        sized(b"429 Slow\r\nRetry-After: 1e9\r\nRetry-After-Ms: 5", failure),
        sized(b"503 Down\r\nRetry-After: Wed, 21 Oct 2099 07:28:00 +0100", failure),
        sized(b"401 No\r\nX-Should-Retry: true\r\nRetry-After: inf", failure),
        sized(b"302 Moved\r\nLocation: /", b""),
    ]
