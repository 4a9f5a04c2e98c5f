"""Each mistake of a first day says what to write instead."""

import base64
from pathlib import Path

import anyio
import pytest

from checkrein import Agent, Image, tool
from support import make, probe

PNG = b"\x89PNG\r\n\x1a\n"


@pytest.mark.anyio
async def test_run_sync_in_a_running_loop_gives_the_line_to_write():
    agent = make(["Hi"])
    with pytest.raises(RuntimeError, match=r"await runtime\.run\("):
        agent.run_sync("Hello")
    assert (await anyio.to_thread.run_sync(agent.run_sync, "Hello")).output == "Hi"


def no_annotation(ctx): ...


@pytest.mark.parametrize(
    ("mistake", "advice"),
    [
        (lambda: Image(b"%PDF-1.7 ..."), "it is a PDF. Write Document"),
        (lambda: Image(base64.b64encode(PNG)), "b64decode"),
        (lambda: Image(b"<?xml?>\n<svg/>"), "SVG"),
        (lambda: Image(Path("a.png")), "read_bytes()"),
        (lambda: make(["."]).run_sync("go", images=Image(PNG)), "images=[image]"),
        (lambda: make(["."]).run_sync("go", history=[{"role": "user"}]), "Message('user'"),
        (lambda: make(["."]).run_sync("go", history=make(["."]).run_sync("go")), ".messages"),
        (lambda: Agent("a", model="gpt-5"), "checkrein_adapters.openai"),
        (lambda: Agent("a", model=make(["."]).model, tools=probe("one")), "tools=[...]"),
        (lambda: make(["."], make(["."])), "as_tool()"),
        (lambda: make(["."], {"type": "function"}), "Tool.from_schema"),
        (lambda: tool("search"), "@tool(name=...)"),
        (lambda: tool(no_annotation), "ctx: checkrein.Context"),
    ],
)
def test_the_error_says_what_to_write(mistake, advice):
    with pytest.raises((TypeError, ValueError)) as error:
        mistake()
    assert advice in str(error.value)
