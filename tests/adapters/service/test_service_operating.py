"""Halts, the worklist, search and what a running run is doing, over HTTP. In virtual time."""

import json

import anyio
import pytest
from msgspec.structs import replace

from checkrein import Agent, Runtime, Store, events, tool
from checkrein.stores import MemoryStore, RunRecord, Write
from checkrein.testing import ScriptedModel, call
from checkrein_adapters.service import Identity, _limits
from support import of
from support.service import problem
from support.service_embedding import finish, make, nap, napper, serving, start

pytestmark = [pytest.mark.anyio, pytest.mark.virtual_time]

PEOPLE = {
    "root": Identity("root", ["start", "operate"], every_owner=True),
    "ann": Identity("ann", ["start", "operate"], "water"),
    "bob": Identity("bob", ["start", "operate"], "roads"),
    "customer": Identity("customer", ["start"], "water"),
    "guest": Identity("guest", [], "water"),
}


def serve(agent, **options):
    def authenticate(request):
        return PEOPLE[request.headers.get("Who", "root")]

    return make(agent, authenticate=authenticate, drain=0, **options)


async def get(client, path, who="root", **query):
    response = await client.get(path, params=query, headers={"Who": who})
    assert response.is_success, response.text
    return response.json()


def post(client, path, who="root", **body):
    return client.post(path, json=body, headers={"Who": who})


async def pages(client, path, key, who="root", **query):
    found = [await get(client, path, who, **query)]
    while found[-1]["next"]:
        found.append(await get(client, path, who, cursor=found[-1]["next"], **query))
    return [page[key] for page in found]


def payer(name="a"):
    @tool(effect=True)
    async def pay(cents: int) -> str:
        await anyio.sleep_forever()

    return Agent(name, model=ScriptedModel([call("pay", cents=2**60), "Paid"]), tools=[pay])


async def test_a_halt_stops_runs_and_starts_until_it_is_lifted():
    async with serving(serve(napper(100))) as client:
        run_id = (await start(client)).json()["run_id"]
        made = await post(client, "/halts", agent="a", reason="a bad release")
        halt = made.json()
        assert (made.status_code, halt["by"], halt["reason"]) == (201, "root", "a bad release")
        assert (await finish(client, run_id))[-1].data["reason"] == "cancelled"
        assert problem(await start(client)) == (409, "halted")
        assert await get(client, "/halts", "guest") == {"halts": [halt | {"reason": ""}]}
        assert (await post(client, f"/halts/{halt['id']}/lift")).json() == halt
        assert problem(await post(client, f"/halts/{halt['id']}/lift")) == (404, "unknown_halt")
        assert (await start(client)).status_code == 201
        for body in {}, {"reason": "why"}, {"agent": "a", "everything": True}, {"owner": "a\n"}:
            assert problem(await post(client, "/halts", **body)) == (422, "invalid"), body
        assert await get(client, "/halts") == {"halts": []}


async def test_an_owners_operator_halts_lifts_and_sees_only_within_that_owner():
    async with serving(serve(napper(100))) as client:
        assert problem(await post(client, "/halts", "ann", owner="roads")) == (403, "forbidden")
        own = (await post(client, "/halts", "ann", everything=True, reason="an audit")).json()
        assert (own["owner"], own["agent"], own["tool"]) == ("water", None, None)
        assert problem(await start(client, Who="customer")) == (409, "halted")
        assert (await start(client, Who="bob")).status_code == 201
        wide = (await post(client, "/halts", tool="nap", reason="water's data leaks")).json()
        assert (await get(client, "/halts", "bob"))["halts"] == [wide | {"reason": ""}]
        assert (await get(client, "/halts", "ann"))["halts"] == [own, wide | {"reason": ""}]
        assert "audit" not in str(await get(client, "/halts", "customer"))
        assert problem(await post(client, f"/halts/{own['id']}/lift", "bob"))[0] == 404
        assert problem(await post(client, f"/halts/{wide['id']}/lift", "ann"))[0] == 403
        assert (await post(client, f"/halts/{own['id']}/lift", "ann")).is_success
        assert (await get(client, "/halts"))["halts"] == [wide]


