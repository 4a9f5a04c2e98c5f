"""The runs in the stored fixtures. Run it to write those of a new format.

    PYTHONPATH=tests python -m support.history

That needs CHECKREIN_TEST_POSTGRES_URL and CHECKREIN_TEST_POSTGRES_BIN. Formats 1 and 2 are
released, so never commit what it writes for them.
"""

import os
import re
import subprocess
import sys
from pathlib import Path

import anyio

from checkrein import Agent, Approve, Document, Image, Quota, Runtime, SpendLimit, Wait, hooks, tool
from checkrein.testing import ScriptedModel, call
from checkrein_adapters._sql.schema import VERSION
from support.databases import BINARIES, SERVER, new_schema, open_store, sql
from support.paths import TESTS

KEY = "the key of the fixtures, and of nothing else"
PHONE = "+27 82 555 0147"
PICTURE, LIMIT = Image(b"GIF89a and so on"), SpendLimit(10)
LETTER = Document(b"%PDF-1.7 and so on", "letter.pdf")


def build(done, *, hang=False):
    @tool(cost=2)
    async def look_up() -> str:
        return f"Ring {PHONE}"

    @tool(effect=True, approval=True)
    async def sms(to: str) -> str:
        done.append(to)
        return "sent"

    @tool(effect=True, key=lambda arguments: arguments["order"])
    async def refund(order: str) -> str:
        done.append(order)
        if order == "lost":
            raise OSError("connection reset")
        return f"refunded {order}"

    async def wait() -> str:
        await anyio.sleep(3600 * hang)
        return "waited"

    def script(request):
        prompt, answered = (
            request.messages[0].content,
            sum(m.role == "tool" for m in request.messages),
        )
        steps = [call("look_up"), call("sms", to="[redacted-1]")]
        if prompt != "text":
            steps = [call("refund", order=prompt), *[call("wait")] * prompt.startswith("slow")]
        return [*steps, "done"][answered]

    options = {
        "model": ScriptedModel(script),
        "tools": [look_up, sms, refund, wait],
        "hooks": [hooks.redact(r"\+27[\d ]{11,12}", restore_for=["sms"])],
    }
    plain = Agent("plain", **options)
    parent = Agent(
        "parent",
        model=ScriptedModel([call("plain", task="text"), "[1]"]),
        tools=[plain.as_tool()],
        output=list[int],
        spend_limit=LIMIT,
    )
    return plain, Agent("durable", durable=True, **options), parent


def build_clerk(done):
    """For what format 2 added. Its prompt names the tool that it calls."""

    async def ask() -> Wait:
        return Wait("Which order?")

    @tool(effect=True, quota=Quota(1), preview=lambda call, ctx: f"Credit number {len(done) + 1}")
    async def credit() -> str:
        done.append("credit")
        return "credited"

    def script(request):
        last = [m for m in request.messages if not m.notice][-1]
        return last.content if last.role == "tool" else call(last.content)

    return Agent("clerk", model=ScriptedModel(script), tools=[ask, credit])


async def write(address):
    plain, durable, parent = build([], hang=True)
    store = open_store(address, key=KEY)
    async with Runtime(store=store, approval_timeout=1e10, lease=1) as runtime:
        await runtime.run(plain, "pruned", run_id="pruned")
        await store.prune(before=1e10)
        (pending,) = (await runtime.run(plain, "text", run_id="approved")).pending
        await (
            await runtime.resume("approved", Approve(pending.id, by="sam", roles=["chief"]))
        ).wait()
        await runtime.run(plain, "text", run_id="paused", owner="ada")
        await runtime.run(plain, "lost", run_id="unknown")
        await runtime.run(parent, "go", run_id="nested", images=[PICTURE])
        clerk, chat = build_clerk([]), {"owner": "ada", "requester": "bo", "conversation": "chat"}
        await runtime.run(clerk, "credit", documents=[LETTER], **chat)
        await runtime.run(clerk, "ask", run_id="asking", **chat)
        await runtime.run(clerk, "credit", run_id="over-quota", owner="ada")
        await runtime.run(clerk, "ask", run_id="erased", owner="cy")
        await runtime.erase("cy", by="kim")
        await runtime.halt(agent="clerk", owner="dee", by="kim", reason="fraud")
        await runtime.enqueue(durable, "later", run_id="queued")
        await runtime.start(plain, "slow 1", run_id="orphan")
        await runtime.start(durable, "slow 2", run_id="durable")
        await anyio.sleep(1)
        print(await store.head(), flush=True)
        await store.aclose()
        os._exit(0)  # as a host that dies


def output(*command):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def write_fixtures(folder):
    database = folder / f"sqlite-{VERSION}.db"
    database.unlink(missing_ok=True)
    database.with_suffix(".head").write_text(output(sys.executable, __file__, database))
    dump = folder / f"postgres-{VERSION}.sql"
    with new_schema(os.environ[SERVER]) as url:
        dump.with_suffix(".head").write_text(output(sys.executable, __file__, url))
        ((schema,),) = sql(url, "SELECT current_schema()")
        text = output(Path(os.environ[BINARIES], "pg_dump"), "-O", "--inserts", "-n", schema, url)
    setting = r"(?m)^(--|\\|SET |SELECT pg_catalog|CREATE SCHEMA|$).*\n"
    dump.write_text(re.sub(setting, "", text).replace(f"{schema}.", ""))


if __name__ == "__main__":
    if sys.argv[1:]:
        anyio.run(write, sys.argv[1])
    write_fixtures(TESTS / "fixtures")
