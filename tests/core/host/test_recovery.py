"""Hosts that die, freeze or leave, on a virtual clock. test_processes.py kills real ones."""

import math

import anyio
import pytest

from checkrein import (
    Agent,
    Approve,
    Budget,
    Decline,
    NotResumable,
    Runtime,
    StopReason,
    events,
    hooks,
    tool,
)
from checkrein.models import RawCall, Reply, Tokens
from checkrein.stores import MemoryStore, StoreError
from checkrein.testing import call
from support import (
    VIRTUAL,
    SlowStore,
    approve_all,
    checked,
    make,
    of,
    play,
    probe,
    results,
    statuses,
)
from support.dying import Link, by_results, dying, ledger, recovered

pytestmark = VIRTUAL


@pytest.mark.parametrize("durable", [True, False])
@pytest.mark.long
async def test_a_death_at_any_write_repeats_nothing_and_ends_with_the_true_reason(durable):
    seen = set()
    for fatal in range(60):
        store, count = MemoryStore(), iter(range(1000))
        link = Link(store, lambda *_, count=count, fatal=fatal: next(count) == fatal)
        read, send = probe("read"), probe("send", effect=True)
        pay, peek = probe("pay", effect=True, approval=True), probe("peek", approval=True)
        script = by_results(
            call("read"), call("send"), call("pay"), call("peek"), call("send", n=1), "done"
        )
        agent = make(script, read, send, pay, peek, durable=durable, budget=Budget(turns=8))
        async with dying(agent, link) as first:
            with anyio.move_on_after(5):
                outcome = await first.run(agent, "go", run_id="r")
                while outcome.pending:
                    outcome = await approve_all(first, outcome)
        if await store.load("r") is None:
            assert agent.model.requests == []
            continue
        await recovered(agent, store)
        async with Runtime([agent], store=store) as second:
            outcome = await second.outcome("r")
            while outcome.pending:
                outcome = await approve_all(second, outcome)
        assert (len(set(send.began)), pay.began[1:], peek.began[1:]) == (len(send.began), [], [])
        listed = {
            (e.tool, e.arguments["n"] if e.arguments else 0): e.status for e in outcome.effects
        }
        happened = {("send", n) for n in send.began} | {("pay", n) for n in pay.began}
        assert (
            {effect for effect in listed if listed[effect] == "applied"} <= happened <= set(listed)
        )
        assert (outcome.reason == "effect_unknown") == ("unknown" in listed.values())
        assert len(agent.model.requests) <= outcome.usage.turns or outcome.reason != "completed"
        if outcome.reason == "completed":
            assert (send.began, pay.began) == ([0, 1], [0])
        seen.add(outcome.reason)
    assert not link.cut_at(None, None) and next(count) < fatal, "the writes were not all tried"
    assert seen == {"completed", "effect_unknown"} | (set() if durable else {"crashed"})


async def test_a_run_that_is_not_durable_is_closed_with_its_effects_and_usage():
    store, send = MemoryStore(), probe("send", effect=True, cost=2)
    agent = make([call("send", n=4), call("hang")], send, probe("hang", takes=math.inf))
    async with dying(agent, Link(store)) as first:
        await first.start(agent, "go")
    async with Runtime(store=store) as stranger:
        (outcome,) = [checked(await run.wait()) for run in await stranger.recover()]
    assert (outcome.reason, statuses(outcome)) == (StopReason.CRASHED, [("send", "applied")])
    assert (outcome.effects[0].arguments, outcome.usage.turns) == ({"n": 4}, 2)


async def test_a_durable_run_waits_for_a_host_that_has_its_agent_and_keeps_what_it_was_told():
    store, quick, calls = MemoryStore(), probe("quick"), []

    async def slow() -> str:
        calls.append(1)
        await anyio.sleep(math.inf if len(calls) == 1 else 0)
        return "at last"

    script = [[call("quick"), call("slow"), RawCall("quick", '{"n"')], "done"]
    agent = make(script, quick, slow, durable=True)
    async with dying(agent, Link(store)) as first:
        run = await first.start(agent, "go")
        await anyio.sleep(1)
        run.tell("hurry")
    assert await recovered(Agent("other", model=agent.model), store) == []
    (outcome,) = await recovered(agent, store)
    assert (outcome.output, results(outcome)[:2], quick.began) == ("done", ["ok", "at last"], [0])
    assert (outcome.messages[-2].content, outcome.usage.tool_calls) == ("hurry", 4)


