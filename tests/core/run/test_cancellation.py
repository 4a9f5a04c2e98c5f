"""G2 and G8."""

import math
import threading
import time

import anyio
import pytest

from checkrein import (
    Approve,
    Budget,
    Context,
    NotResumable,
    NotRunning,
    Runtime,
    StopReason,
    UnknownRun,
    events,
    hooks,
    tool,
)
from checkrein.testing import call
from support import SlowStore, checked, make, of, play, probe, results, statuses

pytestmark = pytest.mark.anyio
virtual = pytest.mark.virtual_time


async def cancel_after(seconds, agent, *, store=None, **options):
    async with Runtime(store=store) as runtime:
        run = await runtime.start(agent, "go")
        await anyio.sleep(seconds)
        run.cancel(**options)
        return checked(await run.wait())


@virtual
async def test_a_run_cancelled_straight_after_start_makes_no_call():
    agent = make(["hi"])
    async with Runtime() as runtime:
        run = await runtime.start(agent, "go")
        run.cancel(by="ops", reason="wrong town")
        run.cancel(by="someone else")
        outcome = checked(await run.wait())
    assert (outcome.reason, outcome.detail) == ("cancelled", "Cancelled by ops: wrong town")
    assert (agent.model.requests, outcome.usage.turns, outcome.usage.tokens) == ([], 0, 0)
    assert [event.by for event in of(outcome, events.CancelRequested)] == ["ops"]


@virtual
async def test_every_call_has_one_result_and_the_conversation_goes_on():
    fast, blocked = probe("fast", returns="A"), probe("blocked", takes=math.inf)
    queued = probe("queued", effect=True)
    batch = [call("fast"), call("blocked"), *(call("queued", n=n) for n in range(4))]
    outcome = await cancel_after(1, make([batch], fast, blocked, queued))
    first, second, *rest = results(outcome)
    assert (first, "unknown" in second, [text[:7] for text in rest]) == ("A", True, ["Not run"] * 4)
    assert (queued.began, outcome.effects, outcome.usage.tool_calls) == ([], [], 2)
    assert (await play(make(["fine"]), "and now?", history=outcome.messages)).output == "fine"


@virtual
@pytest.mark.parametrize("finish", ["effects", "batch"])
@pytest.mark.long(keep=1)
async def test_nothing_is_dispatched_after_a_cancel_at_any_step(finish):
    """Every awaiting party yields, and the cancel lands after each number of yields in turn."""
    reasons = set()
    for steps in range(90):
        log = []

        async def note(*what, log=log):
            log.append(what[0])
            await anyio.lowlevel.checkpoint()

        async def script(request, note=note):
            await note("model")
            return [call("read"), call("read", n=1), call("write")] if request.turn < 2 else "done"

        async def read(n: int = 0) -> None:
            await note("read")

        async def write() -> None:
            await note("write")

        async def judge(call, ctx, note=note):
            await note("hook")

        async def storing(*_):
            await anyio.lowlevel.checkpoint()

        agent = make(script, read, tool(write, effect=True), hooks=[hooks.before_tool(judge)])
        async with Runtime(store=SlowStore(storing)) as runtime:
            run = await runtime.start(agent, "go")
            for _ in range(steps):
                await anyio.lowlevel.checkpoint()
            run.cancel(finish=finish)
            before = list(log)
            outcome = checked(await run.wait())
        assert log == before
        assert statuses(outcome) == [("write", "applied")] * log.count("write")
        assert outcome.usage.turns == log.count("model")
        assert outcome.usage.tool_calls == log.count("read") + log.count("write")
        reasons.add(outcome.reason)
    assert reasons == {"cancelled", "completed"}


@virtual
async def test_the_model_call_is_interrupted_at_once_and_still_charged():
    async def script(request):
        await anyio.sleep_forever()

    outcome = await cancel_after(1, make(script))
    assert outcome.usage.seconds == pytest.approx(1, abs=0.01)
    assert (outcome.usage.tokens > 0, outcome.usage.estimated, outcome.abandoned) == (
        True,
        True,
        [],
    )


