import anyio
import pytest

from checkrein import Agent, Budget, StopReason, events
from checkrein.models import Fallback, ModelError, Price, Reply, Tokens
from checkrein.stores import MemoryStore
from checkrein.testing import call
from support import VIRTUAL, Recording, of, play, probe
from support.dying import Link, dying, recovered

pytestmark = VIRTUAL


def named(name, script, **options):
    model = Recording(script, **options)
    model.name = name
    return model


@pytest.mark.parametrize(
    ("kind", "asked"),
    [("transient", "aaab"), ("permanent", "ab"), ("overflow", "ab"), ("refused", "a")],
)
async def test_the_next_model_is_asked_when_one_has_failed_for_good(kind, asked):
    first = named("a", [ModelError("no", kind=kind)], price=Price(9e6, 0))
    second = named("b", [Reply("ok", tokens=Tokens(3, 1))], price=Price(1e6, 0))
    outcome = await play(Agent("x", model=Fallback(first, second)))
    assert "".join(event.model for event in of(outcome, events.ModelCalled)) == asked
    assert outcome.usage.turns == 1
    assert (outcome.output, outcome.usage.cost) == (("ok", 3) if "b" in asked else (None, 0))


async def test_each_turn_begins_with_the_first_and_the_last_failure_ends_the_run():
    a, b, c = (
        named(n, [ModelError(n)] * i + [call("read"), ModelError(n)]) for i, n in enumerate("abc")
    )
    outcome = await play(Agent("x", model=Fallback(Fallback(c, b), a), tools=[probe("read")]))
    asked = "".join(event.model for event in of(outcome, events.ModelCalled))
    assert (asked, outcome.reason) == ("cba" + "cb" + "c" + "cba", StopReason.MODEL_FAILED)


async def test_a_dearer_model_gets_a_shorter_reply():
    cheap = named("a", [ModelError("no")], price=Price(0, 1e4))
    dear = named("b", ["ok"], price=Price(0, 1e5))
    await play(Agent("x", model=Fallback(cheap, dear), budget=Budget(cost=10)))
    assert [model.requests[0].max_tokens for model in (cheap, dear)] == [1000, 100]
    with pytest.raises(ValueError, match="'b' has no price"):
        Agent("x", model=Fallback(cheap, named("b", ["ok"], price=None)), budget=Budget(cost=1))


async def test_a_lost_call_is_charged_at_the_price_of_the_model_that_was_asked():
    async def slow_once(request):
        link.cut = True
        await anyio.sleep(60 * (request.turn == 1))
        return "done"

    store, down = MemoryStore(), Recording([ModelError("down")])
    link, dear = Link(store), Recording(slow_once, price=Price(1e6, 0))
    dear.name = "dear"
    agent = Agent("a", model=Fallback(down, dear), durable=True)
    async with dying(agent, link) as first:
        await first.start(agent, "go")
    (outcome,) = await recovered(agent, store)
    (lost,) = [e for e in of(outcome, events.ModelFailed) if e.error == "the host was lost"]
    assert lost.cost == lost.input_tokens > 0