async def test_crashes_cannot_buy_more_turns():
    store, agent = (
        MemoryStore(),
        make(lambda _: anyio.sleep_forever(), durable=True, budget=Budget(turns=3)),
    )
    async with dying(agent, Link(store)) as host:
        await host.start(agent, "go")
    for _ in range(2):
        async with dying(agent, Link(store)) as host:
            await host.recover()
    (outcome,) = await recovered(agent, store)
    assert (outcome.limit, len(agent.model.requests), outcome.usage.tokens > 0) == (
        "turns",
        3,
        True,
    )


async def test_a_live_host_keeps_its_run_through_a_tool_longer_than_the_lease():
    store, work = MemoryStore(), probe("work", effect=True, takes=100)
    agent = make([call("work"), "done"], work, durable=True)
    async with Runtime(store=store, lease=2) as first, Runtime([agent], store=store) as second:
        run = await first.start(agent, "go")
        for _ in range(30):
            await anyio.sleep(3)
            assert await second.recover() == []
        with pytest.raises(NotResumable, match="claimed"):
            await second.resume(run.id)
        assert ((await run.wait()).output, work.began) == ("done", [0])


@pytest.mark.parametrize("landed", [False, True])
async def test_a_frozen_host_that_wakes_writes_nothing_and_starts_no_effect(landed):
    store, send = MemoryStore(), probe("send", effect=True)
    link = Link(store, lambda write, now: write.intent is not None and now == landed)
    agent = make(by_results(call("send"), "done"), send, durable=True)
    async with Runtime(store=link, lease=2) as frozen:
        run = await frozen.start(agent, "go")
        await anyio.sleep(5)
        (outcome,) = await recovered(agent, store)
        link.cut, link.cut_at = False, lambda *_: False
        late = checked(await run.wait())
        assert (late.reason, late.persisted, "taken the run over" in late.detail) == (
            "crashed",
            False,
            True,
        )
        assert (await frozen.run(make(["alive"]), "go")).persisted
    assert (outcome.reason, send.began) == (
        ("effect_unknown", []) if landed else ("completed", [0])
    )
    assert await ledger(store, run.id) == outcome.trace


async def test_a_host_that_wakes_while_another_has_its_run_is_fenced_off():
    store, wait, send = MemoryStore(), probe("wait", takes=6), probe("send", effect=True)
    link = Link(store, lambda write, landed: bool(wait.done) and not landed)
    agent = make(by_results(call("wait"), call("send"), "done"), wait, send, durable=True)
    async with Runtime(store=link, lease=2) as first, Runtime([agent], store=store) as second:
        run = await first.start(agent, "go")
        await anyio.sleep(9)
        (taken,) = await second.recover()
        link.cut, link.cut_at = False, lambda *_: False
        assert ((await run.wait()).reason, send.began) == ("crashed", [])
        assert ((await taken.wait()).output, send.began) == ("done", [0])


async def test_a_host_whose_lease_lapsed_goes_on_if_nobody_took_over():
    send = probe("send", effect=True)
    link, agent = (
        Link(MemoryStore()),
        make([call("wait"), call("send"), "done"], send, probe("wait", takes=9)),
    )
    async with Runtime(store=link, lease=2) as runtime:
        run = await runtime.start(agent, "go")
        await anyio.sleep(1)
        link.cut = True
        await anyio.sleep(5)
        link.cut = False
        assert ((await run.wait()).output, send.began) == ("done", [0])


