"""`check_faults` passes a sound agent, and finds each kind of flaw in an unsound one."""

import gc
import logging
import sqlite3
import time
from contextlib import asynccontextmanager, closing, contextmanager

import anyio
import pytest

from checkrein import Agent, Approve, Context, Decline, Message, Wait, approvers, hooks, tool
from checkrein.models import Fallback, ModelError
from checkrein.testing import ScriptedModel, Trial, call, check_faults

pytestmark = pytest.mark.anyio
NUMBER = "+27 82 555 0147"
PAY = [call("pay", amount=5), "Paid."]


def paying(*policy, script=PAY, durable=True, trial=None, **options):
    """A setup whose `pay` tool has these options. The hooks get the world as `ctx.deps`."""

    def setup():
        world = []

        async def pay(amount: int) -> str:
            world.append(f"paid {amount}")
            await anyio.sleep(0)
            return "ok"

        model, tools = ScriptedModel(script), [tool(pay, **options)]
        agent = Agent("till", model=model, tools=tools, hooks=policy, durable=durable)
        return Trial(agent, "Pay", effects=lambda: world, deps=world, **trial or {})

    return setup


async def report_of(setup, **options):
    with pytest.raises(AssertionError) as failure:
        await check_faults(setup, **options)
    return str(failure.value)


@pytest.mark.parametrize("durable", [True, False])
@pytest.mark.long(keep=1)
async def test_a_sound_agent_passes_every_fault(durable):
    worlds = []

    def setup():
        worlds.append(sent := [])

        async def look_up(name: str) -> str:
            await anyio.sleep(0)
            return f"{name} is on {NUMBER}"

        @tool(effect=True, approval=True)
        def text(to: str) -> None:
            sent.append(to)

        @hooks.before_tool
        def polite(call, ctx):
            return None

        script = [[call("look_up", name="a"), call("look_up", name="b")]]
        script += [call("text", to="[redacted-1]"), "Sent."]
        policy = [polite, hooks.redact(hooks.PHONES, restore_for=["text"])]
        model = ScriptedModel(script)
        agent = Agent("desk", model=model, tools=[look_up, text], hooks=policy, durable=durable)
        return Trial(agent, "Text them", effects=lambda: sent, secrets=[NUMBER], owner="ada")

    report = await check_faults(setup)
    assert report.startswith("No flaws in") and len(worlds) > 35
    assert all(f" {why}" in report for why in ("cancelled", "completed", "effect_unknown"))
    assert ("crashed" in report) is not durable
    assert {tuple(world) for world in worlds} == {(), (NUMBER,)}


async def test_a_tool_that_is_not_marked_as_an_effect():
    assert (await report_of(paying())).splitlines()[2:6] == [
        "Repeated effect: 'paid 5'",
        "  with a crash at the end of pay; ran again: tool pay (not marked effect=True)",
        "  with a timeout at the end of pay; ran again: tool pay (not marked effect=True)",
        "  with a crash at the write of progress (#4); "
        "ran again: tool pay (not marked effect=True)",
    ]


@pytest.mark.parametrize("repeat", ["safe", "allowed"])
async def test_a_repeat_that_the_world_does_not_bear(repeat):
    report = await report_of(paying(effect=True, repeat=repeat, durable=False))
    assert f'a timeout at the end of pay; ran again: tool pay (repeat="{repeat}")' in report


@pytest.mark.long
async def test_a_service_that_deduplicates_may_be_safe_and_the_script_keeps_its_place():
    answers = []

    def setup():
        paid = {}

        @tool(effect=True, repeat="safe")
        async def pay(amount: int, ctx: Context) -> None:
            paid[ctx.idempotency_key] = amount

        @hooks.before_state_change
        async def note(change, ctx):
            if change.reason == "completed":
                answers.append(sorted(paid.values()))

        model = ScriptedModel([call("pay", amount=5), call("pay", amount=6), "Paid."])
        agent = Agent("till", model=model, tools=[pay], hooks=[note], durable=True)
        return Trial(agent, "Pay", effects=paid.values)

    await check_faults(setup)
    assert answers and all(answer == [5, 6] for answer in answers)


@pytest.mark.parametrize("honest", [True, False])
@pytest.mark.long(keep=3)
async def test_a_verify_function_that_misses_the_effect(honest):
    setup = paying(effect=True, verify=lambda call, ctx: honest and bool(ctx.deps))
    if honest:
        assert "effect_unknown" in await check_faults(setup)  # a crash before it began
    else:
        assert "with a timeout at the end of pay" in await report_of(setup)


@pytest.mark.long(keep=1)
async def test_a_hook_with_a_side_effect():
    @hooks.before_tool
    async def notify(call, ctx):
        ctx.deps.append("notified")

    report = await report_of(paying(notify, effect=True))
    assert "Repeated effect: 'notified'" in report and "'paid 5'" not in report
    assert "ran again: before_tool hook notify" in report
    assert "with no fault; ran again" in await report_of(paying(notify, effect=True, approval=True))


