"""Agents for the command to run, and ways to run it."""

import json
import os
import pty
import re
import select
import subprocess
import sys
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import msgspec

from checkrein import Outcome, events
from support import forking

COMMAND = str(Path(sys.executable).with_name("checkrein"))
PATIENCE = 60
HOSTILE = "[red]x[/nope] :bomb: \x1b[2J\x1b]0;t\x07\x9b1m\r\x08\u202eabc\u200b\u3164\U000e0041"

AGENTS = f"""
import asyncio, os, subprocess, sys, time
from pathlib import Path
import anyio
from checkrein import Agent, Budget, Context, Wait, approvers, hooks, tool
from checkrein.models import Model, ModelError, Reply
from checkrein.testing import ScriptedModel, call

HOSTILE = {HOSTILE!a}

def make(script, *tools, name="test", **options):
    return Agent(name, model=ScriptedModel(script), tools=tools, **options)

def announce():
    os.write(2, b"<running>\\n")

@tool(effect=True, approval=True)
def pay(to: str, amount: int) -> str:
    with open("paid", "a", encoding="utf-8") as paid:
        paid.write(f"{{to}} {{amount}};")
    return "paid"

@tool(effect=True)
def send() -> str:
    return "sent"

def read() -> str:
    return "a reading"

def broken() -> str:
    raise OSError("down")

def noisy() -> str:
    print("from print")
    subprocess.run([sys.executable, "-c", "print('from a child')"])
    return "done"

def echo(text: str) -> str:
    return text

@tool(isolation="process")
def isolated() -> str:
    return "from afar"

@hooks.before_model
def faulty(request, ctx):
    raise ValueError("bug")

async def awaits() -> str:
    announce()
    await anyio.sleep_forever()

def blocks() -> str:
    announce()
    time.sleep(1000)

async def swallows() -> str:
    announce()
    while True:
        try:
            await anyio.sleep_forever()
        except BaseException:
            pass

async def leaves_a_thread() -> str:
    await asyncio.to_thread(blocks)

async def holds_the_loop() -> str:
    blocks()

async def wait() -> str:
    announce()
    while not Path("go").exists():
        await anyio.sleep(0.01)
    return "over"

@tool(effect=True)
async def slow_write() -> str:
    await wait()
    return "written"

def index(ctx: Context) -> str:
    ctx.progress("half way\\x1b[2J")
    return "indexed"

def ponder(request):
    request.on_reasoning("I should\\x1b[2J ")
    request.on_reasoning("index.")
    return call("index") if request.turn == 1 else "Done."

class Stalls(Model):
    async def reply(self, request, on_text):
        on_text("Half a thoug")
        await anyio.sleep_forever()

class Stumbles(Model):
    async def reply(self, request, on_text):
        if request.attempt == 1:
            on_text("First try")
            raise ModelError("connection lost", kind="transient", retry_after=0)
        return Reply("Second try")

ana, bob = call("pay", to="ana", amount=5), call("pay", to="bob", amount=7)
completed = make([call("read"), "All is well."], read)
awaiting_approval = escalated_to_person = pays = make([ana, "Paid."], pay)

def ask(question: str, seconds: float | None = None) -> Wait:
    return Wait(question, seconds)

def heard(request):
    return "Heard " + [m.content for m in request.messages if m.role == "tool"][0]

def after(first):
    return lambda request: first if request.turn == 1 else heard(request)

which = call("ask", question="Which order?\\x1b[2J")
awaiting_input = asks = make(after(which), ask)
asks_and_pays = make(after([which, ana]), ask, pay)
sleeps = make(after(call("ask", question="Later", seconds=0)), ask)
pays_twice = make([[call("read"), ana, bob], "Paid."], read, pay)
policy_denied = make([call("read")], read, hooks=[hooks.deny("read")])
budget_exhausted = make([call("read")], read, budget=Budget(turns=2))
tool_failed = make([call("broken")], broken)
loop_detected = make([call("read")], read)
effect_already_applied = make([call("send")], send)
effect_unknown = make([call("broken")], tool(broken, effect=True))
model_failed = make([ModelError("no such model")])
crashed = make(["Hello"], hooks=[faulty])
lists_files = make(lambda r: f"{{r.messages[0].documents}} {{r.messages[0].images}}")
ponders = make(ponder, index)
prints = make([call("noisy"), "Done."], noisy)
isolates = make([call("isolated"), "Done."], isolated)
talks_on = make([call("send"), "word " * 3000], send)
hostile = make(
    [call("echo", text=HOSTILE), call("pay", to=HOSTILE, amount=1), HOSTILE + "\\nOutcome   fine"],
    echo, pay,
)
LONG = "\\u0430" + "x  " * 300 + "end"
long_winded = make([call("pay", to=LONG, amount=1)], pay)
stalls, stumbles = Agent("test", model=Stalls()), Agent("test", model=Stumbles())
writes = make([call("slow_write"), "Done."], slow_write)
writes_then_pays = make([call("slow_write"), ana, "Done."], slow_write, pay)
guarded = make(
    [ana, "Paid."], pay, name="guarded",
    approvers=[approvers.role("supervisor"), approvers.not_requester()],
)
for_its_owner = make([ana, "Paid."], pay, approvers=[approvers.owner()])
waits_after_paying = make([ana, call("wait"), "Done."], pay, wait)
durable = make([call("send"), call("wait"), "Done."], send, wait, name="durable", durable=True)

def balance(call, ctx):
    return f"-{{paid()}}\\n+{{call.arguments['amount']}}\\n{{HOSTILE}}"

def record(to: str, amount: int) -> str:
    return pay(to, amount)

def paid():
    return Path("paid").read_text() if Path("paid").exists() else "nothing"

shown = tool(record, name="pay", effect=True, approval=True, preview=balance)
previews = make([ana, "Paid."], shown)

def converse(request):
    said = [m for m in request.messages if not m.notice]
    steps = dict(pay=ana, ask=which, hang=call("awaits"), write=call("slow_write"))
    steps |= dict(nap=call("ask", question="Later", seconds=0), expert=call("expert"))
    if said[-1].role == "user" and said[-1].content in steps:
        return steps[said[-1].content]
    return "Heard " + "/".join(m.content[:12] for m in said if m.role != "assistant") + "."

expert = make(["word " * 200 + "finis"], name="expert").as_tool(handoff=True, description="Knows.")
chats = make(converse, pay, ask, awaits, slow_write, expert)
slow_expert = Agent("expert", model=Stalls()).as_tool(handoff=True, description="Knows.")
hands_off = make(converse, slow_expert)
for hang in awaits, blocks, swallows, leaves_a_thread, holds_the_loop:
    globals()["tool_that_" + hang.__name__] = make([call("send"), call(hang.__name__)], send, hang)
"""


