"""`OPENAI_ORG_ID` and `OPENAI_PROJECT_ID` go with the key that they belong to, and no other."""

import pytest

from adapters.models.test_openai_settings import every_host, request_of  # noqa: F401
from checkrein import Agent
from checkrein_adapters.openai import OpenAIChat
from support.forecaster import run
from support.mock_formats import CHAT, MESSAGES, RESPONSES, MockProvider
from support.network import names  # noqa: F401

pytestmark = pytest.mark.anyio

BOTH, NEITHER = ["org-1", "proj_1"], [None, None]


@pytest.fixture(autouse=True)
def account(names, monkeypatch):  # noqa: F811
    monkeypatch.setenv("OPENAI_ORG_ID", "org-1")
    monkeypatch.setenv("OPENAI_PROJECT_ID", "proj_1")


def ids(request):
    return [request.headers[f"OpenAI-{name}"] for name in ("Organization", "Project")]


@pytest.mark.parametrize(("format", "sent"), [(CHAT, BOTH), (RESPONSES, BOTH), (MESSAGES, NEITHER)])
async def test_they_go_with_the_key_of_the_environment(monkeypatch, format, sent):
    with MockProvider() as server:
        for maker in "OPENAI", "ANTHROPIC":
            monkeypatch.setenv(f"{maker}_BASE_URL", server.url)
            monkeypatch.setenv(f"{maker}_API_KEY", "mine")
        await run(Agent("forecaster", model=format.model("m")))
    assert ids(server.requests[0]) == sent


@pytest.mark.parametrize(
    ("variable", "options", "sent"),
    [
        ("mine", {"api_key": "mine"}, BOTH),
        ("mine", {"api_key": "a tenant's"}, NEITHER),
        ("mine", {"headers": {"OpenAI-Project": "other"}}, ["org-1", "other"]),
        ("mine", {"base_url": "https://api.groq.com/openai/v1", "api_key": "groq"}, NEITHER),
        ("mine", {"base_url": "https://mine.openai.azure.com", "api_key": "mine"}, NEITHER),
        ("", {"api_key": "from a vault"}, BOTH),
        ("", {"api_key": lambda: "from a vault"}, BOTH),
        ("", {"base_url": "http://gateway.test", "api_key": "other"}, NEITHER),
    ],
)
async def test_they_go_with_no_other_key(every_host, monkeypatch, variable, options, sent):  # noqa: F811
    monkeypatch.setenv("OPENAI_API_KEY", variable)
    assert ids(await request_of(every_host, OpenAIChat("m", **options))) == sent