@virtual
@pytest.mark.parametrize(
    ("effect", "finish", "finishes"),
    [
        (True, "effects", True),
        (True, "nothing", False),
        (False, "effects", False),
        (False, "batch", True),
    ],
)
async def test_what_may_finish(effect, finish, finishes):
    work, later = probe("work", takes=5, effect=effect), probe("later", effect=True)
    outcome = await cancel_after(
        1, make([[call("work"), call("later")]], work, later), finish=finish
    )
    assert (outcome.reason, bool(work.done), later.began) == (StopReason.CANCELLED, finishes, [])
    assert statuses(outcome) == [("work", "applied" if finishes else "unknown")] * effect


@virtual
@pytest.mark.parametrize(("timeout", "seconds", "ends_at"), [(3, 60, 3), (None, 7, 7)])
async def test_an_effect_may_finish_only_up_to_its_timeout_or_the_deadline(
    timeout, seconds, ends_at
):
    work = probe("work", takes=math.inf, effect=True, timeout=timeout)
    outcome = await cancel_after(1, make([call("work")], work, budget=Budget(seconds=seconds)))
    assert (outcome.reason, statuses(outcome)) == ("cancelled", [("work", "unknown")])
    assert outcome.usage.seconds == pytest.approx(ends_at, abs=0.1)


@virtual
async def test_a_second_cancel_can_stop_the_wait_for_an_effect():
    async with Runtime() as runtime:
        run = await runtime.start(make([call("w")], probe("w", takes=100, effect=True)), "go")
        await anyio.sleep(1)
        run.cancel()
        await anyio.sleep(1)
        run.cancel(finish="nothing")
        assert (await run.wait()).usage.seconds == pytest.approx(2, abs=0.1)


@virtual
@pytest.mark.parametrize("hook_hangs", [False, True])
async def test_the_result_of_an_effect_that_finished_passes_the_hooks_or_is_withheld(hook_hangs):
    @hooks.after_tool
    async def mask(result, ctx):
        await anyio.sleep(math.inf if hook_hangs else 1)
        return hooks.Redact("masked")

    work = probe("work", takes=5, effect=True, returns="secret")
    outcome = await cancel_after(1, make([call("work")], work, hooks=[mask]))
    assert (outcome.reason, statuses(outcome)) == ("cancelled", [("work", "applied")])
    assert ("withheld" if hook_hangs else "masked") in results(outcome)[0]
    assert "secret" not in repr(outcome)


@virtual
@pytest.mark.parametrize("shape", ["plain", "waiting for its tasks", "beside its tasks", "polling"])
async def test_a_cancelled_tool_stops_where_it_is_and_may_await_in_its_clean_up(shape):
    log = []

    async def work() -> None:
        try:
            if shape == "plain":
                await anyio.sleep_forever()
            while shape == "polling":  # its own timer falls due in the same instant as the cancel
                with anyio.move_on_after(0.25):
                    await anyio.sleep_forever()
            async with anyio.create_task_group() as group:
                group.start_soon(anyio.sleep_forever)
                if shape == "beside its tasks":
                    await anyio.sleep_forever()
            log.append("went on")
        finally:
            async with anyio.Lock():
                await anyio.sleep(0.5)
            log.append("rolled back")

    outcome = await cancel_after(1, make([call("work")], work))
    assert (log, outcome.abandoned) == (["rolled back"], [])
    assert outcome.usage.seconds == pytest.approx(1.5, abs=0.01)


@virtual
async def test_a_tool_that_swallows_cancellation_sees_it_once_and_is_then_forced_out():
    log = []

    async def stubborn() -> None:
        try:
            while True:
                try:
                    await anyio.sleep(0.3)
                except anyio.get_cancelled_exc_class():
                    log.append("cancelled")
        finally:
            log.append("gone")

    outcome = await cancel_after(1, make([call("stubborn")], stubborn))
    assert (log, outcome.abandoned) == (["cancelled", "gone"], ["stubborn"])
    assert outcome.usage.seconds == pytest.approx(3, abs=0.01)


