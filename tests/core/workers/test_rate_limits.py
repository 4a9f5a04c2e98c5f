"""Crowds of runs against a provider with a rate limit."""

import gc
import math
import threading
import time
import weakref
from collections import Counter
from dataclasses import dataclass

import anyio
import pytest

from checkrein import Agent, Budget, Runtime, SpendLimit, events
from checkrein.models import Fallback, Model, ModelError, Price, Rate, Reply, Tokens
from checkrein.observers import Observer, Watcher
from checkrein.stores import MemoryStore
from checkrein.testing import ScriptedModel, call
from support import VIRTUAL, checked, of, play, probe

pytestmark = VIRTUAL


def too_many(text="Too many", **options):
    return ModelError(text, **{"kind": "transient", "rate_limited": True} | options)


class Provider(Model):
    """It refuses when `full(self, request)`. A prompt that is a number takes so many turns."""

    price = Price(0, 1e6)

    def __init__(self, full=lambda *_: False, *, wait=None, takes=0.2, retries=0, rate=None):
        self.full, self.wait, self.takes, self.retries, self.rate = full, wait, takes, retries, rate
        self.admitted, self.refused, self.serving = [], [], 0

    async def reply(self, request, on_text):
        prompt = request.messages[0].content
        if self.full(self, request):
            self.refused.append(anyio.current_time())
            await anyio.sleep(0.01)
            raise too_many(f"Too many for {prompt}", retry_after=self.wait)
        self.admitted.append(anyio.current_time())
        self.serving += 1
        try:
            await anyio.sleep(math.inf if prompt == "hang" else self.takes)
        finally:
            self.serving -= 1
        calls = [call("look", n=request.turn)] * (prompt.isdigit() and request.turn < int(prompt))
        return Reply("ok", calls, Tokens(40, 10))


def per_second(most):
    return lambda p, _: len(p.admitted) >= most and anyio.current_time() < p.admitted[-most] + 1


def at_once(most):
    return lambda p, _: p.serving >= most


def after(count):
    return lambda p, _: len(p.admitted) >= count


def agent_of(model, **options):
    return Agent("a", model=model, tools=[probe("look")], **options)


async def start(runtime, agent, count, **options):
    return [await runtime.start(agent, f"task {n}", **options) for n in range(count)]


async def ended(runs):
    return [checked(await run.wait()) for run in runs]


async def crowd(model, count, **options):
    async with Runtime() as runtime:
        return await ended(await start(runtime, agent_of(model, **options), count))


def reasons(outcomes):
    return Counter(outcome.limit or outcome.reason for outcome in outcomes)


def longest(outcomes):
    return max(outcome.usage.seconds for outcome in outcomes)


def most_within(times, seconds):
    return max(sum(at <= other < at + seconds - 1e-5 for other in times) for at in times)


@pytest.mark.long(keep=1)
async def test_a_crowd_keeps_to_a_rate_and_another_owner_is_not_starved():
    model = Provider(per_second(100), wait=1)
    async with Runtime() as runtime:
        runs = await start(runtime, agent := agent_of(model), 1500, owner="batch")
        await anyio.sleep(2.5)
        chat = await runtime.run(agent, "4", owner="chat")
        outcomes = await ended(runs)
    assert reasons(outcomes) == {"completed": 1500}
    assert len(model.refused) <= 1.2 * 1500
    assert longest(outcomes) <= 1.5 * 14.2
    assert (chat.usage.turns, chat.usage.seconds < 3) == (4, True)


@pytest.mark.parametrize(
    ("full", "wait", "takes", "ideal", "factor"),
    [
        (at_once(20), None, 0.2, 4, 1.2),
        (at_once(20), None, 20, 400, 1.2),
        (at_once(1), None, 0.2, 80, 1.2),
        (at_once(2), None, 5, 1000, 1.2),
        (at_once(20), 1, 2, 40, 2),
        (per_second(20), None, 0.2, 19.2, 1.5),
        (per_second(20), None, 3, 22, 2.5),
        (per_second(20), 1, 0, 19, 1.5),
        (per_second(20), 0, 0.2, 19.2, 1.5),
    ],
)
@pytest.mark.long(keep=3)
async def test_none_fails_under_any_kind_of_limit(full, wait, takes, ideal, factor):
    outcomes = await crowd(Provider(full, wait=wait, takes=takes), 400, budget=Budget(seconds=None))
    assert reasons(outcomes) == {"completed": 400}
    assert longest(outcomes) <= factor * ideal