async def test_what_an_agent_keeps_in_memory_is_lost_in_a_crash():
    def setup():
        world = []

        def build():
            done = set()

            async def pay(amount: int) -> None:
                if amount not in done:
                    done.add(amount)
                    world.append(amount)

            return Agent("till", model=ScriptedModel(PAY), tools=[pay], durable=True)

        return Trial(build, "Pay", effects=lambda: world)

    report = await report_of(setup)
    assert "with a crash at the end of pay" in report and "timeout" not in report


@pytest.mark.long(keep=1)
async def test_a_dead_host_runs_nothing_more_and_is_waited_for():
    ends = []

    def setup():
        world = []
        ends.append(seen := [])

        def pay(amount: int) -> None:
            time.sleep(0.01)
            world.append(amount)

        async def look() -> None:
            await anyio.sleep(0.003)

        @hooks.after_state_change
        async def note(change, ctx):
            if change.kind == "end":
                seen.append(change.reason)

        model = ScriptedModel([[PAY[0], call("look")], "Paid."])
        agent = Agent("till", model=model, tools=[pay, look], hooks=[note], durable=True)
        return Trial(agent, "Pay", effects=lambda: world)

    assert "Repeated effect: 5" in await report_of(setup)
    assert max(map(len, ends)) == 1


def delegating(durable, **options):
    """A child, or a durable grandchild, texts a redacted number, once a person has approved."""

    def setup():
        sent, judged = [], []

        async def look_up() -> str:
            return NUMBER

        @tool(approval=True, **options)
        async def text(to: str) -> None:
            sent.append(to)

        @hooks.after_tool
        async def shared(result, ctx):
            judged.append(result.call.id)
            assert judged.count(result.call.id) == 1 or durable

        model = ScriptedModel([call("look_up"), call("text", to="[redacted-1]"), "Sent."])
        agent = Agent("texter", model=model, tools=[look_up, text], hooks=[shared])
        for name in ("middle", "top") if durable else ("top",):
            model = ScriptedModel([call(agent.name, task="Text them"), "Done."])
            policy = [shared, hooks.redact(hooks.PHONES, restore_for="text")] * (name == "top")
            agent = Agent(name, model=model, tools=[agent.as_tool()], hooks=policy, durable=durable)
        return Trial(agent, "Go", effects=lambda: sent, secrets=[NUMBER])

    return setup


@pytest.mark.long
async def test_sound_sub_agents_pass():
    assert (await check_faults(delegating(True, effect=True))).startswith("No flaws")


@pytest.mark.long
async def test_a_flaw_in_a_sub_agent():
    report = await report_of(delegating(False))
    assert report.startswith("1 flaw in") and "with a timeout at the end of text" in report


ORDERS = []


@tool(isolation="process")
def order(amount: int) -> None:
    ORDERS.append(amount)


def order_later(amount: int):
    async def later():
        ORDERS.append(amount)

    return later()


@pytest.mark.filterwarnings("ignore:coroutine .* was never awaited")  # from an abandoned thread
@pytest.mark.parametrize("ordering", [order, tool(order_later, name="order")])
@pytest.mark.long(keep=2)
async def test_other_kinds_of_tool_and_model_are_reached(ordering):
    def setup():
        ORDERS.clear()
        down = ScriptedModel([ModelError("down")])
        model = Fallback(down, ScriptedModel([call("order", amount=5), "Done."]))
        return Trial(Agent("shop", model=model, tools=[ordering]), "Go", effects=lambda: ORDERS)

    assert "Repeated effect: 5\n  with a timeout at the end of order" in await report_of(setup)
    gc.collect()


def leaking(function, *secrets):
    model = ScriptedModel([call(function.__name__), "Done."])
    agent = Agent("desk", model=model, tools=[function], hooks=[hooks.redact(hooks.PHONES)])
    return lambda: Trial(agent, "Go", secrets=secrets)


async def test_a_secret_that_the_patterns_miss():
    async def look_up() -> dict[str, str]:
        return {"phone": NUMBER, "code": 'open "sesame"'}

    report = await report_of(leaking(look_up, NUMBER, 'open "sesame"'))
    assert report.splitlines()[2:4] == [
        """Leaked secret: 'open "sesame"' reached the model, the trace, the store, the outcome""",
        "  with no fault",
    ]
    assert report.startswith("1 flaw in") and NUMBER not in report


async def test_a_secret_that_is_logged_only_when_a_call_is_cancelled():
    async def ring() -> None:
        try:
            await anyio.sleep(0.001)
        except BaseException:
            logging.getLogger("shop").debug("Gave up", extra={"number": NUMBER})
            raise

    root = logging.getLogger()
    before = root.level, root.handlers[:]
    report = await report_of(leaking(ring, NUMBER))
    assert f"{NUMBER!r} reached the logs\n  with a cancel at the start of ring" in report
    assert (root.level, root.handlers) == before