async def test_a_store_without_the_methods_is_unsupported():
    lacking = {name: getattr(Store, name) for name in ("halt", "lift", "unsettled", "search")}
    async with serving(serve(napper(0), store=type("Old", (MemoryStore,), lacking)())) as client:
        run_id = (await start(client)).json()["run_id"]
        for response in [
            await post(client, "/halts", agent="a"),
            await post(client, "/halts/any/lift"),
            await client.get("/unsettled"),
            await client.get("/runs?reference=T-1"),
        ]:
            assert problem(response) == (501, "unsupported")
        assert (await get(client, "/runs", search="go"))["runs"][0]["run_id"] == run_id


async def test_unknown_effects_are_paged_and_each_is_settled_once_under_the_callers_name():
    service = serve(payer())
    async with serving(service) as client:
        runs = []
        for who in "ann", "ann", "ann", "bob":
            runs.append((await start(client, Who=who)).json()["run_id"])
            await anyio.sleep(1)
        (begun,) = (await get(client, f"/runs/{runs[0]}"))["effects_so_far"]
        assert (begun["status"], begun["arguments"]) == ("unknown", {"cents": 2**60})
        path, body = f"/runs/{runs[0]}/settlements", {"call_id": begun["call_id"], "applied": True}
        assert problem(await post(client, path, **body)) == (409, "wrong_call")
        await post(client, "/agents/a/cancel", finish="nothing")
        await anyio.sleep(5)
        listed = await pages(client, "/unsettled", "effects", "ann", limit=2)
        assert [[e["run_id"] for e in page] for page in listed] == [runs[2:0:-1], runs[:1]]
        assert listed[1][0]["arguments"] == {"cents": 2**60}

        assert problem(await post(client, path, "bob", **body)) == (404, "unknown_run")
        run = (await post(client, path, "ann", **body)).json()
        assert (run["unknown_effects"], run["settled_effects"]) == (0, 1)
        assert problem(await post(client, path, **body)) == (409, "wrong_call")
        (settled,) = of(await service.runtime.outcome(runs[0]), events.EffectSettled)
        assert (settled.by, settled.applied) == ("ann", True)
        assert len((await get(client, "/unsettled"))["effects"]) == 3
        assert problem(await client.get("/unsettled?cursor=x")) == (422, "invalid")


async def test_runs_are_found_by_reference_id_conversation_and_words():
    async def found(who="root", **query):
        listed = await pages(client, "/runs", "runs", who, limit=1, **query)
        return [[run["prompt"] for run in page] for page in listed]

    agent = napper(0)
    async with serving(serve(agent)) as client:
        first = await post(client, "/runs", "ann", agent="a", prompt="A leak", reference="north")
        run = first.json()
        assert (run["reference"], run["agent_digest"]) == ("north", agent.digest)
        for prompt, conversation in ("See north", "private"), ("Other", "north"):
            await anyio.sleep(1)
            await post(client, "/runs", "ann", agent="a", prompt=prompt, conversation=conversation)
        assert await found(search="north") == [["Other"], ["A leak"]]
        assert await found(search='"north"') == [["See north"]]
        assert await found(reference="north") == await found(search="LEAK") == [["A leak"]]
        assert await found(search=run["run_id"][:8]) == [["A leak"]]
        assert await found("bob", search="north") == [[]]
        assert await found("customer", search="north") == [["A leak"]]  # and no hint of the others
        assert problem(await client.get("/runs?search=a&reference=a")) == (422, "invalid")
        for query in "search=+", "reference=+":
            assert problem(await client.get(f"/runs?{query}")) == (422, "invalid")
        padded = await post(client, "/runs", agent="a", prompt="Go", reference="north ")
        assert problem(padded) == (422, "invalid")
        await post(client, "/runs", "customer", agent="a", prompt="Keep it private")
        assert await found("customer", search="private") == [["Keep it private"]]


async def test_a_key_and_a_reference_go_together():
    async with serving(serve(napper(0))) as client:

        def send(**more):
            body = {"agent": "a", "prompt": "Go", **more}
            return client.post("/runs", json=body, headers={"Idempotency-Key": "k"})

        answers = [await send(reference="T-1"), await send(reference="T-1")]
        assert [(a.status_code, a.json()["reference"]) for a in answers] == [
            (201, "T-1"),
            (200, "T-1"),
        ]
        assert problem(await send(reference="T-2")) == (422, "key_reused")


