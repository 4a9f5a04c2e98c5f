"""Settings, environment variables, and where a key may and may not go."""

import base64
import logging
import os
import subprocess
import sys
import traceback
from urllib.parse import quote

import anyio
import pytest

from checkrein import Agent, Budget, Message, ToolCall
from checkrein.models import ModelError, ModelRequest
from checkrein_adapters._http.connection import Connection
from checkrein_adapters.openai import OpenAIChat
from support.forecaster import PROMPT, agent_for, converse, get_weather, run
from support.mock_openai import DROP, MockOpenAI, Response, error, plain, says, stream

pytestmark = pytest.mark.anyio

KEY = "sk-Zq81/vN4+Lw07xTb55mHc2"
LOCAL = "http://127.0.0.1:1/v1"


@pytest.fixture(autouse=True)
def clean_environment(monkeypatch):
    for name in list(os.environ):
        if name.upper().endswith(("_API_KEY", "_BASE_URL", "_ENDPOINT", "_PROXY")):
            monkeypatch.delenv(name)


@pytest.fixture
def every_host(monkeypatch):
    """A mock that gets every request, with its `Host` header, so that none leaves loopback."""
    with MockOpenAI() as server:

        async def to_the_mock(endpoint, context):
            return Connection(await anyio.connect_tcp(*server.server_address))

        monkeypatch.setattr("checkrein_adapters._http.pools.dial", to_the_mock)
        yield server


async def request_of(server, model, **options):
    await run(Agent("forecaster", model=model, tools=[get_weather]), **options)
    assert server.rejected == []
    return server.requests[-1]


