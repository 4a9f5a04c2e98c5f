"""A coding agent that works in the current folder, on Linux or macOS.

    python coder.py    # a demonstration, in a temporary folder
    checkrein chat path/to/coder.py:agent --model anthropic:claude-sonnet-4-5

The target is the permission mode: `planner` only reads, `agent` asks before edits and commands,
and `editor` asks only before commands.

The file tools stay in the folder. A shell command is confined only by its approval: once
allowed, it can do whatever you can.
"""

import argparse
import difflib
import os
import signal
import tempfile
from contextlib import chdir, suppress
from dataclasses import replace
from pathlib import Path
from subprocess import DEVNULL, STDOUT

import anyio

from checkrein import (
    Agent,
    Approve,
    Context,
    Decline,
    NotApplied,
    PendingCall,
    Runtime,
    ToolCall,
    events,
    hooks,
    tool,
)
from checkrein.models import Model, ModelRequest, RawCall
from checkrein.testing import ScriptedModel, call
from checkrein_adapters.models import model_from

always_allowed: set[str] = set()


def inside(path: str) -> Path:
    """The file, after `..` and symbolic links. Hidden ones, such as .env and .git, are refused."""
    file, folder = Path(path).resolve(), Path.cwd()
    if not file.is_relative_to(folder):
        raise NotApplied(f"{path} is outside the project's folder.")
    if any(part.startswith(".") for part in file.relative_to(folder).parts):
        raise NotApplied(f"{path} is hidden.")
    return file


def read(path: str) -> str:
    """Read a text file."""
    try:
        return inside(path).read_bytes().decode()  # as bytes, to keep its line endings
    except (OSError, UnicodeError) as error:
        raise NotApplied(f"{path} cannot be read: {error}") from None


def search(text: str) -> list[str]:
    """Find the lines that contain a text, in all the project's files."""
    found = []
    for file in filter(Path.is_file, sorted(Path().rglob("*"))):
        with suppress(NotApplied):
            lines = enumerate(read(str(file)).splitlines(), 1)
            found += [f"{file}:{number}: {line}" for number, line in lines if text in line]
    return found


def before_and_after(path: str, old: str, new: str) -> tuple[str, str]:
    text = read(path) if inside(path).exists() else ""
    if text.count(old) != 1:
        raise NotApplied(f"The old text must occur in {path} exactly once.")
    return text, text.replace(old, new)


def diff(call: ToolCall, ctx: Context[None]) -> str:
    """If the diff has changed by the time that it is approved, the person is asked again."""
    before, after = (text.split("\n") for text in before_and_after(**call.arguments))
    name = str(inside(call.arguments["path"]).relative_to(Path.cwd()))
    return "\n".join(difflib.unified_diff(before, after, name, name, lineterm=""))


@tool(effect=True, repeat="allowed", preview=diff)
def edit(path: str, old: str, new: str) -> str:
    """Replace a text that occurs once in a file. To create a file, leave `old` empty."""
    _, text = before_and_after(path, old, new)
    file = inside(path)
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_bytes(text.encode())
    return "Edited."


@tool(effect=True, repeat="allowed", approval=lambda args: args["command"] not in always_allowed)
async def shell(command: str, ctx: Context[None]) -> str:
    """Run a shell command in the project's folder, and give the end of its output."""
    output = b""

    async def listen() -> None:
        nonlocal output
        assert process.stdout
        async for chunk in process.stdout:
            output = (output + chunk)[-20_000:]
            ctx.progress(chunk.decode(errors="replace").strip())

    opening = anyio.open_process(command, stdin=DEVNULL, stderr=STDOUT, start_new_session=True)
    async with await opening as process, anyio.create_task_group() as group:
        group.start_soon(listen)
        try:
            # A cancel lets an effect finish, unless the effect watches `ctx.stopping`.
            while process.returncode is None and not ctx.stopping:
                await anyio.sleep(0.05)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)  # with whatever it started
    return f"Exit code {process.returncode}\n{output.decode(errors='replace')}"