async def test_a_request_that_0_1_stored_can_be_repeated_and_shows_no_reference():
    """The id and the event are those that the service of 0.1 made of this request."""
    run_id, store = "9838a71ec980e65d5c9e4f6ad2bf58ad", MemoryStore()
    event = {"type": "run_started", "at": 1.0, "agent": "clerk", "prompt": "Hello"}
    event |= {"owner": "water", "budget": {}, "requester": "app"}
    event |= {"reference": "5e7f8318105c14cc697f4ff6f1f8556c"}
    record = RunRecord(run_id, 1, "running", "clerk", "water", 1.0, 1.0)
    await store.renew("old", 1000)
    for each in record, replace(record, run_id="from-python"):
        await store.write([Write(each.run_id, "old", 1, each, 0, [json.dumps(event).encode()])])
    app = Identity("app", ["start"], "water")
    async with serving(make(napper(0, "clerk"), store=store, authenticate=lambda _: app)) as client:
        body, key = {"agent": "clerk", "prompt": "Hello"}, {"Idempotency-Key": "order-7"}
        again = await client.post("/runs", json=body, headers=key)
        assert (again.status_code, again.json()["run_id"]) == (200, run_id)
        assert again.json()["reference"] is again.json()["agent_digest"] is None
        other = await client.post("/runs", json=body | {"prompt": "Bye"}, headers=key)
        assert problem(other) == (422, "key_reused")
        assert (await get(client, "/runs/from-python"))["reference"] == event["reference"]


async def test_a_row_has_the_oldest_open_step_even_in_a_sub_agent_on_another_host():
    async def think(request):
        await anyio.sleep_forever()

    both = [call("inner", task="Nap"), call("nap", seconds=10)]
    boss = Agent("boss", model=ScriptedModel([both]), tools=[nap, napper(500, "inner").as_tool()])
    store = MemoryStore()
    async with serving(serve(boss, store=store)) as client, Runtime(store=store) as other:

        async def step(run):
            await anyio.sleep(1)
            row = await get(client, f"/runs/{run.id}")
            assert row["host"] == "other"
            return [row["step"][name] for name in ("kind", "name", "agents")], row["stopping"]

        run = await other.start(boss, "Go")
        assert await step(run) == (["tool", "nap", []], False)
        await anyio.sleep(10)
        assert await step(run) == (["tool", "nap", ["inner"]], False)
        model = ScriptedModel(think)
        thinker = await other.start(Agent("thinker", model=model), "Go")
        assert await step(thinker) == (["model", model.name, []], False)
        paying = await other.start(payer(), "Go")
        assert await step(paying) == (["effect", "pay", []], False)
        await post(client, f"/runs/{paying.id}/cancel")
        assert await step(paying) == (["effect", "pay", []], True)
        await post(client, f"/runs/{paying.id}/cancel", finish="nothing")
        assert [effect.status for effect in (await paying.wait()).effects] == ["unknown"]


async def test_the_sort_by_step_covers_all_running_runs_and_is_paged(monkeypatch):
    monkeypatch.setattr(_limits, "RUNS_PER_READ", 4)
    monkeypatch.setattr(_limits, "CALLS_AT_ONCE", 2)

    def play(request):
        return call("nap", seconds=int(request.messages[0].content) if request.turn == 1 else 500)

    async with serving(serve(Agent("a", model=ScriptedModel(play), tools=[nap]))) as client:

        async def order():
            listed = await pages(client, "/runs", "runs", status="running", sort="step", limit=3)
            return [int(run["prompt"]) for page in listed for run in page]

        naps = [50, 30, 90, 20, 70, 400, 40, 80, 60]
        for seconds in naps:
            await post(client, "/runs", agent="a", prompt=str(seconds))
            await anyio.sleep(0.1)
        await anyio.sleep(1)
        assert await order() == naps
        await anyio.sleep(100)
        assert await order() == [400, *sorted(naps)[:-1]]
        assert problem(await client.get("/runs?sort=step")) == (422, "invalid")