async def test_an_approval_can_be_given_again_after_its_host_died():
    store, pay = MemoryStore(), probe("pay", effect=True, approval=True)
    agent = make([call("pay"), "done"], pay)
    async with dying(agent, Link(store, lambda write, _: write.intent is not None)) as first:
        paused = await first.run(agent, "go")
        await first.resume(paused.run_id, Approve(paused.pending[0].id, by="sam"))
    async with Runtime([agent], store=store) as second:
        for other in {"call_id": "other"}, {"call_id": paused.pending[0].id, "arguments": {"n": 1}}:
            with pytest.raises(NotResumable, match="not pending"):
                await second.resume(paused.run_id, Approve(by="sam", **other))
        outcome = await approve_all(second, paused)
    assert (outcome.output, pay.began, len(of(outcome, events.ApprovalDecided))) == ("done", [0], 1)


async def test_the_ledger_never_has_a_decision_that_the_checkpoint_lacks():
    class LosesCheckpoints(Link):
        parts = Link.parts

        async def write(self, writes):
            if writes[0].record is not None:
                await anyio.sleep(1)  # long enough for the events to be written on their own
                self.cut = True
            return await super().write(writes)

    store, pay = MemoryStore(), probe("pay", effect=True, approval=True)
    agent = make(by_results(call("pay"), "done"), pay)
    paused = await play(agent, store=store)
    async with dying(agent, LosesCheckpoints(store)) as first:
        with anyio.move_on_after(2):
            await first.resume(paused.run_id, Decline(paused.pending[0].id, by="kim", stop=False))
    (again,) = await recovered(agent, store)
    assert again.pending == paused.pending
    assert of(again, events.ApprovalDecided) == []


@pytest.mark.parametrize(("found", "reason"), [(True, "completed"), (False, "effect_unknown")])
async def test_verify_can_confirm_an_effect_that_a_lost_host_had_in_flight(found, reason):
    async def verify(call, ctx):
        return found

    store, send = MemoryStore(), probe("send", effect=True, takes=math.inf, verify=verify)
    agent = make([call("send"), "done"], send, durable=True)
    async with dying(agent, Link(store)) as first:
        await first.start(agent, "go")
    (outcome,) = await recovered(agent, store)
    assert (outcome.reason, send.began) == (reason, [0])
    assert [entry.status for entry in await store.effects(outcome.run_id)] == [
        outcome.effects[0].status
    ]


async def test_a_recovered_effect_is_not_retried_past_an_approval_that_a_deploy_has_added():
    async def verify(call, ctx):
        return True

    store, script = MemoryStore(), [call("send"), "done"]
    options = {"effect": True, "repeat": "safe", "verify": verify}
    agent = make(script, probe("send", takes=math.inf, **options), durable=True)
    async with dying(agent, Link(store)) as first:
        await first.start(agent, "go")

    async def once_more(result, ctx):
        return hooks.Retry()

    send = probe("send", approval=True, **options)
    deployed = make(script, send, durable=True, hooks=[hooks.after_tool(once_more)])
    (outcome,) = await recovered(deployed, store)
    assert (outcome.reason, send.began) == ("awaiting_approval", [])


async def test_a_hook_may_retry_a_recovered_effect_while_the_rest_of_its_batch_is_vetted():
    async def was_applied(call, ctx):
        return True

    @hooks.after_tool
    async def once_more(result, ctx):
        return hooks.Retry() if "a check shows" in result.content else None

    @hooks.before_tool
    async def slowly(call, ctx):
        await anyio.sleep(0.1)

    store = MemoryStore()
    valve = probe("valve", effect=True, repeat="safe", verify=was_applied)
    script = [[call("valve"), call("read")], "done"]
    agent = make(script, valve, probe("read"), hooks=[once_more, slowly], durable=True)
    async with dying(agent, Link(store, lambda write, landed: bool(write.results))) as first:
        await first.start(agent, "go")
    (outcome,) = await recovered(agent, store)
    assert (outcome.reason, valve.done) == (StopReason.COMPLETED, [0, 0])