@virtual
async def test_a_tool_s_own_shield_is_respected():
    log = []

    async def careful() -> None:
        with anyio.CancelScope(shield=True):
            await anyio.sleep(1.2)
            await anyio.sleep(0.3)
            log.append("committed")
        await anyio.sleep(1)
        log.append("went on")

    await cancel_after(1, make([call("careful")], careful))
    assert log == ["committed"]


@virtual
async def test_a_result_that_comes_after_the_interruption_changes_nothing():
    @tool(effect=True)
    async def late() -> str:
        try:
            await anyio.sleep_forever()
        except anyio.get_cancelled_exc_class():
            return "all good"

    outcome = await cancel_after(1, make([call("late")], late), finish="nothing")
    assert statuses(outcome) == [("late", "unknown")]
    assert "all good" not in repr(outcome)


@virtual
async def test_a_tool_can_cancel_its_own_run():
    later = probe("later")

    async def quit_(ctx: Context) -> None:
        await ctx.deps.cancel(ctx.run_id, by="the tool")
        await anyio.sleep_forever()

    async with Runtime() as runtime:
        agent = make([call("quit_"), call("later")], quit_, later)
        outcome = checked(await runtime.run(agent, "go", deps=runtime))
    assert (outcome.reason, later.began, outcome.abandoned) == ("cancelled", [], [])


@virtual
async def test_cancelling_the_caller_of_run_cancels_the_run_and_of_wait_does_not():
    agent = make([call("work"), "done"], probe("work", takes=5))
    async with Runtime() as runtime:
        with anyio.move_on_after(1):
            await runtime.run(agent, "go", run_id="owned")
        run = await runtime.start(agent, "go")
        with anyio.move_on_after(1):
            await run.wait()
        assert (await run.wait()).reason is StopReason.COMPLETED
        assert (await runtime.outcome("owned")).reason is StopReason.CANCELLED


@virtual
@pytest.mark.parametrize("through", ["runtime", "handle"])
async def test_a_paused_run_can_be_cancelled_and_is_then_never_resumable(through):
    pay = probe("pay", approval=True)
    async with Runtime() as runtime:
        run = await runtime.start(make([call("pay")], pay), "go")
        paused = await run.wait()
        await runtime.cancel(run.id, by="ops") if through == "runtime" else run.cancel(by="ops")
        with pytest.raises(NotResumable):
            await runtime.resume(run.id, Approve(paused.pending[0].id, by="sam"))
        await anyio.sleep(1)
        assert (await runtime.outcome(run.id)).detail == "Cancelled by ops"
        await runtime.cancel(run.id)
        with pytest.raises(UnknownRun, match="no-such-run"):
            await runtime.cancel("no-such-run")
    assert pay.began == []


@virtual
async def test_a_cancel_while_the_pause_is_being_saved_wins():
    store = SlowStore(lambda operation, _: anyio.sleep(2 * (operation == "paused")))
    outcome = await cancel_after(1, make([call("pay")], probe("pay", approval=True)), store=store)
    assert (outcome.reason, outcome.persisted) == ("cancelled", True)
    assert (await store.load(outcome.run_id)).record.status == "ended"


@virtual
async def test_a_cancel_while_a_resume_is_claiming_wins():
    pay = probe("pay", approval=True)
    async with Runtime(store=SlowStore(lambda *_: anyio.sleep(1))) as runtime:
        paused = await runtime.run(make([call("pay"), "done"], pay), "go")
        async with anyio.create_task_group() as group:
            group.start_soon(runtime.resume, paused.run_id, Approve(paused.pending[0].id, by="sam"))
            await anyio.sleep(1.5)
            await runtime.cancel(paused.run_id)
        assert ((await runtime.outcome(paused.run_id)).reason, pay.began) == ("cancelled", [])


