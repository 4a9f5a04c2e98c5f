"""Each format's reasoning reaches live readers, once."""

import pytest

from checkrein import Runtime, events
from support import mock_openai as chat
from support.forecaster import agent_for
from support.mock_formats import FORMATS, MockProvider, Reply, Thought
from support.mock_openai import MockOpenAI

pytestmark = pytest.mark.anyio
KEY = "sk-" + "k" * 30


async def reasoning_of(agent):
    async with Runtime() as runtime:
        run = await runtime.start(agent, "Weather?")
        async with run.events() as feed:
            pieces = [e.text async for e in feed if isinstance(e, events.ReasoningDelta)]
    assert (await run.wait()).output == "Sunny."
    return pieces


@pytest.mark.parametrize("format", FORMATS, ids=lambda format: format.name)
async def test_it_is_shown_once_in_each_format(format):
    with MockProvider(Reply(Thought("No clouds"), "Sunny.")) as server:
        assert "".join(await reasoning_of(server.agent(format))) == "No clouds"


@pytest.mark.parametrize("format", FORMATS[1:], ids=lambda format: format.name)
async def test_it_streams_and_its_blocks_are_set_apart(format):
    with MockProvider(Reply(Thought("Look"), Thought("Tell"), "Sunny.")) as server:
        assert await reasoning_of(server.agent(format)) == ["Lo", "ok", "\n\nTe", "ll"]


@pytest.mark.parametrize(
    "fields",
    [
        lambda text: {"reasoning_content": text},
        lambda text: {"reasoning": text, "reasoning_details": [{"text": text}]},
        lambda text: {"reasoning_details": [{"summary": text}, {"data": "sealed"}, 7]},
        lambda text: {"content": [{"type": "thinking", "thinking": [{"text": text}]}]},
    ],
    ids=["content", "twice", "details", "parts"],
)
async def test_each_chat_dialect_is_read_and_the_key_is_masked(fields):
    deltas = [chat.delta(**fields(text)) for text in ("With ", KEY)]
    reply = chat.stream(*deltas, chat.delta(content="Sunny."), chat.finish("stop"), chat.DONE)
    with MockOpenAI(reply) as server:
        assert await reasoning_of(agent_for(server, api_key=KEY)) == ["With ", "[secret]"]