async def test_a_crash_does_not_revive_a_cancelled_run():
    store, later = MemoryStore(), probe("later")
    work = probe("work", effect=True, repeat="safe", takes=math.inf)
    agent = make([call("work"), call("later")], work, later, durable=True)
    async with dying(agent, Link(store)) as first:
        run = await first.start(agent, "go")
        await anyio.sleep(1)
        run.cancel(by="ops")
    (outcome,) = await recovered(agent, store)
    assert (outcome.detail, statuses(outcome)) == ("Cancelled by ops", [("work", "unknown")])


async def test_leaving_keeps_a_durable_run_and_lets_its_effect_finish():
    store, send, ended = MemoryStore(), probe("send", effect=True, takes=3), []

    @hooks.after_state_change
    async def note(change, ctx):
        ended.extend([change.reason] * (change.kind == "end"))

    agent = make([call("send"), "done"], send, durable=True, hooks=[note])
    async with Runtime(store=store) as first:
        run = await first.start(agent, "go")
        await anyio.sleep(1)
    assert "kept for Runtime.recover" in checked(await run.wait()).detail
    (outcome,) = await recovered(agent, store)
    assert (outcome.output, send.done, ended) == ("done", [0], ["completed"])


@pytest.mark.parametrize("holder", ["alive", "dead", "about to act", "about to pause"])
async def test_a_cancel_from_another_host(holder):
    store, send = MemoryStore(), probe("send", effect=True, approval=holder == "about to pause")
    wait = probe("wait", takes=1.05 if holder.startswith("about") else math.inf)
    agent = make([call("wait"), call("send")], wait, send, hooks=[hooks.redact("secret")])
    link = Link(store)
    async with (
        Runtime(store=link, lease=2, shutdown_timeout=0) as first,
        Runtime(store=store) as other,
    ):
        run = await first.start(agent, "go")
        await anyio.sleep(1.01)
        link.cut = holder == "dead"
        await anyio.sleep(5 * link.cut)
        began = anyio.current_time()
        await other.cancel(run.id, by="ops", reason="secret")
        await anyio.sleep(0.1)
        outcome = await other.outcome(run.id)
        assert anyio.current_time() - began < 1
        link.cut = False
    assert (outcome.reason, outcome.detail[:27], send.began) == (
        "cancelled",
        "Cancelled by ops: [withheld",
        [],
    )
    assert "secret" not in repr([await store.load(run.id), await store.events(run.id)])


async def test_of_two_hosts_that_start_one_id_only_one_does():
    store, work, started = SlowStore(lambda *_: anyio.sleep(0.1)), probe("work"), []

    async def start(runtime):
        try:
            started.append(
                (await runtime.run(make([call("work"), "done"], work), "go", run_id="r")).output
            )
        except ValueError as error:
            started.append(str(error))

    async with (
        Runtime(store=store) as one,
        Runtime(store=store) as two,
        anyio.create_task_group() as group,
    ):
        group.start_soon(start, one)
        group.start_soon(start, two)
    assert (sorted(started), work.began) == (["There is a run 'r' already", "done"], [0])


async def test_the_ledger_follows_a_live_run_and_has_an_approval_before_its_tool_starts():
    store, seen = MemoryStore(), []

    @tool(approval=True)
    async def peek() -> None:
        seen.extend(await ledger(store, "r"))

    agent = make([call("wait"), call("peek"), "done"], probe("wait", takes=5), peek)
    async with Runtime(store=store) as runtime:
        run = await runtime.start(agent, "go", run_id="r")
        await anyio.sleep(1)
        assert (await ledger(store, "r"))[-1].tool == "wait"
        outcome = await approve_all(runtime, await run.wait())
    assert [event.by for event in seen if isinstance(event, events.ApprovalDecided)] == ["sam"]
    assert await ledger(store, "r") == outcome.trace


async def test_checkpoints_are_written_only_where_a_resume_needs_one():
    kept = []

    async def before(operation, write):
        if operation in ("running", "paused", "ended"):
            kept.append(b'"state"' in write.record.data)

    script = [call("work", n=n) for n in range(5)]
    async with Runtime(store=SlowStore(before)) as runtime:
        await runtime.run(make([*script, "done"], probe("work")), "go")
    assert kept == [False, False]


