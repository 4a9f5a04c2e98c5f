"""The simulated model, and faults that can be put in front of any model."""

import random
from collections.abc import Callable
from contextvars import ContextVar
from typing import Literal, NamedTuple

import anyio

from checkrein.models import Fallback, Model, ModelError, ModelRequest, Price, Reply
from checkrein.testing import ScriptedModel, call
from checkrein_adapters._load.limiter import Limiter, TooManyRequests
from checkrein_adapters._load.script import Script


class Fault(NamedTuple):
    kind: Literal["hang", "fail"]
    turn: int


FAULT: ContextVar[Fault | None] = ContextVar("FAULT", default=None)


def simulated(script: Script, price: Price | None, chance: random.Random) -> Model:
    replies = [
        Reply(step.text, [call(each.tool, **each.arguments) for each in step.calls])
        for step in script.steps
    ]
    limiter = Limiter(script)

    async def play(request: ModelRequest) -> Reply:
        try:
            with limiter.admitted(anyio.current_time()):
                await anyio.sleep(script.latency.draw(chance))
        except TooManyRequests as refusal:
            raise ModelError(
                str(refusal), kind="transient", retry_after=refusal.retry_after, rate_limited=True
            ) from None
        return replies[script.place(request.turn, may_call=bool(request.tools))]

    return ScriptedModel(play, price=price)


def members(model: Model) -> tuple[Model, ...]:
    return model.models if isinstance(model, Fallback) else (model,)


def with_faults(model: Model) -> Model:
    """Of a `Fallback`, only the first model suffers, so that the others are put to the test."""
    first, *others = members(model)
    return Fallback(_Faulty(first), *others) if others else _Faulty(first)


class _Faulty(Model):
    def __init__(self, model: Model) -> None:
        self._model = model
        self.name, self.provider, self.price = model.name, model.provider, model.price
        self.retries, self.context_window = model.retries, model.context_window
        self.rate = model.rate

    async def reply(self, request: ModelRequest, on_text: Callable[[str], None]) -> Reply:
        if (fault := FAULT.get()) and fault.turn == request.turn:
            if fault.kind == "hang":
                await anyio.sleep_forever()
            raise ModelError("The load test made this call fail", kind="transient")
        return await self._model.reply(request, on_text)

    async def aclose(self) -> None:
        await self._model.aclose()