def make_project(tmp_path, monkeypatch):
    """A directory with the agents, and a home of its own for the default store."""
    (tmp_path / "agents.py").write_text(AGENTS)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "80")
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("PYTHONUTF8", "1")
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    for name in "XDG_STATE_HOME", "CHECKREIN_STORE", "CHECKREIN_LEDGER_KEY":
        monkeypatch.delenv(name, raising=False)
    for name in "FORCE_COLOR", "NO_COLOR", "TTY_COMPATIBLE":
        monkeypatch.delenv(name, raising=False)


def cli(*arguments, answers="", **options):
    start = partial(subprocess.run, stderr=subprocess.PIPE) if options else forking.run
    done = start([COMMAND, *arguments], input=answers.encode(), timeout=PATIENCE, **options)
    done.stdout, done.stderr = (done.stdout or b"").decode(), (done.stderr or b"").decode()
    assert "Traceback" not in done.stdout + done.stderr
    return done


def run(name, *options, **more):
    return cli("run", f"agents:{name}", "Go", *options, **more)


def words(text):
    return " ".join(text.split())


def listed(*arguments):
    done = cli(*arguments, "--json")
    assert done.returncode == 0, done.stderr
    return [json.loads(line) for line in done.stdout.splitlines()]


def outcome_of(done):
    return msgspec.json.decode(done.stdout, type=Outcome)


def paid():
    return Path("paid").read_text("utf-8") if Path("paid").exists() else ""


def decisions(outcome):
    return [event for event in outcome.trace if isinstance(event, events.ApprovalDecided)]


class Terminal:
    def __init__(self, process, master):
        self.process, self._master = process, master
        self._seen, self._position = b"", 0

    @property
    def text(self):
        """What was shown, without the command's own colours."""
        return re.sub(r"\x1b\[[\d;]*m", "", self._seen.decode(errors="ignore")).replace(
            "\r\n", "\n"
        )

    def type(self, keys):
        os.write(self._master, keys.encode())

    def expect(self, text):
        while (found := self.text.find(text, self._position)) < 0:
            assert self._read(), f"It ended without {text!r}:\n{self.text}"
        self._position = found + len(text)

    def finish(self):
        while self._read():
            pass
        assert "Traceback" not in self.text
        return self.process.wait(PATIENCE)

    def _read(self):
        assert select.select([self._master], [], [], PATIENCE)[0], f"It hangs:\n{self.text}"
        try:
            data = os.read(self._master, 65536)
        except OSError:
            return False
        self._seen += data
        return bool(data)


@contextmanager
def terminal(name, *options, stdout=None, command="run"):
    """The command with a controlling terminal, so that a typed Ctrl-C is a signal."""
    options = ("Go", *options) if command == "run" else options
    master, slave = pty.openpty()
    adopt = (
        "import fcntl, os, sys, termios; fcntl.ioctl(0, termios.TIOCSCTTY, 0); "
        "os.execv(sys.argv[1], sys.argv[1:])"
    )
    with subprocess.Popen(
        [sys.executable, "-c", adopt, COMMAND, command, f"agents:{name}", *options],
        stdin=slave,
        stdout=stdout or slave,
        stderr=slave,
        start_new_session=True,
    ) as process:
        os.close(slave)
        try:
            yield Terminal(process, master)
        finally:
            process.kill()
            os.close(master)