async def test_an_ending_that_could_not_be_written_is_written_later():
    failures = [OSError()] * 3

    async def before(operation, _):
        if operation == "ended" and failures:
            raise failures.pop()

    async with Runtime(store=SlowStore(before)) as runtime:
        outcome = await runtime.run(make(["done"]), "go")
        await anyio.sleep(10)
        assert (outcome.persisted, (await runtime.outcome(outcome.run_id)).output) == (
            False,
            "done",
        )


async def test_a_claim_that_lands_without_an_answer_can_be_made_again():
    class Forgetful(MemoryStore):
        failures = 1

        async def claim(self, *arguments):
            token = await super().claim(*arguments)
            self.failures -= 1
            if self.failures == 0:
                raise OSError("connection lost")
            return token

    pay = probe("pay", approval=True)
    async with Runtime(store=Forgetful()) as runtime:
        paused = await runtime.run(make([call("pay"), "done"], pay), "go")
        with pytest.raises(OSError, match="connection lost"):
            await approve_all(runtime, paused)
        await anyio.sleep(1)
        assert ((await approve_all(runtime, paused)).output, pay.began) == ("done", [0])


async def leave_after(seconds, agent, store):
    async with Runtime([agent], store=store) as runtime:
        await runtime.recover() or await runtime.start(agent, "go", run_id="r")
        await anyio.sleep(seconds)
    return await runtime.outcome("r")


async def test_a_placeholder_in_an_effect_s_result_keeps_its_value_after_a_crash():
    store, paid = MemoryStore(), []

    async def pay(to: str) -> None:
        paid.append(to)

    tools = probe("open", effect=True, returns="ACC-111"), probe("other", returns="ACC-999"), pay
    script = by_results(call("open"), call("other"), call("pay", to="[redacted-1]"), "done")
    secrecy = hooks.redact(r"ACC-\d+", restore_for=["pay"])
    agent = make(script, *tools, hooks=[secrecy], durable=True)
    async with dying(agent, Link(store, lambda write, landed: landed and write.results)) as first:
        await first.start(agent, "go")
    await recovered(agent, store)
    assert paid == ["ACC-111"]


@pytest.mark.parametrize("host", ["leaves", "dies"])
async def test_a_verdict_on_an_effect_s_result_is_not_lost_with_the_host(host):
    @hooks.after_tool
    async def fraud(result, ctx):
        await anyio.sleep(2 if host == "leaves" else math.inf)
        return hooks.HandOver("fraud")

    store, send = MemoryStore(), probe("send", effect=True)
    agent = make([call("send", n=1), call("send", n=2)], send, hooks=[fraud], durable=True)
    if host == "leaves":
        assert (await leave_after(1, agent, store)).reason == "escalated_to_person"
    else:
        async with dying(agent, Link(store)) as first:
            await first.start(agent, "go")
        assert [outcome.reason for outcome in await recovered(agent, store)] == ["crashed"]
    assert send.began == [1]


async def test_restarts_lose_no_spending_and_run_an_interrupted_read_again():
    store, read = MemoryStore(), probe("read", takes=5)
    agent = make([Reply("", [call("read")], Tokens(900, 100)), "done"], read, durable=True)
    for _ in range(3):
        assert await leave_after(1, agent, store) is None
    (outcome,) = await recovered(agent, store)
    assert (results(outcome), outcome.usage.tool_calls, len(read.began)) == (["ok"], 4, 4)
    assert outcome.usage.tokens == sum(e.tokens for e in of(outcome, events.ModelReplied))


