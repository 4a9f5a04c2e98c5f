"""What a load test measures, on a virtual clock, where the right figures are known exactly."""

import datetime
import decimal
import enum
import random
import uuid
from collections import Counter
from contextlib import AsyncExitStack
from dataclasses import dataclass
from typing import Annotated, Literal
from xml.etree import ElementTree

import anyio
import httpx2
import msgspec
import openai
import pytest

from checkrein import Agent, Budget, StopReason, Wait, approvers, tool
from checkrein.models import Fallback
from checkrein.testing import ScriptedModel, call
from checkrein_adapters._load import authoring
from checkrein_adapters._load.examples import example_of
from checkrein_adapters._load.histogram import Histogram
from checkrein_adapters._load.script import Call, Latency, Script, Step
from checkrein_adapters._load.server import serving
from checkrein_adapters._load.settings import Settings
from checkrein_adapters.cli import _load_display as display
from checkrein_adapters.cli._load_session import Session, Simulation
from checkrein_adapters.cli._screen import Screen

pytestmark = pytest.mark.anyio
virtual = pytest.mark.virtual_time
SETTINGS = Settings(
    prompts=("go",),
    rate=10,
    concurrency=None,
    seconds=10,
    runs=None,
    step_up=False,
    cancel_percent=0,
    hang_percent=0,
    fail_percent=0,
    deadline=None,
    approvals="decline",
    by="tester",
    roles=(),
    max_running=10_000,
    loop="asyncio",
    seed=0,
)


def agent_of(*tools, **options):
    return Agent("test", **{"model": ScriptedModel(["unused"]), "tools": tools} | options)


async def load(agent, *, latency=0.5, stop_after=None, **settings):
    """The simulated model calls each tool once. With no latency, the agent's own model plays."""
    steps = authoring.from_calls(agent, [each.name for each in agent.tools])
    session = Session(
        agent=agent,
        settings=msgspec.structs.replace(SETTINGS, **settings),
        simulation=latency
        and Simulation(
            steps=steps, latency=Latency(latency, latency), over_http=False, guessed=False
        ),
        harmless_tools=True,
        location=None,
        notes=Screen(2),
    )
    async with AsyncExitStack() as stack:
        player = await session.open(stack)
        with anyio.move_on_after(stop_after):
            await session.run(player)
    return session.results


def near(value):
    return pytest.approx(value, rel=0.05)


@virtual
async def test_a_fixed_rate_starts_exactly_its_runs_and_reports_their_figures():
    calls = []

    async def read() -> None:
        calls.append(anyio.current_time())

    (stage,) = (await load(agent_of(read))).stages
    assert (stage.started, stage.stop_reasons, len(calls)) == (100, {"completed": 100}, 101)
    assert calls[-1] - calls[1] == near(9.9)
    assert (stage.runs_per_second, stage.steady) == (near(10), True)
    assert (stage.latency.p50_ms, stage.latency.p99_ms) == (near(1000), near(1000))


@virtual
async def test_a_fixed_concurrency_keeps_that_many_runs_live():
    (stage,) = (await load(agent_of(), rate=None, concurrency=7, seconds=20)).stages
    assert (stage.peak_live, stage.runs_per_second, stage.unfinished) == (7, near(14), 0)


@virtual
@pytest.mark.parametrize("mode", [{}, {"rate": None, "concurrency": 50}, {"step_up": True}])
async def test_the_limit_on_runs_holds(mode):
    results = await load(agent_of(), runs=5, seconds=1_000, **mode)
    (stage,) = results.stages
    assert (stage.started, stage.steady, results.sustained_rate) == (5, False, None)
    assert stage.seconds < 2


@virtual
async def test_a_stalled_loop_counts_against_the_runs_that_were_due(anyio_backend_options):
    calls = Counter()

    async def stall() -> None:
        calls["stall"] += 1
        if calls["stall"] == 20:
            if clock := anyio_backend_options.get("clock"):
                clock.jump(6)
            else:
                anyio.lowlevel.current_token().native_token.now += 6

    (stage,) = (await load(agent_of(stall), latency=0.01)).stages
    assert stage.started == 100
    # 60 runs were due during the stall and 40 were not, so the median run was 1 s late.
    assert 800 < stage.latency.p50_ms < 1200
    assert 800 < stage.loop_lag.p50_ms < 1200
    assert stage.loop_lag.max_ms == near(6000)