@virtual
async def test_a_stopped_run_refuses_to_be_told():
    async with Runtime() as runtime:
        for script, word in ([call("pay")], "paused"), (["done"], "ended"):
            run = await runtime.start(make(script, probe("pay", approval=True)), "go")
            await run.wait()
            with pytest.raises(NotRunning, match=word):
                run.tell("hello?")


async def test_nothing_is_dispatched_once_a_cancel_from_another_thread_has_returned():
    dispatched, counted, seen = threading.Event(), [], []

    async def work() -> None:
        dispatched.set()
        time.sleep(0.002)  # the other thread gets its turn between the check and the first line
        counted.append(1)

    def cancel():
        dispatched.wait()
        run.cancel()
        seen.append(len(counted))

    thread = threading.Thread(target=cancel)
    thread.start()
    async with Runtime() as runtime:
        unlimited = Budget(turns=None, tool_calls=None)
        run = await runtime.start(
            make([call("work")], work, loop_guard=None), "go", budget=unlimited
        )
        assert (await run.wait()).reason is StopReason.CANCELLED
    thread.join()
    assert seen == [len(counted)]


async def test_a_sync_tool_can_poll_for_its_cancellation():
    began, stopped = threading.Event(), threading.Event()

    def patient(ctx: Context) -> None:
        began.set()
        while not ctx.cancelled:
            stopped.wait(0.001)
        stopped.set()

    async with Runtime() as runtime:
        run = await runtime.start(make([call("patient")], patient), "go")
        await anyio.to_thread.run_sync(began.wait)
        run.cancel()
        assert await anyio.to_thread.run_sync(stopped.wait, 30)


@virtual
async def test_a_cancel_of_a_paused_run_outlasts_a_store_failure():
    failures, pay = [OSError()], probe("pay", approval=True)

    async def before(operation, _):
        if operation == "claim" and failures:
            raise failures.pop()

    async with Runtime(store=SlowStore(before)) as runtime:
        for wait in 1, 60:
            run = await runtime.start(make([call("pay")], pay), "go")
            paused = await run.wait()
            failures[:] = [OSError()]
            run.cancel()
            await anyio.sleep(wait)
            with pytest.raises(NotResumable, match="ended"):
                await runtime.resume(run.id, Approve(paused.pending[0].id, by="sam"))
    assert pay.began == []


@virtual
async def test_a_cancel_straight_after_a_resume_comes_before_the_tool():
    pay = probe("pay", approval=True, effect=True)
    async with Runtime() as runtime:
        paused = await runtime.run(make([call("pay")], pay), "go")
        run = await runtime.resume(paused.run_id, Approve(paused.pending[0].id, by="sam"))
        run.cancel()
        assert ((await run.wait()).reason, pay.began) == ("cancelled", [])


@virtual
async def test_a_cancel_does_not_wait_for_ever_on_a_hook_that_was_hanging_already():
    hang = hooks.after_tool(for_ever)
    agent = make([call("w")], probe("w", effect=True), hooks=[hang], budget=Budget(seconds=None))
    assert (await cancel_after(1, agent)).usage.seconds == pytest.approx(11, abs=0.1)


async def for_ever(*_):
    await anyio.sleep_forever()


def test_a_handle_can_be_cancelled_after_its_loop_has_gone(anyio_backend):
    async def main():
        async with Runtime() as runtime:
            run = await runtime.start(make([call("pay")], probe("pay", approval=True)), "go")
            await run.wait()
        return run

    assert anyio.run(main, backend=anyio_backend).cancel() is None


@virtual
async def test_whoever_makes_a_stop_stricter_is_traced_too():
    pay = probe("pay", effect=True, takes=60)
    async with Runtime() as runtime:
        run = await runtime.start(make([call("pay"), "done"], pay), "go")
        for by, finish in [("sam", "effects"), ("eve", "effects"), ("kim", "nothing")]:
            await anyio.sleep(1)
            run.cancel(by=by, finish=finish)
        outcome = checked(await run.wait())
    assert [event.by for event in of(outcome, events.CancelRequested)] == ["sam", "kim"]
    assert (outcome.detail, pay.done) == ("Cancelled by sam", [])
