"""The agents behind `fixtures/goldens-1.json`, and the script that had release 1 write it.

The file is never written again. To see how it came about, run this against the release's commit:

    mkdir /tmp/release-1 && git archive 24fbf57 actors | tar -xC /tmp/release-1
    PYTHONPATH=/tmp/release-1/actors python tests/support/goldens.py > /tmp/goldens-1.json
"""

import json
import sys
import time

import anyio
import msgspec

from checkrein import Agent, Approve, Budget, Decline, Image, Message, Runtime, hooks, tool
from checkrein.events import ToolStarted
from checkrein.models import Price, RawCall, Reply
from checkrein.observers import Observer, Watcher
from checkrein.stores import EffectRecord, MemoryStore, RunRecord, Write
from checkrein.testing import ScriptedModel, call

PHONE = "+27 82 555 0147"
PICTURE = Image(b"GIF89a and so on")
BUDGET = Budget(turns=30, tool_calls=40, tokens=900_000, cost=90, tool_retries=3, seconds=500)


def build(done, *deployed):
    """The agents by name. Their effects go into `done`; `deployed` replaces tools of theirs."""

    @tool(cost=1, max_calls=9)
    async def look() -> str:
        return f"Ring {PHONE}"

    async def fail() -> str:
        raise OSError("no route")

    @tool(effect=True, repeat="safe", timeout=0.02)
    def stick() -> None:
        time.sleep(0.3)

    @tool(effect=True, key=lambda arguments: arguments["order"])
    async def refund(order: str) -> str:
        done.append(f"refund {order}")
        return f"refunded {order}"

    @tool(effect=True)
    async def ship(order: str) -> str:
        done.append(f"ship {order}")
        return f"shipped {order}"

    @tool(effect=True, approval=True, cost=2, max_calls=9)
    async def sms(to: str) -> str:
        done.append(f"sms {to}")
        return "sent"

    @tool(effect=True, approval=True)
    async def pay(to: str, cents: int = 5) -> str:
        done.append(f"pay {to} {cents}")
        return "paid"

    @tool(effect=True, verify=lambda call, ctx: "wire" in done)
    async def wire() -> str:
        done.append("wire")
        raise OSError("connection reset")

    @hooks.after_tool
    async def try_again(result, ctx):
        return next(retries, None) if result.call.tool == "fail" else None

    @hooks.before_state_change
    async def dawdle(change, ctx):
        """With this hook to wait for, an ending is checkpointed before it is final."""
        await anyio.sleep(0.01)

    retries = iter([hooks.Retry()])
    own = [look, tool(fail), stick, refund, ship, sms, pay, wire]
    tools = list({each.name: each for each in [*own, *deployed]}.values())

    def agent(name, *script, more=(), **options):
        model = ScriptedModel(script, price=Price(1, 2))
        return Agent(name, model=model, tools=[*tools, *more], **{"budget": BUDGET, **options})

    def tree(name, *script, **options):
        leaf = agent("leaf", *script, "leaf done").as_tool()
        middle = agent("middle", call("leaf", task="b"), "middle done", more=[leaf]).as_tool()
        return agent(name, call("middle", task="a"), "done", more=[middle], **options)

    gates = [call("sms", to=to) for to in ("ann", "bob", "cy", "[redacted-1]")]
    troubles = [RawCall("look", "{oops"), call("fail"), call("stick"), call("refund", order="7")]
    orders = [call("ship", order="7"), call("refund", order="7")]
    secret = hooks.redact(r"\+27[\d ]{11,12}", restore_for=["sms"])
    agents = [
        agent(
            "wide",
            Reply("First", [call("look"), call("refund", order="7")], opaque={"thought": "t"}),
            call("look"),
            [*troubles, call("look"), *gates],
            "[1]",
            instructions=f"The desk is on {PHONE}",
            hooks=[secret, try_again],
            output=list[int],
            observe=Budget(tool_calls=1),
        ),
        tree("nested", call("ship", order="7"), [*gates[:3], call("sms", to="di")]),
        tree("deep", call("ship", order="7"), call("wire"), durable=True),
        agent(
            "spent",
            [call("look"), *orders, call("stick")],
            gates[:3],
            "Report",
            budget=Budget(tool_calls=5),
            hooks=[dawdle],
            durable=True,
        ),
        agent("slips", call("nothing"), call("wire"), "done", durable=True),
        agent("plain", call("ship", order="7"), call("wire"), "done", hooks=[secret]),
        agent("orders", orders, call("sms", to="ann"), orders, "done"),
        tree("nested-orders", orders, call("sms", to="ann"), orders),
        agent("pays", call("pay", to="ann"), "done"),
        agent("pays-two", [call("pay", to="ann"), call("sms", to="bob")], "done"),
        tree("nested-pays", call("pay", to="ann")),
    ]
    return {each.name: each for each in agents}


