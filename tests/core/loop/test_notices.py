"""A conversation holds each notice that is true once, and none that has stopped being true."""

import pytest

from checkrein import Agent, Budget, Message, Runtime, events
from checkrein.models import Reply
from checkrein.stores import MemoryStore
from checkrein.testing import call
from support import VIRTUAL, Recording, approve_all, make, of, play, probe

pytestmark = VIRTUAL

LIMITS = "Limits for this task: 25 turns, 1000000 tokens, 600 seconds."


def told(agent):
    return [message.content for message in agent.model.requests[-1].messages if message.notice]


def notice(text):
    return Message("user", text, notice=True)


@pytest.mark.parametrize(("output", "count"), [(None, 1), (list[int], 2)])
async def test_twenty_exchanges_are_told_once_and_only_ever_add_messages(output, count):
    agent, history = make([Reply("[1]", opaque={"thought": "hm"})], output=output), []
    for _ in range(20):
        outcome = await play(agent, "And now?", history=history)
        assert agent.model.requests[-1].messages[: len(history)] == history
        assert outcome.output == ([1] if output else "[1]")
        history = outcome.messages
    assert (len(told(agent)), told(agent)[0]) == (count, LIMITS)


async def test_limits_are_told_again_when_they_change_and_never_more_than_twice():
    agent, history = make(["ok"]), []
    for turns, sent in (5, [5]), (7, [5, 7]), (7, [5, 7]), (9, [5, 9]), (5, [5, 5]), (5, [5, 5]):
        outcome = await play(agent, history=history, budget=Budget(turns=turns))
        assert told(agent) == [LIMITS.replace("25", str(number)) for number in sent]
        assert outcome.messages[: len(history)] == history
        history = outcome.messages


async def test_stale_notices_stay_unsent_after_a_pause():
    agent = make([call("pay"), "paid"], probe("pay", approval=True))
    history = [Message("user", "hi"), notice("Budget warning: only 1 turn remaining.")]
    async with Runtime(store=MemoryStore()) as runtime:
        await approve_all(runtime, await runtime.run(agent, "go", history=history))
    assert (len(agent.model.requests), len(told(agent))) == (2, 1)


async def test_a_schema_goes_when_it_no_longer_applies():
    history = (await play(make(["[1]"], output=list[int]))).messages
    history = (await play(other := make(['["a"]'], output=list[str]), history=history)).messages
    assert ["string" in text for text in told(other)] == [False, True]
    await play(plain := make(["ok"]), history=history)
    assert told(plain) == [LIMITS]


async def test_the_next_exchange_is_not_told_that_the_last_one_ran_out():
    def script(request):
        return call("look", n=request.turn) if request.tools else "I ran out."

    agent = make(script, probe("look"), budget=Budget(turns=10))
    first = await play(agent)
    assert [event.kind for event in of(first, events.Notice)] == ["limits", "warning", "report"]
    agent.model.requests.clear()
    await play(agent, history=first.messages)
    assert sum(message.notice for message in agent.model.requests[0].messages) == 1


async def test_a_history_of_release_1_is_thinned_and_a_persons_words_are_left_alone():
    answer = Message("assistant", "ok", opaque={"signed": "for what came before"})
    exchange = [Message("user", LIMITS), notice(LIMITS), answer]
    correction = [notice("Your last reply was empty."), answer]
    await play(agent := make(["ok"]), history=exchange * 20 + correction)
    sent = agent.model.requests[0].messages
    assert told(agent) == [LIMITS, "Your last reply was empty."]
    assert sent[:4] == [*exchange, exchange[0]]
    assert sent.count(exchange[0]) == 20
    assert sum(message.opaque is not None for message in sent) == 1


@pytest.mark.parametrize("mid_run", [False, True])
async def test_a_summary_keeps_the_notices_of_an_earlier_exchange(mid_run):
    model = Recording([call("look"), "[1]"] if mid_run else ["[1]"])
    model.context_window = 2000
    agent = Agent("test", model=model, output=list[int], tools=[probe("look", returns="a " * 1200)])
    history = (await play(make(["[1]"], probe("look"), output=list[int]))).messages
    standing = [message for message in history if message.notice]
    history += [Message("user", "word " * (900 if mid_run else 1500)), Message("assistant", "[2]")]
    outcome = await play(agent, "And now?", history=history)
    assert [request.turn for request in model.requests if request.summarising] == [1 + mid_run]
    assert [outcome.messages.count(message) for message in standing] == [1, 1]


async def test_without_notices_the_model_hears_nothing_of_its_limits_and_they_hold():
    def script(request):
        return call("look", n=request.turn) if request.tools else "So far, nothing."

    agent = make(script, look := probe("look"), budget=Budget(turns=10), notices=False)
    outcome = await play(agent, history=(await play(make(["ok"]))).messages)
    assert (outcome.limit, outcome.output, len(look.done)) == ("turns", "So far, nothing.", 9)
    assert (told(agent), of(outcome, events.Notice)) == ([], [])


async def test_without_notices_the_model_still_learns_the_schema_and_its_mistakes():
    outcome = await play(make(["one", "[1]"], output=list[int], notices=False))
    assert [event.kind for event in of(outcome, events.Notice)] == ["output", "correction"]
