"""G1, admission and shutdown."""

import asyncio
import contextvars
import gc
import math
import subprocess
import sys
import threading
from contextlib import AsyncExitStack

import anyio
import pytest

from checkrein import (
    Agent,
    Budget,
    Message,
    Overloaded,
    Runtime,
    StopReason,
    ToolCall,
    UnknownRun,
    hooks,
)
from checkrein.models import ModelError
from checkrein.stores import MemoryStore
from checkrein.testing import ScriptedModel, call
from support import SlowStore, approve_all, checked, make, play, probe, results, statuses

pytestmark = pytest.mark.anyio
virtual = pytest.mark.virtual_time


class Unprintable(Exception):
    def __str__(self):
        raise RuntimeError


LEFT_OPEN = []  # collecting one would try to close it
ERRORS = [
    ValueError("bad"),
    SystemExit(3),
    asyncio.CancelledError(),
    GeneratorExit(),
    StopAsyncIteration(),
    Unprintable(),
    BaseExceptionGroup("several", [OSError(), SystemExit()]),
    RecursionError("\ud800"),
]


@pytest.mark.parametrize("error", ERRORS, ids=lambda error: type(error).__name__)
@pytest.mark.parametrize(
    ("who", "reason"),
    [
        ("tool", "tool_failed"),
        ("thread", "tool_failed"),
        ("model", "model_failed"),
        ("hook", "crashed"),
        ("store", "crashed"),
    ],
)
async def test_nothing_raised_escapes_or_touches_another_run(who, reason, error):
    async def fail(*_, me):
        if who == me:
            raise error

    async def script(request):
        await fail(me="model")
        return call("write") if who == "store" else call(who)

    async def tool() -> None:
        raise error

    def thread() -> None:
        raise error

    async def before(operation, _):
        await fail(me="store" if operation == "intent" else "")

    hook = hooks.before_model(lambda *_: fail(me="hook"))
    agent = make(script, tool, thread, probe("write", effect=True), hooks=[hook])
    async with Runtime(store=SlowStore(before)) as runtime:
        other = await runtime.start(make([call("w"), "done"], probe("w", takes=0.01)), "go")
        assert checked(await runtime.run(agent, "go")).reason == reason
        assert (await other.wait()).output == "done"


@virtual
async def test_keyboard_interrupt_propagates_and_the_runs_still_end():
    with pytest.raises(KeyboardInterrupt):
        async with Runtime() as runtime:
            other = await runtime.start(make([call("w")], probe("w", takes=math.inf)), "go")
            await runtime.start(make([call("w")], probe("w", raises=KeyboardInterrupt())), "go")
            await anyio.sleep_forever()
    assert (await other.wait()).reason is StopReason.CANCELLED


@virtual
async def test_the_first_cause_wins():
    store = SlowStore(lambda operation, _: anyio.sleep(3 * (operation == "ended")))
    async with Runtime(store=store) as runtime:
        run = await runtime.start(make(["done"], budget=Budget(seconds=2)), "go")
        await anyio.sleep(1)
        run.cancel()
        outcome = checked(await run.wait())
        assert (outcome.reason, outcome.persisted) == (StopReason.COMPLETED, False)
        assert await run.wait() is outcome
    assert (await runtime.outcome(run.id)).output == "done"  # leaving waited for the write


@virtual
async def test_a_fault_in_the_core_itself_is_stored_as_the_runs_ending(monkeypatch, caplog):
    monkeypatch.setattr("checkrein._loop.vetting.begin", lambda *_: 1 / 0)
    store = MemoryStore()
    async with Runtime(store=store) as runtime:
        outcome = await runtime.run(make([call("read")], probe("read")), "go")
        await anyio.sleep(1)
        assert (await store.load(outcome.run_id)).record.reason == outcome.reason == "crashed"
    assert "Internal error" in caplog.text
    caplog.clear()


@virtual
async def test_one_agent_serves_many_conversations():
    async def echo(text: str) -> str:
        await anyio.sleep(len(text) % 3)
        return text

    def script(request):
        said = [m.content for m in request.messages if not m.notice]
        return call("echo", text=said[0]) if request.turn == 1 else " ".join(filter(None, said))

    agent = make(script, echo)
    async with Runtime() as runtime:
        runs = [await runtime.start(agent, "m" * n) for n in range(1, 51)]
        assert [(await run.wait()).output for run in runs] == [
            f"{'m' * n} {'m' * n}" for n in range(1, 51)
        ]