async def test_a_wait_is_traced_and_uses_no_retry_turn_or_money():
    limit = SpendLimit(1e6, reply_tokens=100)
    agent = agent_of(Provider(per_second(1), wait=1), spend_limit=limit)
    async with Runtime(store=MemoryStore()) as runtime:
        outcomes = await ended(await start(runtime, agent, 2))
        assert await runtime.spent(limit) == pytest.approx(20)
    first, second = sorted(outcomes, key=lambda outcome: outcome.usage.seconds)
    (waited,) = of(second, events.ModelWaited)
    assert (waited.turn, waited.attempt, waited.model, waited.rate_limited) == (1, 1, "model", True)
    assert waited.seconds == pytest.approx(1, abs=0.01)
    assert (second.usage.turns, second.usage.cost, second.usage.seconds > 1) == (1, 10, True)
    assert of(first, events.ModelWaited) == of(second, events.ModelFailed) == []


async def test_one_refusal_holds_back_other_agents_and_runtimes_but_not_other_models():
    model, other = Provider(after(1), wait=4), Provider()
    async with Runtime() as one, Runtime() as two:
        await one.run(agent_of(model), "go")
        run = await one.start(agent_of(model), "go")
        await anyio.sleep(1)
        model.full = lambda *_: False
        assert (await two.run(agent_of(other), "go")).usage.seconds < 1
        late = await two.run(agent_of(model), "go")
        await run.wait()
    assert min(model.admitted[1:]) >= model.refused[0] + 4
    assert [wait.rate_limited for wait in of(late, events.ModelWaited)] == [False]


async def test_a_reply_can_say_that_the_quota_is_used_up():
    model = ScriptedModel([Reply("", [call("look")], retry_after=3), "ok"])
    (waited,) = of(await play(agent_of(model)), events.ModelWaited)
    assert waited.seconds == pytest.approx(3, abs=0.01)


@pytest.mark.parametrize("stop", ["cancel", "deadline"])
@pytest.mark.parametrize("rate", [None, Rate(1, seconds=4)])
async def test_a_stop_ends_the_wait_unsent_and_uncharged(stop, rate):
    model = Provider(after(1), wait=4, rate=rate)
    async with Runtime() as runtime:
        await runtime.run(agent := agent_of(model), "go")
        runs = await start(runtime, agent, 20, budget=Budget(seconds=2))
        await anyio.sleep(1)
        model.full = lambda *_: False
        for run in runs if stop == "cancel" else ():
            run.cancel()
        outcomes = await ended(runs)
        assert (await runtime.run(agent, "go")).usage.seconds < 3.3  # they left no place taken
    assert reasons(outcomes) == {"cancelled" if stop == "cancel" else "seconds": 20}
    assert longest(outcomes) == pytest.approx(1 if stop == "cancel" else 2, abs=0.1)
    assert {(o.usage.turns, o.usage.tokens, *o.abandoned) for o in outcomes} == {(0, 0)}
    assert all(of(outcome, events.ModelWaited) for outcome in outcomes)
    assert len(model.admitted) == 2


async def test_a_cancel_that_comes_with_the_turn_still_stops_the_call():
    class Canceller(Observer, Watcher):
        def watch(self, stretch):
            return self

        def event(self, event):
            if isinstance(event, events.ModelWaited):
                run.cancel()

    model = Provider(rate=Rate(1, seconds=1))
    async with Runtime(observers=[Canceller()]) as runtime:
        run = await runtime.start(agent_of(model), "2")
        assert ((await run.wait()).reason, len(model.admitted)) == ("cancelled", 1)


@pytest.mark.parametrize("wait", [None, 0, 1])
@pytest.mark.parametrize("count", [1, 200])
@pytest.mark.long(keep=9)
async def test_a_provider_that_refuses_everything_fails_promptly(wait, count):
    model = Provider(after(0), wait=wait, retries=2)
    outcomes = await crowd(model, count)
    assert reasons(outcomes) == {"model_failed": count}
    assert longest(outcomes) < 4
    assert len(model.refused) <= 5 * count
    assert all(f"Too many for task {n}." in o.detail for n, o in enumerate(outcomes))
    assert {len(of(outcome, events.ModelFailed)) for outcome in outcomes} == {3}


