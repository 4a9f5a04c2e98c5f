"""The parts of a reply that are read. A streamed chunk and a whole reply share these shapes."""

from typing import Any

import msgspec
from msgspec import Raw, Struct


class Function(Struct, gc=False):
    name: str | None = None
    arguments: Raw = Raw()
    """Usually a string that holds JSON; some servers send the object itself."""


class CallPiece(Struct, gc=False):
    index: int | None = None
    id: str | int | None = None
    function: Function | None = None
    extra_content: Any = None


class Part(Struct, gc=False):
    type: str = "text"
    text: str | None = None
    thinking: Any = None


class Delta(Struct, gc=False):
    content: str | list[Part] | None = None
    refusal: str | None = None
    tool_calls: list[CallPiece] | None = None
    function_call: Function | None = None
    reasoning: Any = None
    reasoning_content: str | None = None
    reasoning_details: list[Any] | None = None


class Choice(Struct, gc=False):
    delta: Delta | None = None
    message: Delta | None = None
    finish_reason: str | None = None
    error: Any = None


class Chunk(Struct, gc=False):
    choices: list[Choice] | None = None
    usage: Any = None
    error: Any = None
    type: Any = None
    object: Any = None


decode_chunk = msgspec.json.Decoder(Chunk).decode