@virtual
async def test_admission_runs_queues_and_then_refuses():
    work = probe("work", takes=10)
    agent = make(
        lambda r: "done" if r.turn > 1 else call("work", n=int(r.messages[0].content)), work
    )
    async with Runtime(max_running=1, max_queued=3) as runtime:
        runs = [await runtime.start(agent, str(n)) for n in range(4)]
        with pytest.raises(Overloaded, match=r"1 runs are running .* 3 are queued"):
            await runtime.start(agent, "4")
        runs[2].cancel()
        assert (await runs[2].wait()).usage.seconds == pytest.approx(0, abs=0.01)
        runs.append(await runtime.start(agent, "5"))
        assert (await runs[-1].wait()).usage.seconds == pytest.approx(40, abs=0.01)
    assert work.done == [0, 1, 3, 5]


@virtual
@pytest.mark.long
async def test_ten_thousand_live_runs_are_admitted_by_default():
    agent = Agent("a", model=ScriptedModel(lambda request: anyio.sleep_forever()))
    async with Runtime() as runtime:
        for _ in range(10_000):
            await runtime.start(agent, "go")
        with pytest.raises(Overloaded):
            await runtime.start(agent, "go")


@virtual
@pytest.mark.parametrize("how", ["normally", "by an error", "by cancellation"])
async def test_leaving_cancels_live_runs_keeps_paused_ones_and_takes_a_bounded_time(how):
    store, pay = MemoryStore(), probe("pay", approval=True)
    agent = make([call("pay"), "done"], pay)
    with pytest.raises(LookupError) if how == "by an error" else anyio.CancelScope() as scope:
        async with Runtime(store=store, max_running=3, max_queued=1) as runtime:
            paused = await runtime.run(agent, "go")
            tools = [probe("w", takes=math.inf)]
            tools += [probe("w", takes=takes, effect=True) for takes in (3, math.inf, 0)]
            runs = [await runtime.start(make([call("w")], tool), "go") for tool in tools]
            await anyio.sleep(1)
            left_at = anyio.current_time()
            if how == "by an error":
                raise LookupError
            if how == "by cancellation":
                scope.cancel()
                await anyio.sleep_forever()
    assert anyio.current_time() - left_at == pytest.approx(5, abs=0.1)
    outcomes = [checked(await run.wait()) for run in runs]
    assert {(o.reason, o.persisted) for o in outcomes} == {("cancelled", True)}
    assert [statuses(o) for o in outcomes] == [[], [("w", "applied")], [("w", "unknown")], []]
    async with Runtime([agent], store=store) as runtime:
        assert (await approve_all(runtime, paused)).output == "done"


@virtual
async def test_a_tool_that_shields_itself_delays_leaving_only_so_long(caplog):
    async def stubborn() -> None:
        with anyio.CancelScope(shield=True):
            await anyio.sleep(60)

    async with Runtime(shutdown_timeout=3) as runtime:
        await runtime.start(make([call("stubborn")], stubborn), "go")
        await anyio.sleep(1)
        left_at = anyio.current_time()
    assert anyio.current_time() - left_at < 4
    assert "Still running as the runtime closes: stubborn" in caplog.text
    await anyio.sleep(60)


@virtual
async def test_draining_lets_runs_finish_and_admits_no_more():
    async with Runtime() as runtime:
        agents = [make([call("w"), "done"], probe("w", takes=takes)) for takes in (5, 50)]
        runs = [await runtime.start(agent, "go") for agent in agents]
        await runtime.drain(10)
        with pytest.raises(Overloaded, match="shutting down"):
            await runtime.start(agents[0], "go")
    assert [(await run.wait()).reason for run in runs] == ["completed", "cancelled"]


async def test_models_are_closed_even_if_nobody_keeps_them():
    closed = []

    class Connected(ScriptedModel):
        async def aclose(self):
            closed.append(1)

    async with Runtime() as runtime:
        for _ in range(150):
            await runtime.run(Agent("a", model=Connected(["hi"])), "go")
        assert 0 < len(closed) <= 50
    assert len(closed) == 150


async def test_the_caller_s_context_variables_reach_model_hooks_and_tools():
    variable, seen = contextvars.ContextVar("variable"), []

    def note(*_):
        seen.append(variable.get())

    def in_thread() -> None:
        note()

    async def on_loop() -> None:
        note()

    def script(request):
        note()
        return [call("in_thread"), call("on_loop")] if request.turn == 1 else "done"

    agent = make(script, in_thread, on_loop, hooks=[hooks.before_tool(note)])
    async with Runtime(max_running=1, max_queued=1) as runtime:
        runs = []
        for value in "ab":
            variable.set(value)
            runs.append(await runtime.start(agent, "go"))
        await runs[1].wait()
    assert "".join(seen) == "aaaaaabbbbbb"