@pytest.mark.parametrize("wait", [None, 1])
@pytest.mark.long(keep=2)
async def test_so_does_one_that_begins_to_and_later_runs_find_it_mended(wait):
    model = Provider(lambda *a: per_second(20)(*a) or after(50)(*a), wait=wait, retries=2)
    outcomes = await crowd(model, 300)
    assert reasons(outcomes) == {"completed": 50, "model_failed": 250}
    assert longest(outcomes) < 20
    model.full = lambda *_: False
    assert longest(await crowd(model, 300)) < 2


async def test_a_quota_that_is_spent_under_a_queue_fails_it_promptly():
    def full(provider, request):
        if len(provider.admitted) >= 10:
            raise ModelError("No credit")
        return per_second(5)(provider, request)

    outcomes = await crowd(Provider(full, wait=1), 300)
    assert (reasons(outcomes)["model_failed"], longest(outcomes) < 5) == (290, True)


@pytest.mark.parametrize(("served", "wait", "within"), [(0, None, 1), (1, None, 9), (1, 60, 1)])
async def test_a_fallback_moves_on(served, wait, within):
    model = Fallback(first := Provider(after(served), wait=wait), Provider())
    for _ in range(2):
        outcomes = await crowd(model, 50)
        assert (reasons(outcomes), longest(outcomes) < within) == ({"completed": 50}, True)
    assert len(first.admitted) == served


async def test_a_long_wait_beyond_the_deadline_is_not_begun():
    outcome = await play(agent_of(Provider(after(1), wait=100)), "2", budget=Budget(seconds=60))
    assert (outcome.reason, outcome.usage.seconds < 1) == ("model_failed", True)


@pytest.mark.parametrize(("wait", "most"), [(None, 66), (1, 15)])
@pytest.mark.long(keep=3)
async def test_a_request_that_is_always_refused_fails_alone(wait, most):
    """With no wait named it looks like a limit on concurrency, which slows no other run."""
    model = Provider(lambda _, request: request.messages[0].content == "huge", wait=wait)
    async with Runtime() as runtime:
        agent = agent_of(model, budget=Budget(turns=100, tool_calls=100))
        runs = [await runtime.start(agent, "90") for _ in range(10)]
        huge = await runtime.run(agent, "huge")
        others = await ended(runs)
    assert reasons(others) == {"completed": 10}
    assert (huge.reason, len(model.refused) <= most) == ("model_failed", True)
    assert huge.usage.seconds < longest(others) < (60 if wait else 19)


async def test_a_call_that_hangs_does_not_keep_the_others_waiting():
    model = Provider(lambda p, _: p.serving and not p.refused)
    async with Runtime() as runtime:
        hung = await runtime.start(agent_of(model), "hang")
        await anyio.sleep(0.1)
        assert (await runtime.run(agent_of(model), "go")).usage.seconds < 5
        hung.cancel()


async def test_a_refusal_that_was_billed_is_charged_and_uses_a_retry():
    refusal = too_many(tokens=Tokens(7, 0))
    model = ScriptedModel([Reply("", [call("look")], Tokens(1, 1)), refusal])
    outcome = await play(agent_of(model))
    assert (outcome.reason, outcome.usage.tokens) == ("model_failed", 2 + 3 * 7)


async def test_what_was_learnt_is_forgotten():
    model = Provider(per_second(5), wait=1)
    await crowd(model, 20)
    model.full = lambda *_: False
    await anyio.sleep(90)
    assert longest(await crowd(model, 200)) < 1


@pytest.mark.parametrize("rate", [Rate(requests=10, seconds=1), Rate(tokens=1000, seconds=2)])
async def test_a_stated_rate_is_kept_without_a_refusal(rate):
    model = Provider(rate=rate)
    outcomes = await crowd(model, 100)
    assert reasons(outcomes) == {"completed": 100}
    assert most_within(model.admitted, rate.seconds) == 10 * rate.seconds
    assert longest(outcomes) < 11.5