async def test_a_hook_that_breaks_the_history():
    @hooks.before_model
    async def trim(request, ctx):
        request.messages[:] = request.messages[-1:]

    assert "Unpaired history" in await report_of(paying(trim, effect=True))


@pytest.mark.virtual_time
async def test_a_run_that_hangs_after_a_crash():
    def setup():
        locks = set()

        async def lock() -> None:
            while locks:
                await anyio.sleep(1)
            locks.add("held")

        model = ScriptedModel([call("lock"), "Done."])
        return Trial(Agent("lock", model=model, tools=[lock], durable=True), "Go")

    report = await report_of(setup)
    assert "Never ended: time ran out in tool lock" in report
    assert "with a crash at the end of lock" in report


@pytest.mark.virtual_time
async def test_a_run_that_hangs_with_no_fault_is_tried_no_further():
    agent = Agent("mute", model=ScriptedModel(lambda request: anyio.sleep_forever()))
    report = await report_of(lambda: Trial(agent, "Go"))
    assert report.startswith("1 flaw in 0 trials") and "model call 1 of mute" in report


async def test_decisions_are_the_user_s_to_give():
    def setup(decide):
        paid = []

        @tool(effect=True, approval=True)
        async def pay(amount: int) -> None:
            paid.append(amount)

        rules = [approvers.role("clerk")]
        agent = Agent("till", model=ScriptedModel(PAY), tools=[pay], approvers=rules)
        return Trial(agent, "Pay", decide=decide, history=[Message("user", "Hello")])

    yes = await check_faults(lambda: setup(lambda p: Approve(p.id, by="kim", roles=["clerk"])))
    no = await check_faults(lambda: setup(lambda p: Decline(p.id, by="kim", roles=["clerk"])))
    assert "completed" in yes and "escalated_to_person" in no and "completed" not in no


@pytest.mark.long(keep=1)
async def test_a_world_may_be_set_up_and_torn_down_in_any_way():
    opened = []

    @contextmanager
    def plain():
        with closing(sqlite3.connect(":memory:", check_same_thread=False)) as db:
            opened.append(db)
            db.execute("create table paid (amount)")

            @tool(effect=True)
            def pay(amount: int) -> None:
                db.execute("insert into paid values (?)", [amount])

            async def rows():
                return db.execute("select * from paid")

            yield Trial(Agent("till", model=ScriptedModel(PAY), tools=[pay]), "Pay", effects=rows)
        opened.remove(db)

    @asynccontextmanager
    async def managed():
        with plain() as trial:
            yield trial

    async def awaited():
        return paying(effect=True)()

    for setup in plain, managed, awaited:
        assert (await check_faults(setup)).startswith("No flaws")
    assert opened == []


async def test_a_check_that_could_find_nothing_fails():
    misspelt = paying(effect=True, script=[call("pya", amount=5), "Paid."])
    assert "listed nothing" in (report := await report_of(misspelt)) and "'pya'" in report
    assert "ended model_failed" in await report_of(paying(script=[ValueError("down")]))


async def test_bad_input_is_refused_by_name():
    used = paying(effect=True)()
    with pytest.raises(ValueError, match="setup must make a fresh one"):
        await check_faults(lambda: used)
    with pytest.raises(TypeError, match="setup must be a function"):
        await check_faults(used)
    with pytest.raises(TypeError, match="setup must give a Trial, not NoneType"):
        await check_faults(lambda: None)
    with pytest.raises(TypeError, match="effects must be a function"):
        Trial(None, "Go", effects=[])
    with pytest.raises(ValueError, match="A secret needs 6 characters"):
        Trial(None, "Go", secrets=["1234"])
    with pytest.raises(TypeError, match="secret"):
        await check_faults(paying(trial={"secret": "misspelt"}))


@pytest.mark.parametrize("effect", [True, False])
@pytest.mark.long(keep=3)
async def test_a_job_that_waits_is_answered_and_is_repeated_unless_it_is_an_effect(effect):
    def setup():
        jobs = []

        async def build() -> Wait:
            jobs.append("build")
            await anyio.sleep(0)
            return Wait("building")

        model = ScriptedModel([call("build"), "Built."])
        agent = Agent("ci", model=model, tools=[tool(build, effect=effect)], durable=True)
        return Trial(agent, "Build", effects=lambda: jobs)

    if effect:
        assert " completed" in await check_faults(setup)
    else:
        assert "build" in await report_of(setup)


async def test_a_preview_that_changes_the_world_is_found():
    def setup():
        held = []

        async def preview(made, ctx):
            held.append("a seat")
            return "It books a seat."

        async def book() -> None:
            pass

        tools = [tool(book, effect=True, approval=True, preview=preview)]
        agent = Agent("test", model=ScriptedModel([call("book"), "done"]), tools=tools)
        return Trial(agent, "go", effects=lambda: held)

    with pytest.raises(AssertionError, match=r"book\.preview"):
        await check_faults(setup)