async def test_a_key_alone_means_openai(every_host, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    request = await request_of(every_host, OpenAIChat("m"))
    assert (request.headers["Host"], request.path) == ("api.openai.com", "/v1/chat/completions")
    assert request.headers["Authorization"] == f"Bearer {KEY}"
    assert request.body["max_completion_tokens"] == 4096
    assert "max_tokens" not in request.body


async def test_the_environment_names_another_server_and_arguments_outrank_it(monkeypatch):
    with MockOpenAI() as server:
        monkeypatch.setenv("OPENAI_API_KEY", KEY)
        monkeypatch.setenv("OPENAI_BASE_URL", server.url + "/")
        request = await request_of(server, OpenAIChat("m"))
        assert request.path == "/v1/chat/completions"
        assert request.headers["Authorization"] == f"Bearer {KEY}"

        model = OpenAIChat("m", base_url=f"{server.url}/x/chat/completions?a=1", api_key="")
        request = await request_of(server, model)
        assert request.path == "/v1/x/chat/completions?a=1"
        assert "Authorization" not in request.headers


@pytest.mark.parametrize(
    ("url", "variable"),
    [
        ("https://openrouter.ai/api/v1", "OPENROUTER_API_KEY"),
        ("https://API.DeepSeek.com.", "DEEPSEEK_API_KEY"),
        ("https://generativelanguage.googleapis.com/v1beta/openai", "GEMINI_API_KEY"),
    ],
)
async def test_another_provider_gets_its_own_key_never_openais(
    every_host, monkeypatch, url, variable
):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    with pytest.raises(ValueError, match=variable):
        OpenAIChat("m", base_url=url)
    monkeypatch.setenv(variable, "its-own")
    request = await request_of(every_host, OpenAIChat("m", base_url=url))
    assert request.headers["Authorization"] == "Bearer its-own"
    assert request.body["max_tokens"] == 4096


async def test_a_host_that_only_resembles_a_provider_does_not_get_its_key(every_host, monkeypatch):
    monkeypatch.setenv("OPENROUTER_API_KEY", KEY)
    model = OpenAIChat("m", base_url="https://openrouter.ai.example/v1")
    assert "Authorization" not in (await request_of(every_host, model)).headers


async def test_azure_takes_its_key_in_its_own_header(every_host, monkeypatch):
    monkeypatch.setenv("AZURE_OPENAI_ENDPOINT", "https://mine.openai.azure.com/")
    monkeypatch.setenv("AZURE_OPENAI_API_KEY", KEY)
    request = await request_of(every_host, OpenAIChat("m"))
    assert request.path == "/openai/v1/chat/completions"
    assert (request.headers["api-key"], request.headers["Authorization"]) == (KEY, None)
    assert "max_completion_tokens" in request.body

    url = "https://mine.openai.azure.com/openai/deployments/d?api-version=2025-01-01"
    request = await request_of(every_host, OpenAIChat("m", base_url=url))
    assert request.path == "/openai/deployments/d/chat/completions?api-version=2025-01-01"


async def test_a_key_passed_beside_an_azure_endpoint_does_not_go_to_openai(every_host, monkeypatch):
    monkeypatch.setenv("AZURE_OPENAI_ENDPOINT", "https://mine.openai.azure.com/")
    request = await request_of(every_host, OpenAIChat("m", api_key=KEY))
    assert (request.headers["Host"], request.headers["api-key"]) == ("mine.openai.azure.com", KEY)


async def test_ollama_gets_no_tools_in_the_report_turn(every_host):
    model = OpenAIChat("m", base_url="http://ollama.example:11434/v1")
    assert "tools" in (await request_of(every_host, model)).body
    assert "tools" not in (await request_of(every_host, model, budget=Budget(turns=1))).body


async def test_providers_that_demand_reasoning_get_a_stand_in_when_it_is_gone(every_host):
    history = [
        Message("user", PROMPT),
        Message("assistant", "", (ToolCall("a", "get_weather", {}),)),
        Message("tool", "Sunny", call_id="a"),
    ]
    deepseek = OpenAIChat("m", base_url="https://api.deepseek.com", api_key=KEY)
    request = await request_of(every_host, deepseek, history=history)
    assert request.by("assistant")[0]["reasoning_content"] == ""
    gemini = OpenAIChat("m", base_url="https://generativelanguage.googleapis.com", api_key=KEY)
    request = await request_of(every_host, gemini, history=history)
    assert request.calls[0]["extra_content"]["google"]["thought_signature"]


@pytest.mark.parametrize(
    ("options", "kind", "words"),
    [
        ({"base_url": None}, ValueError, "no server to call"),
        ({"model": " "}, ValueError, "model"),
        ({"model": None}, TypeError, "model"),
        ({"base_url": ""}, ValueError, "base_url"),
        ({"base_url": "localhost:8080"}, ValueError, "starts with http"),
        ({"base_url": "http://localhost:99999"}, ValueError, "base_url"),
        ({"base_url": f"http://me:{KEY}@localhost"}, ValueError, "base_url"),
        ({"base_url": "http://api.openai.com/v1", "api_key": KEY}, ValueError, "https://"),
        ({"base_url": "http://me:pw@localhost", "api_key": KEY}, ValueError, "cannot be combined"),
        (
            {"base_url": "https://mine.openai.azure.com/openai/deployments/d", "api_key": KEY},
            ValueError,
            "api-version",
        ),
        ({"api_key": f"{KEY}\n{KEY}"}, ValueError, "api_key has a line break"),
        ({"api_key": f"{KEY}é"}, ValueError, "non-ASCII"),
        ({"api_key": KEY.encode()}, TypeError, "api_key"),
        ({"api_key": KEY, "headers": {"Authorization": KEY}}, ValueError, "not both"),
        ({"headers": {"X-Key": f"{KEY}\r\nA: b"}}, ValueError, "X-Key"),
        ({"headers": {f"X-Key: {KEY}": ""}}, ValueError, "header name"),
        ({"headers": {"Content-Length": "1"}}, ValueError, "Content-Length"),
        ({"headers": [("a", KEY)]}, TypeError, "headers"),
        ({"price": (1, 2)}, TypeError, "Price"),
        ({"retries": -1}, ValueError, "retries"),
        ({"retries": True}, TypeError, "retries"),
        ({"idle_timeout": 0}, ValueError, "idle_timeout"),
        ({"idle_timeout": float("nan")}, ValueError, "idle_timeout"),
        ({"idle_timeout": None}, TypeError, "idle_timeout"),
        ({"max_tokens": 0}, ValueError, "max_tokens"),
        ({"max_tokens_field": "cap"}, ValueError, "max_tokens_field"),
        ({"max_connections": 0}, ValueError, "max_connections"),
        ({"echo_reasoning": "no"}, TypeError, "echo_reasoning"),
        ({"drop_tools": "no"}, TypeError, "drop_tools"),
        ({"extra_body": {"max_tokens": 9, "n": 2}}, ValueError, "max_tokens, n"),
        ({"extra_body": {"a": object()}}, TypeError, "JSON"),
    ],
)
def test_a_bad_setting_is_refused_by_name_without_quoting_a_key(options, kind, words):
    with pytest.raises(kind, match=words) as caught:
        OpenAIChat(**{"model": "m", "base_url": LOCAL, **options})
    assert "Zq81" not in "".join(traceback.format_exception(caught.value))
    assert "Zq81" not in repr(caught.value.__context__)


QUOTED = quote(KEY, safe="")
BASIC = base64.b64encode(f"me:{KEY}".encode()).decode()
PLACES = {
    "api_key": lambda url: {"api_key": KEY},
    "header": lambda url: {"headers": {"X-Gateway": KEY}},
    "bearer header": lambda url: {"headers": {"Authorization": f"Bearer {KEY}"}},
    "query": lambda url: {"base_url": f"{url}?key={QUOTED}"},
    "password": lambda url: {"base_url": url.replace("//", f"//me:{QUOTED}@")},
}
ECHOES = {
    "message": lambda sent: error(401, f"Bad key {KEY} in {sent.path} {sent.headers}"),
    "escaped": lambda _: plain(b'{"odd": "%b"}' % KEY.replace("/", r"\/").encode(), 400),
    "at the cut": lambda _: plain(b"x" * 980 + KEY.encode(), 400),
    "event": lambda _: stream({"error": {"message": KEY}}),
    "finish reason": lambda _: stream({"choices": [{"finish_reason": KEY}]}),
    "broken header": lambda _: Response([DROP], headers={f"bad {KEY}": "x"}),
}


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("echo", ECHOES)
async def test_a_key_is_sent_but_never_shown(place, echo, caplog):
    caplog.set_level(logging.INFO)
    with MockOpenAI(ECHOES[echo]) as server:
        agent = agent_for(server, retries=0, **PLACES[place](server.url))
        outcome = await run(agent)
        with pytest.raises(ModelError) as caught:
            await agent.model.reply(ModelRequest([Message("user", PROMPT)]), lambda text: None)
        await agent.model.aclose()

    sent = f"{server.requests[0].path} {server.requests[0].headers}"
    assert any(form in sent for form in (KEY, QUOTED, BASIC))
    assert ("not valid HTTP" if echo == "broken header" else "[secret]") in outcome.detail
    assert (caught.value.__cause__, caught.value.__context__) == (None, None)
    shown = f"{outcome!r} {agent.model!r} {vars(agent.model)} {caught.value!r} {caplog.text}"
    assert "Zq81" not in shown
    assert BASIC not in shown


async def test_a_key_repeated_as_the_models_text_is_masked():
    outcome, _ = await converse(says("Bad key ", KEY[:9], KEY[9:]), api_key=KEY)
    assert outcome.output == "Bad key [secret]"


async def test_a_stand_in_key_does_not_damage_other_words():
    outcome, _ = await converse(says("Try ollama."), api_key="ollama")
    assert outcome.output == "Try ollama."
    outcome, _ = await converse(error(401, "Key x has expired"), api_key="x")
    assert "Key [secret] has expired" in outcome.detail


def test_without_httpx2_the_import_names_the_extra():
    script = "import sys; sys.modules['httpx2'] = None; import checkrein_adapters.openai"
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "ImportError: import of httpx2" in result.stderr
    assert "checkrein[openai]" in result.stderr