@tool(effect=True, repeat="safe", approval=True)
def always_allow(command: str) -> str:
    """If the user wishes it, let exactly this command run without approval until they leave."""
    always_allowed.add(command)
    return "It will run without approval."


@hooks.before_tool
async def ask_before_edits(call: ToolCall, ctx: Context[None]) -> hooks.Ask | None:
    return hooks.Ask("This changes a file") if call.tool == "edit" else None


TEST = "python3 -m doctest prices.py"
FIX = call("edit", path="prices.py", old="net - tax", new="net + tax")
SCRIPT: dict[str, list[str | RawCall]] = {
    "Why does the doctest fail? See build.log.": [
        call("read", path="build.log"),
        call("search", text="tax"),
        FIX,
        "It subtracts the tax. I may not edit in this mode.",
    ],
    "Fix it, always allow the test, and run it.": [
        FIX,
        call("always_allow", command=TEST),
        call("shell", command=TEST),
        "It is fixed, and the test passes.",
    ],
    "Run: echo Serving; sleep 600": [call("shell", command="echo Serving; sleep 600"), "It ended."],
}


def script(request: ModelRequest) -> str | RawCall:
    prompts = [m.content for m in request.messages if m.role == "user" and not m.notice]
    if request.summarising or prompts[-1] not in SCRIPT:
        return "I am only a script. Pass --model for a real one."
    return SCRIPT[prompts[-1]][request.turn - 1]


model = ScriptedModel(script)
# Near this size, old results are cleared and then the rest is summarised. A model with no
# context_window gets the same when its provider says that the conversation is too long.
model.context_window = 3_000

editor = Agent(
    "coder",
    model=model,
    instructions="You are a programmer. Read before you edit, and test afterwards.",
    tools=[read, search, edit, shell, always_allow],
)
agent = replace(editor, hooks=[ask_before_edits])
planner = replace(editor, hooks=[hooks.read_only(stop=False)])

# That is all that `checkrein chat` needs. The rest is the demonstration.


def decide(pending: PendingCall, is_scripted: bool) -> Approve | Decline:
    """The script's calls are known. A real model's are for you to judge."""
    print(f"  approve {pending.tool} {pending.arguments}?")
    for line in pending.preview.split("\n") if pending.preview else []:
        print("    " + repr(line)[1:-1])  # escaped, so that no text can hide other text
    with suppress(EOFError):
        if is_scripted or input("  [y/n] ") == "y":
            return Approve(pending.id, by="you")
    return Decline(pending.id, by="you")


async def demonstrate(real: Model | None) -> None:
    Path("build.log").write_text("The doctest of prices.py failed.\n" * 300)
    Path("prices.py").write_text(
        'def gross(net, tax):\n    """\n    >>> gross(100, 15)\n    115\n    """\n'
        "    return net - tax\n"
    )
    async with Runtime() as runtime:
        for mode, prompt in zip([planner, agent, agent], SCRIPT, strict=True):
            print(f"> {prompt}")
            run = await runtime.start(replace(mode, model=real or model), prompt, conversation="1")
            while True:
                async with run.events() as live:
                    async for event in live:
                        match event:
                            case events.ToolFinished():
                                print(f"  {event.tool}: {event.result[:70]!r}")
                            case events.Compacted():
                                print("  The conversation was shortened to fit the context.")
                            case events.ToolProgress(text="Serving"):
                                run.cancel(by="you", reason="Ctrl-C")
                outcome = await run.wait()
                if not outcome.pending:
                    break
                run = await runtime.resume(run.id, *(decide(p, not real) for p in outcome.pending))
            print(f"{outcome.output or outcome.detail!r}\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--model", help="a real model, such as openai:NAME or anthropic:NAME")
    name = parser.parse_args().model
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        anyio.run(demonstrate, model_from(name) if name else None)
