"""What a model writes, as a tool's arguments and as a typed answer."""

import datetime
import enum
import json
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Annotated, Any, Literal

import msgspec
import pydantic

from checkrein import Agent, Budget, Context, Outcome, Runtime, hooks, tool
from checkrein.models import ModelRequest, RawCall
from checkrein.stores import MemoryStore
from checkrein.testing import ScriptedModel
from fuzz.checkpoints import virtually
from support import checked

SECRET = "secret-7"


class Size(enum.Enum):
    SMALL = "small"
    LARGE = "large"


class Address(pydantic.BaseModel):
    street: str
    floor: float = 0


@dataclass
class Order:
    count: Annotated[int, msgspec.Meta(ge=0)] = 0
    price: Decimal | None = None
    size: Size = Size.SMALL
    due: datetime.datetime | None = None
    tags: frozenset[str] = frozenset()
    parts: "list[Order]" = field(default_factory=list)
    extra: Any = None


@tool(effect=True)
async def place(
    order: Order,
    ctx: Context[list[Any]],
    to: Address | None = None,
    mode: Literal["fast", "slow"] = "slow",
) -> str:
    ctx.deps.append(order)
    return "placed"


def _reply(request: ModelRequest) -> Any:
    return _SCRIPT[min(request.turn, len(_SCRIPT)) - 1]


_SCRIPT: list[Any] = []
_OPTIONS = {"model": ScriptedModel(_reply), "hooks": [hooks.redact(SECRET)]}
_OPTIONS["budget"] = Budget(tokens=None)
_CALLER = Agent("caller", tools=[place], **_OPTIONS)
_ANSWERER = Agent("answerer", output=dict[str, Order], **_OPTIONS)


def seeds() -> list[bytes]:
    order = {"count": 2, "price": "10.50", "size": "large", "due": "2030-01-02T03:04:05+02:00"}
    order |= {"tags": ["a", "é"], "parts": [{"count": 1.0}], "extra": {"a": [1.5, None, "b"]}}
    whole = {"order": order, "to": {"street": "Kraal", "floor": 2}, "mode": "fast"}
    values = whole, {"order": order}, {"order": {"price": 1e3}}, {"order": {"extra": SECRET}}
    return [*(json.dumps(value).encode() for value in values), b'```json\n{"order": {}}\n```']


def _play(agent: Agent, *script: Any) -> tuple[Outcome, list[Any]]:
    """No run crashes, none shows the secret, and the store can read back what it was given."""

    async def main() -> Outcome:
        async with Runtime(store=MemoryStore()) as runtime:
            outcome = checked(await runtime.run(agent, "Go", deps=placed))
            stored = await runtime.outcome(outcome.run_id)
        assert (stored.reason, stored.effects) == (outcome.reason, outcome.effects)
        assert SECRET not in repr(outcome) + repr(stored)
        return outcome

    _SCRIPT[:], placed = script, []
    return virtually(main), placed


def check_arguments(data: bytes) -> str:
    """A tool gets only what is JSON and fits, and another spelling is the same effect."""
    text = data.decode(errors="surrogateescape")
    outcome, placed = _play(_CALLER, RawCall("place", text), "Done.")
    assert outcome.reason == "completed", outcome.detail
    if not placed:
        return "corrected"
    (order,), (effect,) = placed, outcome.effects
    assert _fits(order)
    assert effect.arguments["order"].get("count", 0) == order.count
    assert json.loads(text).keys() == effect.arguments.keys()
    again = RawCall("place", json.dumps(effect.arguments, sort_keys=True, indent=1))
    _, placed = _play(_CALLER, RawCall("place", text), again, "Done.")
    assert len(placed) == 1
    return "ran"


def check_output(data: bytes) -> str:
    """The output is of the type, or the run ends `model_failed` without one."""
    outcome, _ = _play(_ANSWERER, data.decode(errors="surrogateescape"))
    if outcome.reason == "completed":
        assert all(map(_fits, outcome.output.values()))
    else:
        assert (outcome.reason, outcome.output) == ("model_failed", None), outcome.detail
    return outcome.reason


def _fits(order: Order) -> bool:
    counted = type(order.count) is int and order.count >= 0
    return counted and isinstance(order.size, Size) and all(map(_fits, order.parts))
