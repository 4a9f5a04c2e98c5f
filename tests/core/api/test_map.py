"""`Runtime.map`."""

import gc
import itertools

import anyio
import pytest

from checkrein import Agent, Document, Outcome, Overloaded, Runtime
from checkrein.stores import MemoryStore
from checkrein.testing import ScriptedModel, call
from support import VIRTUAL, make, probe

pytestmark = VIRTUAL


def sleeper(**options):
    """It takes as many seconds as its prompt says."""

    async def script(request):
        await anyio.sleep(float(prompt := request.messages[0].content))
        return prompt

    return Agent("sleeper", model=ScriptedModel(script), **options)


async def test_outcomes_come_as_runs_stop_even_while_the_source_waits():
    async def prompts():
        for prompt in "3", "1", "2":
            yield prompt
        await anyio.sleep(100)
        yield "0"

    async with Runtime() as runtime, runtime.map(sleeper(), prompts(), owner="ann") as results:
        began = anyio.current_time()
        found = [(i, o.output, round(anyio.current_time() - began)) async for i, o in results]
        assert len(await runtime.store.runs(owner="ann")) == 4
    assert found == [(1, "1", 1), (2, "2", 2), (0, "3", 3), (3, "0", 100)]


async def test_a_slow_reader_holds_back_an_endless_source_and_outcomes_are_let_go():
    read = itertools.count()
    prompts = ("0" for _ in read)
    async with Runtime() as runtime, runtime.map(sleeper(), prompts, concurrency=5) as results:
        ids = {(await anext(results))[1].run_id for _ in range(200)}
        await anyio.sleep(10)
        assert next(read) == 205
        gc.collect()
        assert sum(type(o) is Outcome and o.run_id in ids for o in gc.get_objects()) <= 5


@pytest.mark.parametrize("durable", [False, True])
@pytest.mark.parametrize("how", ["break", "raise", "timeout"])
async def test_leaving_cancels_the_rest(how, durable):
    async def prompts():
        for prompt in itertools.chain("1", itertools.repeat("50")):
            yield prompt

    async def leave():
        async with runtime.map(sleeper(durable=durable), prompts(), concurrency=3) as results:
            await anext(results)
            await anyio.sleep(20 if how == "timeout" else 1)
            if how == "raise":
                raise KeyError

    async with Runtime(store=MemoryStore()) as runtime:
        if how == "break":
            await leave()
        else:
            with pytest.raises(KeyError if how == "raise" else TimeoutError), anyio.fail_after(5):
                await leave()
        if how == "timeout":
            await anyio.sleep(1)
        reasons = sorted(record.reason for record in await runtime.store.runs())
    assert reasons == ["cancelled"] * 3 + ["completed"]


async def test_a_pause_that_was_read_stays_and_an_unread_one_is_cancelled():
    agent = make([call("pay"), "done"], probe("pay", approval=True))
    async with Runtime() as runtime:
        async with runtime.map(agent, ["a", "b"]) as results:
            _, paused = await anext(results)
            await anyio.sleep(1)
        await anyio.sleep(1)
        reasons = {run.run_id: run.reason for run in await runtime.store.runs()}
    assert (reasons.pop(paused.run_id), *reasons.values()) == ("awaiting_approval", "cancelled")


@pytest.mark.parametrize("error", [TypeError, OSError])
async def test_a_bad_prompt_or_source_raises_after_the_outcomes_of_those_begun(error):
    def prompts():
        yield from ("2", "1")
        if error is OSError:
            raise OSError
        yield None

    async with Runtime() as runtime, runtime.map(sleeper(), prompts()) as results:
        assert [(await anext(results))[0] for _ in range(2)] == [1, 0]
        with pytest.raises(error) as caught:
            await anext(results)
    assert error is OSError or "index 2" in caught.value.__notes__[0]


async def test_it_waits_for_room_in_a_full_runtime_but_not_in_one_that_drains():
    async with Runtime(max_running=2) as runtime:
        for _ in range(2):
            await runtime.start(sleeper(), "5")
        async with runtime.map(sleeper(), ["1"] * 20) as results:
            assert sorted([index async for index, _ in results]) == list(range(20))
        async with runtime.map(sleeper(), ["1"] * 20) as results:
            await anext(results)
            await runtime.drain(0)
            with pytest.raises(Overloaded, match="shutting down"):
                _ = [result async for result in results]


@pytest.mark.parametrize(
    ("prompts", "options", "words"),
    [("text", {}, "iterable"), ([], {"run_id": "r"}, "run_id"), ([], {"concurrency": 0}, "concur")],
)
async def test_misuse_is_refused(prompts, options, words):
    async with Runtime() as runtime:
        with pytest.raises((TypeError, ValueError), match=words):
            async with runtime.map(sleeper(), prompts, **options):
                pass


@pytest.mark.parametrize("how", ["break", "bad prompt", "timeout"])
@pytest.mark.parametrize("seconds", [1, 1000])
async def test_a_generator_that_is_left_has_the_cleanup_time(how, seconds):
    released = []

    async def rows():
        try:
            while True:
                yield None if how == "bad prompt" else "50"
        finally:
            await anyio.sleep(seconds)
            released.append(True)

    async with Runtime(cleanup=2) as runtime:
        began = anyio.current_time()
        with anyio.move_on_after(5):
            async with runtime.map(sleeper(), rows(), concurrency=2):
                await anyio.sleep(20 if how == "timeout" else 1)
        assert anyio.current_time() - began < 8
    assert released == [True] * (seconds == 1 and how != "timeout")


@pytest.mark.parametrize("first", ["0", "50"])
async def test_one_map_feeds_another_and_both_are_left_early(first):
    async def drafts():
        async with runtime.map(sleeper(), ["1", first, first, first, "50"]) as results:
            async for _, outcome in results:
                yield outcome.output

    async with Runtime() as runtime:
        async with runtime.map(sleeper(), drafts(), concurrency=2) as results:
            await anext(results)
            await anyio.sleep(2)
        await anyio.sleep(1)
        assert runtime.live_runs() == []


async def test_every_run_gets_the_files_of_an_iterator():
    documents = (Document(b"%PDF-1.7", name=name) for name in ("a.pdf", "b.pdf"))
    async with Runtime() as runtime, runtime.map(sleeper(), ["0"] * 3, documents=documents) as runs:
        assert [len(outcome.messages[0].documents) async for _, outcome in runs] == [2, 2, 2]
