"""A model that says what it is told to."""

import inspect
from collections.abc import Awaitable, Callable, Sequence
from types import CoroutineType
from typing import Any

import msgspec
from anyio.lowlevel import checkpoint

from checkrein._tools.forms import plain
from checkrein._vocabulary.limits import CHARS_PER_TOKEN
from checkrein._vocabulary.weight import weight
from checkrein.models import Model, ModelRequest, Price, Rate, RawCall, Reply

_Step = str | RawCall | Sequence[RawCall] | Reply | Exception
_FREE = Price(0, 0)
_PIECE = 8
_BURST = 512 * _PIECE
_SUMMARY = Reply("A scripted summary.")
_encode = msgspec.json.Encoder(enc_hook=plain).encode


def call(tool: str, /, **arguments: Any) -> RawCall:
    """A step of a script: the model asks for `tool` with these arguments."""
    if not isinstance(tool, str):
        raise TypeError(f"call takes the tool's name, not {tool!r}")
    return RawCall(tool, _encode(arguments).decode())


class ScriptedModel(Model):
    """Plays a list of steps, one a turn and the last for ever, or a function of the request.

    A step is text, a `call(...)`, a list of calls, a whole `Reply`, or an exception to raise.
    Like a real model it streams its text, and is cut off at `request.max_tokens`.
    """

    name = "scripted"

    def __init__(
        self,
        script: Sequence[_Step] | Callable[[ModelRequest], _Step | Awaitable[_Step]],
        *,
        price: Price | None = _FREE,
        rate: Rate | None = None,
    ) -> None:
        if not isinstance(rate, Rate | None):
            raise TypeError(f"rate must be a Rate, not {type(rate).__name__}")
        self.price, self.rate = price, rate
        if callable(script):
            self._play = script
            return
        if isinstance(script, str) or not isinstance(script, Sequence) or not script:
            raise TypeError("A script is a function of the request or a non-empty list of steps")
        steps = [step if isinstance(step, Exception) else _reply(step) for step in script]
        self._play = lambda request: (
            _SUMMARY if request.summarising else steps[min(request.turn, len(steps)) - 1]
        )

    async def reply(self, request: ModelRequest, on_text: Callable[[str], None]) -> Reply:
        step = self._play(request)
        if type(step) is CoroutineType or inspect.isawaitable(step):
            step = await step
        if type(step) is RawCall:
            return Reply("", (step,))
        if isinstance(step, Exception):
            raise step.with_traceback(None)
        reply = _reply(step)
        if text := reply.text:
            most = request.max_tokens
            while most is not None and (found := weight(text)) > most * CHARS_PER_TOKEN:
                text = text[: len(text) * most * CHARS_PER_TOKEN // found]
                reply = Reply(text, truncated=True)
            for start in range(0, len(text), _PIECE):
                if start and not start % _BURST:
                    await checkpoint()
                on_text(text[start : start + _PIECE])
        return reply


def _reply(step: object) -> Reply:
    if isinstance(step, RawCall):
        return Reply("", (step,))
    if isinstance(step, str):
        return Reply(step)
    if isinstance(step, Reply):
        return step
    if isinstance(step, list | tuple) and all(isinstance(item, RawCall) for item in step):
        return Reply("", step)
    raise TypeError(f"A step is text, a call(...), a list of calls or a Reply, not {step!r}")
