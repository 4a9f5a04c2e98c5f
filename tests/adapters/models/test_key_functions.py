"""`api_key=f`: one call for a crowd, one more after a 401, and tokens that are never shown."""

import itertools
import logging
import subprocess
import sys
import threading
import time
import traceback
from concurrent.futures import ThreadPoolExecutor

import anyio
import pytest

from adapters.models.test_openai_connections import outputs_of, together
from checkrein import Message, Runtime, StopReason
from checkrein.models import ModelError, ModelRequest
from checkrein_adapters.openai import OpenAIChat
from support.forecaster import PROMPT, agent_for, converse, run
from support.mock_formats import FORMATS, MockProvider, Reply
from support.mock_openai import MockOpenAI, error, says, until
from support.network import names  # noqa: F401

pytestmark = pytest.mark.anyio

TOKEN = "Zq81-vN4-Lw07xTb55mHc2-"


class Issuer:
    """Gives numbered tokens. The calls in `held` wait for `release`."""

    def __init__(self, style):
        self.calls, self.threads, self.held = 0, set(), set()
        self.release = threading.Event()
        self.function = {
            "sync": self._sync,
            "async": self._async,
            "sync that returns an awaitable": lambda: self._async(),
        }[style]

    def _sync(self):
        self.threads.add(threading.current_thread())
        self.calls = number = self.calls + 1
        if number in self.held:
            self.release.wait()
        return f"{TOKEN}{number}\n"

    async def _async(self):
        self.calls = number = self.calls + 1
        await until(lambda: number not in self.held or self.release.is_set())
        return f"{TOKEN}{number}"


@pytest.fixture(params=["sync", "async", "sync that returns an awaitable"])
def issuer(request):
    yield (issuer := Issuer(request.param))
    issuer.release.set()


def numbers(server):
    sent = [request.headers["Authorization"] for request in server.requests]
    return [int(header.removeprefix(f"Bearer {TOKEN}")) for header in sent]


def refusing(number, answer):
    def step(request):
        expired = request.headers["Authorization"] == f"Bearer {TOKEN}{number}"
        return error(401, "Expired") if expired else answer(request)

    return step


@pytest.mark.parametrize("format", FORMATS, ids=lambda format: format.name)
async def test_each_format_sends_a_bearer_token_and_renews_it(format, issuer, monkeypatch):
    for variable in "OPENAI_API_KEY", "ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN":
        monkeypatch.setenv(variable, "not this one")
    with MockProvider(refusing(1, Reply("Sunny."))) as server:
        agent = server.agent(format, model={"api_key": issuer.function, "retries": 0})
        assert issuer.calls == 0
        assert [(await run(agent)).output for _ in range(2)] == ["Sunny."] * 2
    assert numbers(server) == [1, 2, 2]
    assert "not this one" not in str(server.requests[0].headers)
    assert threading.current_thread() not in issuer.threads


@pytest.mark.long(keep=4)
async def test_a_crowd_asks_once_and_once_more_when_all_are_refused(issuer):
    all_in = together(40)

    def step(request):
        return all_in(request) and refusing(1, lambda _: says("Sunny."))(request)

    with MockOpenAI(step) as server:
        async with Runtime() as runtime:
            agent = agent_for(server, api_key=issuer.function, retries=0)
            assert await outputs_of(runtime, agent, 40) == ["Sunny."] * 40
    assert (issuer.calls, numbers(server)) == (2, [1] * 40 + [2] * 40)


def test_event_loops_share_a_call(issuer):
    issuer.held = {1}
    with MockOpenAI() as server, ThreadPoolExecutor(4) as threads:
        agent = agent_for(server, api_key=issuer.function)
        runs = [threads.submit(anyio.run, run, agent, backend=b) for b in ["asyncio", "trio"] * 2]
        anyio.run(until, lambda: issuer.calls)
        issuer.release.set()
        assert {each.result().reason for each in runs} == {StopReason.COMPLETED}
    assert (issuer.calls, numbers(server)) == (1, [1] * 4)


@pytest.mark.parametrize(("status", "sent"), [(401, [1, 2]), (403, [1]), (503, [1, 1, 1])])
async def test_only_a_401_renews_the_token_and_only_once(issuer, status, sent):
    outcome, server = await converse(error(status), api_key=issuer.function)
    assert (outcome.reason, numbers(server)) == (StopReason.MODEL_FAILED, sent)
    assert (issuer.calls, outcome.usage.tokens) == (sent[-1], 0)


async def test_a_fixed_key_is_not_sent_again_after_a_401():
    _, server = await converse(error(401), api_key=TOKEN)
    assert len(server.requests) == 1


@pytest.mark.parametrize("jump", [61, -3600])
async def test_a_token_is_reused_for_a_minute(issuer, monkeypatch, jump):
    now = time.time
    with MockOpenAI() as server:
        agent = agent_for(server, api_key=issuer.function)
        for shift in 0, 20, jump:
            monkeypatch.setattr(time, "time", lambda shift=shift: now() + shift)
            await run(agent)
    assert numbers(server) == [1, 1, 2]