@virtual
async def test_outcome_and_run_ids():
    async with Runtime(store=MemoryStore(keep=1)) as runtime:
        agent = make([call("w"), "done"], probe("w", takes=1))
        run = await runtime.start(agent, "go", run_id="job-1")
        assert await runtime.outcome("job-1") is None
        for _ in range(2):  # while it runs, and after
            with pytest.raises(ValueError, match="'job-1' already"):
                await runtime.start(agent, "go", run_id="job-1")
            await run.wait()
        assert (await runtime.outcome("job-1")).usage == (await run.wait()).usage
        await runtime.run(agent, "go")
        with pytest.raises(UnknownRun):
            await runtime.outcome("job-1")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"prompt": None}, "prompt must be a str"),
        ({"prompt": "x" * 10_000_001}, "the limit is 10000000"),
        ({"history": [{"role": "user"}]}, r"history\[0\] must be a Message"),
        ({"history": [Message("tool", "", call_id="x")]}, "answers no open call"),
        ({"history": [Message("system", "x")]}, "not a valid Message"),
        ({"budget": 5}, "budget must be a Budget"),
        ({"run_id": "a\nb"}, "printable"),
        ({"owner": 7}, "owner must be a str"),
    ],
)
async def test_bad_input_is_refused_with_its_cause(options, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        await play(make(["hi"]), **options)


async def test_a_history_with_an_unanswered_call_is_refused():
    history = [Message("assistant", "", (ToolCall("mine", "pay", {}),))]
    with pytest.raises(ValueError, match="calls without a result: mine"):
        await play(make(["hi"]), history=history)


async def test_a_runtime_must_be_open():
    with pytest.raises(RuntimeError, match="not open"):
        await Runtime().start(make(["hi"]), "go")


def test_run_sync_can_be_used_again_and_again():
    def add(a: int, b: int) -> int:
        return a + b

    agent = make([call("add", a=1, b=2), "done"], add)
    assert [results(agent.run_sync("go")) for _ in range(2)] == [["3"], ["3"]]


@virtual
@pytest.mark.long
async def test_objects_tasks_and_threads_level_off():
    ok, down = probe("w", effect=True), probe("w", raises=OSError)
    tools = [ok, down, probe("w", takes=math.inf), probe("w", approval=True)]
    agents = [
        Agent(f"a{n}", model=ScriptedModel([call("w"), "done"]), tools=[tool])
        for n, tool in enumerate(tools)
    ]

    async def count_after(rounds):
        for _ in range(rounds):
            runs = [await runtime.start(agents[n % 4], "go") for n in range(500)]
            await anyio.sleep(1)
            for run in runs[2::4]:
                run.cancel()
            await anyio.sleep(20)  # the paused ones expire
        await anyio.sleep(0.123)  # between two renewals of the lease
        await anyio.wait_all_tasks_blocked()
        gc.collect()
        return len(gc.get_objects()), len(anyio.get_running_tasks()), threading.active_count()

    async with Runtime(store=MemoryStore(keep=500), approval_timeout=10) as runtime:
        objects, tasks, threads = await count_after(2)
        later = await count_after(18)
    assert later[0] < objects + 500
    assert (later[1], later[2] <= threads) == (tasks, True)


def test_the_core_imports_only_anyio_and_msgspec():
    code = (
        "import sys, anyio.lowlevel, msgspec; anyio.Event; before = set(sys.modules); "
        "import checkrein, checkrein.testing; "
        "print(*{m.split('.')[0] for m in set(sys.modules) - before} - sys.stdlib_module_names)"
    )
    loaded = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    )
    assert set(loaded.stdout.split()) - {"anyio", "msgspec"} == {"checkrein"}


@virtual
@pytest.mark.parametrize("leaves_open", [lambda: anyio.move_on_after(500), anyio.create_task_group])
async def test_a_tool_that_leaves_a_scope_open_harms_no_other_run(leaves_open):
    kept = AsyncExitStack()

    async def careless() -> None:
        opened = leaves_open()
        is_async = hasattr(opened, "__aenter__")
        await kept.enter_async_context(opened) if is_async else kept.enter_context(opened)

    async with Runtime() as runtime:
        other = await runtime.start(make([call("w"), "done"], probe("w", takes=5)), "go")
        assert (
            await runtime.run(make([call("careless"), "done"], careless), "go")
        ).output == "done"
        assert (await other.wait()).output == "done"
    LEFT_OPEN.append(kept)


async def test_a_model_error_that_cannot_even_be_read_ends_its_run():
    class Hostile(Unprintable, ModelError):
        def __init__(self):
            pass

    assert (await play(make([Hostile()]))).reason is StopReason.MODEL_FAILED