@virtual
async def test_each_injected_fault_has_its_stop_reason_and_its_timing():
    faults = {"cancel_percent": 30, "hang_percent": 20, "fail_percent": 10}
    agent = agent_of(budget=Budget(seconds=20))
    (stage,) = (await load(agent, rate=100, seconds=4, **faults)).stages
    wanted = {
        "completed": 40,
        "cancelled": 30,
        "budget_exhausted (seconds)": 20,
        "model_failed": 10,
    }
    reasons = stage.stop_reasons
    assert {reason: count / 4 for reason, count in reasons.items()} == pytest.approx(wanted, abs=6)
    assert stage.cancel_latency.count == reasons["cancelled"]
    assert stage.deadline_overshoot.count == reasons["budget_exhausted (seconds)"]
    assert stage.cancel_latency.max_ms < 1 and stage.deadline_overshoot.max_ms < 1
    assert (stage.latency.count, stage.unprovoked_percent) == (reasons["completed"], 0)


@virtual
async def test_a_cancel_is_timed_until_the_outcome_even_if_an_effect_delays_it():
    @tool(effect=True)
    async def write() -> None:
        await anyio.sleep(2)

    (stage,) = (await load(agent_of(write), latency=1e-6, cancel_percent=100, seconds=2)).stages
    assert 1000 <= stage.cancel_latency.p50_ms <= stage.cancel_latency.max_ms <= 2001


@virtual
async def test_a_fallback_rescues_the_runs_whose_first_model_fails():
    agent = agent_of(model=Fallback(ScriptedModel(["first"]), ScriptedModel(["second"])))
    (stage,) = (await load(agent, latency=None, fail_percent=100, seconds=1)).stages
    assert stage.stop_reasons == {"completed": 10}


@virtual
@pytest.mark.parametrize(
    ("settings", "reason", "payments"),
    [
        ({"roles": ("clerk",)}, "escalated_to_person", 0),
        ({"approvals": "approve", "roles": ("clerk",)}, "completed", 11),
        ({"approvals": "approve"}, "cancelled", 0),
    ],
)
async def test_no_run_is_left_paused(settings, reason, payments):
    paid = []

    @tool(effect=True, approval=True)
    async def pay() -> None:
        paid.append(1)

    agent = agent_of(pay, approvers=[approvers.role("clerk")])
    (stage,) = (await load(agent, seconds=1, **settings)).stages
    assert (stage.stop_reasons, len(paid)) == ({reason: 10}, payments)


@virtual
@pytest.mark.long(keep=1)
async def test_stepping_up_finds_the_capacity_of_a_bottleneck():
    @tool(concurrency=2)
    async def query() -> None:
        await anyio.sleep(0.1)  # 20 a second

    results = await load(agent_of(query), latency=0.01, rate=3, seconds=5, step_up=True)
    assert [stage.rate for stage in results.stages] == [3, 6, 12, 24, 18, 21]
    assert (results.sustained_rate, results.saturated_rate) == (18, 21)
    assert results.stages[3].saturated == "latency rose"
    assert "saturates at 21" in "".join(ElementTree.fromstring(display.chart(results)).itertext())


@virtual
async def test_arrivals_beyond_the_hosts_room_are_refused_and_counted():
    results = await load(agent_of(), rate=1_000_000, seconds=0.01, max_running=5, step_up=True)
    (stage,) = results.stages
    assert (stage.started, stage.refused, stage.saturated) == (5, 9_995, "runs were refused")


@virtual
async def test_an_interrupted_stage_is_reported_and_its_runs_are_stopped():
    ended = Counter()

    async def wait() -> None:
        try:
            await anyio.sleep(2)
            ended["slept"] += 1
        finally:
            ended["left"] += 1

    (stage,) = (await load(agent_of(wait), latency=0.01, stop_after=2.02 + 5.05)).stages
    assert (stage.started, stage.unfinished, stage.stop_reasons) == (51, 20, {"completed": 31})
    assert ended == {"slept": 32, "left": 52}