async def test_a_reply_just_before_the_next_turn_does_not_let_the_whole_queue_through():
    await crowd(model := Provider(takes=1 - 5e-7, rate=Rate(1, seconds=1)), 5)
    assert most_within(model.admitted, 1) == 1


async def test_a_stated_rate_delays_nothing_below_it_and_lets_a_large_call_through():
    assert (await play(agent_of(Provider(takes=0, rate=Rate(5))), "5")).usage.seconds < 0.1
    outcome = await play(agent_of(Provider(takes=0, rate=Rate(tokens=10))), "2")
    assert (outcome.output, outcome.usage.seconds) == ("ok", pytest.approx(60, abs=1))


async def test_owners_take_turns_also_through_sub_agents():
    child = Agent("child", model=Provider(rate=Rate(2, seconds=1)))
    script = ScriptedModel([call("child", task="go"), "done"])
    parent = Agent("parent", model=script, tools=[child.as_tool()])
    async with Runtime() as runtime:
        batch = await start(runtime, parent, 60, owner="batch")
        await anyio.sleep(3)
        assert longest(await ended(await start(runtime, parent, 3, owner="chat"))) < 3.5
        assert reasons(await ended(batch)) == {"completed": 60}


@pytest.mark.long(keep=1)
async def test_a_long_queue_holds_no_money_and_a_wait_for_money_holds_no_turn():
    limit = SpendLimit(lambda owner: 100 if owner == "poor" else 1e6, reply_tokens=100)
    agent = agent_of(Provider(rate=Rate(1, seconds=600)), spend_limit=limit)
    async with Runtime() as runtime:
        outcomes = await ended(await start(runtime, agent, 10, budget=Budget(seconds=None)))
        assert (longest(outcomes) > 3600, await runtime.spent(limit)) == (True, pytest.approx(100))
        agent = agent_of(Provider(rate=Rate(3), takes=9), spend_limit=limit)
        poor = await start(runtime, agent, 3, owner="poor")
        await anyio.sleep(1)
        assert (await runtime.run(agent, "go", owner="rich")).usage.seconds < 10
        assert reasons(await ended(poor)) == {"completed": 3}


async def test_a_model_that_knows_nothing_of_this_works_and_is_not_kept_alive():
    @dataclass(frozen=True)
    class Old(Model):
        words: list
        rate: float = 0.5

        async def reply(self, request, on_text):
            if request.attempt == 1:
                raise ModelError("429", kind="transient", retry_after=1)
            return Reply(self.words[0])

    outcome = await play(agent_of(model := Old(["ok"])))
    assert (outcome.output, of(outcome, events.ModelWaited)) == ("ok", [])
    alive = weakref.ref(model)
    del model
    await anyio.sleep(1)
    gc.collect()
    assert alive() is None


@pytest.mark.parametrize("wait", ["soon", -1, math.nan, math.inf])
async def test_a_senseless_wait_does_not_stop_other_runs_for_good(wait):
    model = Provider(after(1), wait=wait)
    assert (await play(agent_of(model), "2")).reason == "model_failed"
    model.full = lambda *_: False
    assert (await play(agent_of(model))).output == "ok"


def test_threads_and_successive_event_loops_share_a_rate():
    times = []
    model = ScriptedModel(
        lambda _: times.append(time.monotonic()) or "ok", rate=Rate(1, None, 0.05)
    )
    agent, began = Agent("a", model=model), time.monotonic()

    def work(backend):
        for _ in range(2):
            anyio.run(play, agent, backend=backend)

    threads = [threading.Thread(target=work, args=[name]) for name in ("asyncio", "trio") * 2]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert len(times) == 8
    assert all(at - began >= 0.049 * n for n, at in enumerate(sorted(times)))


@pytest.mark.parametrize(
    ("make", "problem"),
    [
        (Rate, "needs requests, tokens or both"),
        (lambda: Rate(0), "Rate.requests must be finite and at least 1"),
        (lambda: Rate(tokens=1.5), "Rate.tokens must be a whole number"),
        (lambda: Rate(1, seconds=0), "Rate.seconds"),
        (lambda: ScriptedModel(["x"], rate=60), "rate must be a Rate, not int"),
    ],
)
def test_a_bad_rate_is_refused(make, problem):
    with pytest.raises((TypeError, ValueError), match=problem):
        make()