async def test_cancelling_the_run_that_asked_does_not_strand_the_rest(issuer):
    issuer.held = {1, 2}
    with MockOpenAI(says("Sunny.")) as server:
        agent = agent_for(server, api_key=issuer.function, retries=0, connect_timeout=100)
        async with Runtime() as runtime:
            first = await runtime.start(agent, PROMPT)
            await until(lambda: issuer.calls)
            rest = [await runtime.start(agent, PROMPT) for _ in range(10)]
            await anyio.wait_all_tasks_blocked()
            first.cancel()
            assert (await first.wait()).reason == StopReason.CANCELLED
            issuer.release.set()
            assert [(await each.wait()).output for each in rest] == ["Sunny."] * 10
    assert issuer.calls <= 2


@pytest.mark.long(keep=1)
async def test_a_call_that_hangs_is_replaced(issuer):
    issuer.held = {1}
    with MockOpenAI(says("Sunny.")) as server:
        agent = agent_for(server, api_key=issuer.function, retries=0, connect_timeout=1.2)
        async with Runtime() as runtime:
            assert await outputs_of(runtime, agent, 10) == ["Sunny."] * 10
    assert (issuer.calls, numbers(server)) == (2, [2] * 10)


async def test_a_function_that_always_hangs_fails_the_attempt(issuer):
    issuer.held = range(100)
    outcome, server = await converse(api_key=issuer.function, retries=0, connect_timeout=0.05)
    assert "the api_key function gave no token in 0.05 s" in outcome.detail
    assert server.requests == []


def test_a_function_that_hangs_does_not_keep_the_process_alive():
    script = """
import threading
from checkrein import Agent, Budget
from checkrein_adapters.openai import OpenAIChat
model = OpenAIChat("m", base_url="http://127.0.0.1:1", api_key=threading.Event().wait)
print(Agent("a", model=model, budget=Budget(seconds=0.2)).run_sync("Hi").output)
"""
    subprocess.run([sys.executable, "-c", script], check=True, capture_output=True, timeout=60)


async def test_a_crowd_shares_a_failure_and_the_next_attempt_asks_again():
    calls, go_on = itertools.count(1), anyio.Event()

    async def token():
        if next(calls) == 1:
            await go_on.wait()
            raise ConnectionError("the vault is down")
        return TOKEN

    with MockOpenAI(says("Sunny.")) as server:
        agent = agent_for(server, api_key=token)
        async with Runtime() as runtime:
            runs = [await runtime.start(agent, PROMPT) for _ in range(10)]
            await anyio.wait_all_tasks_blocked()
            go_on.set()
            outcomes = [await each.wait() for each in runs]
    assert {outcome.output for outcome in outcomes} == {"Sunny."}
    assert all("raised ConnectionError: the vault is down" in repr(o.trace) for o in outcomes)
    assert next(calls) == 3


def raises():
    raise ValueError(f"cannot parse {{'access_token': '{TOKEN}'}}")


@pytest.mark.parametrize(
    ("function", "kind", "words"),
    [
        (raises, "transient", r"raised ValueError: cannot parse {'access_token': '\[secret\]'}"),
        (lambda scope: TOKEN, "transient", "missing 1 required positional argument"),
        (lambda: None, "permanent", "must return a str, not NoneType"),
        (lambda: (TOKEN, 3600), "permanent", "must return a str, not tuple"),
        (lambda: " ", "permanent", "empty token"),
        (lambda: f"{TOKEN}\r\nA: b", "permanent", "line break"),
    ],
)
async def test_a_faulty_function_is_named_without_its_token(function, kind, words):
    with MockOpenAI() as server, pytest.raises(ModelError, match=words) as caught:
        model = agent_for(server, api_key=function).model
        await model.reply(ModelRequest([Message("user", PROMPT)]), len)
    assert (caught.value.kind, caught.value.__context__, server.requests) == (kind, None, [])
    assert "Zq81" not in "".join(traceback.format_exception(caught.value))


@pytest.mark.parametrize("last", [lambda text: error(401, text), says], ids=["error", "reply"])
async def test_tokens_that_the_server_repeats_are_masked(issuer, last, caplog):
    caplog.set_level(logging.DEBUG)
    with MockOpenAI(error(401, f"{TOKEN}1"), last(f"{TOKEN}1 and {TOKEN}2")) as server:
        agent = agent_for(server, api_key=issuer.function)
        outcome = await run(agent)
    shown = f"{outcome!r} {outcome.trace} {agent.model!r} {vars(agent.model)} {caplog.text}"
    assert "[secret] and [secret]" in shown
    assert "Zq81" not in shown


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"base_url": "http://me:pw@localhost"}, "cannot be combined"),
        ({"base_url": "http://localhost", "headers": {"Authorization": "x"}}, "cannot be combined"),
        ({"base_url": "http://api.openai.com/v1"}, "must start with https://"),
    ],
)
def test_a_function_is_refused_where_its_token_could_not_go(options, words):
    with pytest.raises(ValueError, match=words):
        OpenAIChat("m", api_key=lambda: TOKEN, **options)