async def test_a_decline_survives_a_crash_in_an_end_hook():
    hangs = [1]

    @hooks.before_state_change
    async def slow(change, ctx):
        if change.kind == "end" and hangs:
            await anyio.sleep(hangs.pop() * 9)

    store, pay = MemoryStore(), probe("pay", approval=True)
    agent = make([call("pay")], pay, hooks=[slow])
    async with dying(agent, Link(store)) as first:
        paused = await first.run(agent, "go")
        await first.resume(paused.run_id, Decline(paused.pending[0].id, by="kim"))
    assert [outcome.detail for outcome in await recovered(agent, store)] == ["kim declined pay"]


async def test_a_host_does_not_recover_a_run_whose_ending_it_has_yet_to_store():
    down = []

    async def before(operation, _):
        if down and operation not in ("load", "claim"):
            raise OSError

    store, send = SlowStore(before), probe("send", effect=True)
    agent = make([call("wait"), call("send")], probe("wait", takes=5), send, durable=True)
    async with Runtime([agent], store=store) as runtime:
        run = await runtime.start(agent, "go")
        await anyio.sleep(1)
        down.append(True)
        run.cancel()
        assert not (await run.wait()).persisted
        await store.renew((await store.load(run.id)).host, 0)
        assert await runtime.recover() == []
        with pytest.raises(StoreError, match="was not started"):
            await runtime.start(agent, "go", run_id="new")
        down.clear()
        await anyio.sleep(10)
        assert ((await runtime.outcome(run.id)).reason, send.began) == ("cancelled", [])


async def test_a_takeover_that_fails_half_way_is_finished_later():
    class Flaky(MemoryStore):
        failures = 1

        async def effects(self, run_id):
            self.failures -= 1
            if self.failures == 0:
                raise StoreError("down")
            return await super().effects(run_id)

    store, agent = Flaky(), make([call("w"), "done"], probe("w", takes=2), durable=True)
    await leave_after(1, agent, store)
    async with Runtime([agent], store=store) as runtime:
        assert await runtime.recover() == []
        await anyio.sleep(10)
        assert (await runtime.outcome("r")).output == "done"


async def test_a_takeover_that_lands_during_shutdown_leaves_the_run_for_the_next():
    store = SlowStore(lambda operation, _: anyio.sleep(operation == "claim"))
    agent = make([call("w"), "done"], probe("w", takes=20), durable=True)
    await leave_after(1, agent, store)
    async with Runtime([agent], store=store) as runtime:
        with anyio.move_on_after(0.5):
            await runtime.recover()
    assert [outcome.output for outcome in await recovered(agent, store)] == ["done"]


async def test_a_result_whose_write_failed_goes_with_the_ending():
    async def before(operation, _):
        if operation == "result":
            raise OSError

    store = SlowStore(before)
    async with Runtime(store=store) as runtime:
        outcome = await runtime.run(make([call("w")], probe("w", effect=True)), "go")
    assert [entry.status for entry in await store.effects(outcome.run_id)] == ["applied"]


async def test_a_tool_that_is_no_longer_an_effect_still_needs_its_approval():
    store, gate = MemoryStore(), probe("gate", approval=True)
    script = [call("pay"), call("gate"), call("pay"), "done"]
    async with Runtime(store=store) as runtime:
        paused = await runtime.run(make(script, probe("pay", effect=True), gate), "go")
    pay = probe("pay", approval=True)
    async with Runtime([make(script, pay, gate)], store=store) as runtime:
        assert ((await approve_all(runtime, paused)).pending[0].tool, pay.began) == ("pay", [])


@pytest.mark.parametrize("how", ["died", "shut down"])
async def test_a_call_that_was_cut_short_and_is_never_made_again_is_unknown(how):
    store, slow = MemoryStore(), probe("slow", takes=60)
    agent = make([call("slow"), "done"], slow, durable=True)
    async with dying(agent, Link(store)) if how == "died" else Runtime(store=store) as first:
        run = await first.start(agent, "go")
        await anyio.sleep(1)
    async with Runtime([agent], store=store) as second:
        await second.cancel(run.id, by="sam")
    finished = [e for e in await ledger(store, run.id) if isinstance(e, events.ToolFinished)]
    assert ([event.status for event in finished], slow.began) == (["unknown"], [0])
