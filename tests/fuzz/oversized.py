"""Gives the targets huge and deeply nested input, under caps on memory and processor time.

PYTHONPATH=tests python -m fuzz.oversized
"""

import json
import logging
import resource
import sys
import time
import zlib
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import chain, repeat

import anyio
import msgspec
import psutil

from checkrein import events
from fuzz import checkpoints, ledgers, values, wire

MIB = 2**20
MEMORY = 512 * MIB
"""On top of what the process has mapped at the start."""
CPU_SECONDS = 60

Case = tuple[str, Callable[[], str], str]
"""A name, the attempt, and words that must be in its result."""


def _served(
    format: str, start: bytes, pieces: Iterable[bytes] = (), head: bytes = wire.HEAD
) -> str:
    def packets() -> Iterator[bytes]:
        for data in chain([head, start], pieces):
            yield from (data[at : at + 65536] for at in range(0, len(data), 65536))

    result, _ = anyio.run(wire.ask, format, wire.Canned(packets()))
    return result if isinstance(result, str) else f"a reply of {len(result.text)} characters"


def _nested(depth: int) -> bytes:
    return b"[" * depth + b"]" * depth


def _chunk(delta: bytes) -> bytes:
    return b'data: {"choices":[{"delta":{%b}}]}\n\n' % delta


def _item(item: bytes) -> bytes:
    return b'data: {"type":"response.output_item.done","item":%b}\n\n' % item


def _framing() -> Iterator[Case]:
    chat, endless = partial(_served, "chat"), repeat(b"x" * MIB)
    chunked = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"
    yield "endless header", partial(chat, b"X: ", endless, wire.HEAD[:-2]), "128 KiB"
    yield "endless chunk extension", partial(chat, b"1;", endless, chunked), "128 KiB"
    interim = repeat(b"HTTP/1.1 100 Continue\r\n\r\n" * 100)
    yield "endless interim responses", partial(chat, b"", interim, b""), "128 KiB"
    yield "endless error", partial(chat, b"", endless, b"HTTP/1.1 500 No\r\n\r\n"), "HTTP 500"
    yield "deep error", partial(chat, _nested(30_000), (), b"HTTP/1.1 400 No\r\n\r\n"), "HTTP 400"
    yield "endless event", partial(chat, b"data: ", endless), "8 MiB"
    yield "endless document", partial(chat, b'{"a":"', endless), "8 MiB"
    yield "endless comments", partial(chat, b":\n", repeat(b":" * 1000 + b"\n")), "64 MiB"
    packer = zlib.compressobj(wbits=31)
    bomb = packer.compress(bytes(MIB)) + packer.flush(zlib.Z_FULL_FLUSH)
    more = repeat(packer.compress(bytes(MIB)) + packer.flush(zlib.Z_FULL_FLUSH), 2000)
    gzip = wire.HEAD[:-2] + b"Content-Encoding: gzip\r\n\r\n"
    yield "compression bomb", partial(chat, bomb, more, gzip), "compressed"


def _formats() -> Iterator[Case]:
    deep, wide = _nested(1_000_000), b"[%b{}]" % (b"{}," * 2_700_000)
    for format in wire.MODELS:
        for field in b"ignored", b"usage":
            start = b'data: {"%b":%b}\n\n' % (field, deep[800_000:-800_000])
            yield f"{format}: deep {field.decode()}", partial(_served, format, start), "too deeply"
        yield f"{format}: wide", partial(_served, format, b'{"usage":%b}' % wide), "over 500,000"
    some = b"[%b[]]" % (b"[]," * 100_000)
    for name, delta in {
        "reasoning": b'"reasoning_details":[%b]' % some,
        "extras": b'"tool_calls":[{"function":{"name":"f"},"extra_content":%b}]' % some,
    }.items():
        yield (
            f"chat: endless {name}",
            partial(_served, "chat", b"", repeat(_chunk(delta))),
            "values",
        )
    names = b",".join(b'{"index":0,"function":{"name":"%d"}}' % n for n in range(100_000))
    name = repeat(_chunk(b'"tool_calls":[%b]' % names))
    yield "chat: endless tool name", partial(_served, "chat", b"", name), "name"
    end = [b'data: {"type":"response.completed","response":{}}\n\n']
    thoughts = chain(repeat(_item(b'{"type":"reasoning","encrypted_content":%b}' % some), 200), end)
    yield "responses: wide reasoning", partial(_served, "responses", b"", thoughts), "values"
    text = b'{"type":"message","content":[{"type":"output_text","text":"%b"}]}' % (b"x" * 5000)
    texts = chain(repeat(_item(text), 9999), end)
    yield "responses: many texts", partial(_served, "responses", b"", texts), "a reply of 50"
    block = b'data: {"type":"content_block_start","content_block":{"type":"text"}}\n\n'
    yield "messages: endless blocks", partial(_served, "messages", b"", repeat(block)), "10,000"