@virtual
async def test_a_long_test_keeps_a_bounded_timeline_of_its_whole_length(monkeypatch):
    monkeypatch.setattr("checkrein_adapters._load.meter._MOST_SAMPLES", 10)
    (stage,) = (await load(agent_of(), rate=1, seconds=30)).stages
    assert 5 <= len(stage.samples) < 10
    assert stage.samples[0].seconds < 5 and stage.samples[-1].seconds > 25


def test_percentiles_of_the_latency_distribution_are_those_asked_for():
    histogram, chance = Histogram(), random.Random(1)
    for _ in range(50_000):
        histogram.add(Latency(0.2, 1.5).draw(chance))
    spread = histogram.spread()
    assert (spread.count, spread.p50_ms, spread.p99_ms) == (50_000, near(200), near(1500))


class Colour(enum.Enum):
    RED = "red"


@dataclass
class Tree:
    children: "list[Tree]"
    parent: "Tree | None"


@pytest.mark.parametrize(
    "kind",
    [
        Annotated[int, msgspec.Meta(gt=10, multiple_of=7)],
        Annotated[int, msgspec.Meta(lt=-3)],
        Annotated[float, msgspec.Meta(gt=0, lt=1)],
        Annotated[str, msgspec.Meta(min_length=9)],
        Annotated[str, msgspec.Meta(max_length=2)],
        Annotated[list[bool], msgspec.Meta(min_length=3)],
        tuple[int, Colour, Literal["a", "b"]],
        dict[str, int] | None,
        Annotated[datetime.datetime, msgspec.Meta(tz=True)],
        tuple[datetime.date, uuid.UUID, decimal.Decimal, bytes],
        Tree,
    ],
)
def test_made_up_arguments_pass_the_tools_validation(kind):
    def take(value: kind) -> None:
        pass

    arguments = example_of(tool(take).spec.parameters)
    model = ScriptedModel([call("take", **arguments), "done"])
    outcome = agent_of(take, model=model).run_sync("go")
    assert [m.content for m in outcome.messages if m.failed] == []
    assert (outcome.reason, outcome.usage.tool_calls) == (StopReason.COMPLETED, 1)


@virtual
async def test_the_simulated_answer_has_the_agents_output_type():
    (stage,) = (await load(agent_of(output=Tree), seconds=1)).stages
    assert stage.stop_reasons == {"completed": 10}


def test_the_loopback_server_satisfies_the_official_client():
    calls = Call("find", {"text": "é" * 9}), Call("count")
    script = Script((Step(calls=calls), Step("The answer", expect="42")), Latency(0, 0))
    first = [{"role": "user", "content": "go"}]
    second = [*first, {"role": "assistant", "content": ""}, {"role": "user", "content": "42"}]
    options = {"model": "any", "tools": [{"type": "function", "function": {"name": "find"}}]}
    with (
        serving(script) as url,
        openai.OpenAI(base_url=url, api_key="none", max_retries=0) as client,
    ):
        whole = client.chat.completions.create(messages=first, **options)
        chunks = list(client.chat.completions.create(messages=first, stream=True, **options))
        pieces = [p for c in chunks[:-1] for p in c.choices[0].delta.tool_calls or ()]
        for index, made in enumerate(whole.choices[0].message.tool_calls):
            streamed = "".join(p.function.arguments for p in pieces if p.index == index)
            assert msgspec.json.decode(streamed) == calls[index].arguments
            assert (made.function.name, made.function.arguments) == (calls[index].tool, streamed)
        answer = client.chat.completions.create(messages=second, **options)
        assert answer.choices[0].message.content == "The answer"
        with pytest.raises(openai.BadRequestError, match="lacks '42'"):
            client.chat.completions.create(messages=second[:2], **options)
        assert httpx2.post(url, content=b"[", trust_env=False).status_code == 400


@virtual
async def test_a_call_that_waits_for_input_is_answered():
    async def ask() -> Wait:
        return Wait("Which order?")

    (stage,) = (await load(agent_of(ask), seconds=1)).stages
    assert stage.stop_reasons == {"completed": 10}