async def load(golden, store):
    """Put a golden into a store, as its host left it."""
    record = msgspec.convert(golden["record"], RunRecord)
    running = msgspec.structs.replace(record, revision=0, status="running")
    writes = [Write(record.run_id, "gone", 1, running, 0, [e.encode() for e in golden["events"]])]
    for entry in msgspec.convert(golden["journal"], list[EffectRecord]):
        writes.append(Write(record.run_id, "gone", 1, intent=entry))
    record = msgspec.structs.replace(record, data=golden["data"].encode())
    for write in [*writes, Write(record.run_id, "gone", 1, record)]:
        assert (await store.write([write]))[0].accepted
    return store


class Noting(Observer):
    def watch(self, stretch):
        stretch.notes["seen"] = "yes"
        return Watcher()


class Camera(MemoryStore):
    """Keeps what a host would leave if it died, at the last moment that the store shows a mark."""

    def __init__(self, done, goldens, marks):
        super().__init__()
        self.done, self.goldens, self.marks = done, goldens, marks

    async def write(self, writes):
        receipts = []
        for write in writes:
            stored = await self.load(write.run_id)
            if stored and stored.record.status == "running":
                text = stored.record.data + msgspec.json.encode(await self.effects(write.run_id))
                for name in [name for name, mark in self.marks.items() if mark in text]:
                    await self.keep(name, write.run_id)
            receipts += await super().write([write])
        return receipts

    async def keep(self, name, run_id):
        record = (await self.load(run_id)).record
        self.goldens[name] = {
            "record": msgspec.structs.replace(record, data=b""),
            "data": record.data.decode(),
            "events": [event.decode() for event in await self.events(run_id)],
            "journal": await self.effects(run_id),
            "done": self.done[:],
        }


async def write_goldens():
    goldens = {}

    async def play(name, *, decide=None, finish=None, lost=None, keep=True, **options):
        done = []
        store, agent = Camera(done, goldens, lost or {}), build(done)[name]
        async with Runtime(store=store, observers=[Noting()], approval_timeout=1e10) as runtime:
            run = await runtime.start(
                agent, "Go", run_id=name, owner="ada", reference="T1", **options
            )
            if name == "wide":
                async with run.events() as news:
                    async for event in news:
                        if isinstance(event, ToolStarted) and event.tool == "stick":
                            run.tell("Be brief")
            outcome = await run.wait()
            if decide:
                decisions = decide(*[pending.id for pending in outcome.pending])
                outcome = await (await runtime.resume(name, *decisions, owner="ada")).wait()
            if keep:
                await store.keep(name, name)
            if finish:
                decisions = finish(*[pending.id for pending in outcome.pending])
                await (await runtime.resume(name, *decisions, owner="ada")).wait()
                await store.keep(f"{name}-ended", name)

    def edit(first, *others):
        return [Approve(first, by="sam", roles=["chief"], arguments={"to": "amy"})]

    def edit_and_decline(first, second, *others):
        return [*edit(first), Decline(second, by="kim", roles=["clerk"], reason="no", stop=False)]

    history = [Message("user", "Hello"), Message("assistant", "Hi")]
    await play("wide", decide=edit_and_decline, history=history, images=[PICTURE], requester="bo")
    await play("nested", decide=edit_and_decline)
    ends = {"spent-edited": b'"edited":true', "spent-ending": b'"output":"Report"'}
    await play("spent", finish=edit, lost=ends)
    await play("deep", keep=False, lost={"deep": rb"\\\"running\\\":true"})
    await play(
        "slips", keep=False, lost={"slips": b'"slips":1', "verifying": b'"not_run","error":"O'}
    )
    await play("plain", keep=False, lost={"plain": b'"redacts":true', "plain-wiring": b"unknown"})
    await play("pays-two", decide=lambda first, second: [Approve(first, by="sam")])
    for name in ("orders", "nested-orders", "pays", "nested-pays"):
        await play(name)

    done = goldens["deep"]["done"][:]
    store = Camera(done, goldens, {"deep-twice": b'"journal":[{'})
    await load(msgspec.to_builtins(goldens["deep"]), store)
    async with Runtime([build(done)["deep"]], store=store) as runtime:
        await (await runtime.recover())[0].wait()
    json.dump(msgspec.to_builtins(goldens), sys.stdout, indent=1)


if __name__ == "__main__":
    anyio.run(write_goldens)