def _values() -> Iterator[Case]:
    for name, extra in {
        "65 levels": _nested(65),
        "900 levels": _nested(900),
        "400,000 levels": _nested(400_000),
        "2 MB": b'"%b"' % (b"x" * 2_000_000),
        "a long number": b"9" * 900_000,
    }.items():
        data = b'{"order":{"extra":%b}}' % extra
        yield f"arguments: {name}", partial(values.check_arguments, data), "corrected"
        yield f"output: {name}", partial(values.check_output, data), "model_failed"
    price = b'{"order":{"price":"1e999999999"}}'
    yield "arguments: a huge exponent", partial(values.check_arguments, price), "ran"


def _records() -> Iterator[Case]:
    paused = next(seed for seed in checkpoints.seeds() if seed.startswith(b"paused"))
    inner = msgspec.json.encode(last := events.RunResumed(0))
    before, after = msgspec.json.encode(events.SubAgentEvent(0, "c", "a", last)).split(inner)

    def chained(depth: int) -> bytes:
        return before * depth + inner + after * depth

    for depth in 100, 400, 900, 950, 100_000:
        words = "incompatible" if depth > 1000 else ""
        for name, (old, new) in {
            "ignored": (b'"state":', b'"other":%b,"state":' % _nested(depth)),
            "arguments": (b'"arguments":{', b'"arguments":{"a":%b,' % _nested(depth)),
            "sub-agents": (b'"trace":[', b'"trace":[%b,' % chained(depth)),
        }.items():
            assert old in paused
            attempt = partial(checkpoints.check, paused.replace(old, new))
            yield f"checkpoint: {name}, {depth} deep", attempt, words
        lost = b'running\n{"version":1}\n' + chained(depth)
        yield f"events: sub-agents, {depth} deep", partial(checkpoints.check, lost), ""
    deep = '{"a":%s}' % _nested(100_000).decode()  # noqa: UP031
    for table, column in ("ledger", "note"), ("ledger", "body"), ("runs", "cancel"):
        edits = {f"{table} {column} {row}": deep for row in range(1, 30)}
        lines = json.dumps({"runs status 1": "running", **edits}).encode()
        yield f"ledger: deep {column}", partial(ledgers.check, lines), "altered"


def main() -> int:
    logging.disable()
    ledgers.seeds()  # Its threads reserve address space that they do not use.
    cap, failures = psutil.Process().memory_info().vms + MEMORY, 0
    resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
    resource.setrlimit(resource.RLIMIT_CPU, (CPU_SECONDS, CPU_SECONDS))
    for name, attempt, words in chain(_framing(), _formats(), _values(), _records()):
        start = time.process_time()
        try:
            passed = words in (result := attempt())
        except Exception as error:
            passed, result = False, repr(error)
        failures += not passed
        seconds = time.process_time() - start
        print(
            "ok    " if passed else "FAILED", f"{seconds:5.2f} s  {name}: {result[:90]}", flush=True
        )
    print(f"At most {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024} MiB were in use.")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
