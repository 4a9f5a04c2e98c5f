"""The service inside an app, driven through ASGI on both backends, mostly in virtual time."""

import dataclasses
import json

import anyio
import msgspec
import pydantic
import pytest
from fastapi import FastAPI, HTTPException

from checkrein import Agent, Context, Runtime, Wait, tool
from checkrein.stores import MemoryStore
from checkrein.testing import ScriptedModel, call
from checkrein_adapters.service import Identity, bearer_tokens
from support.service import ids, problem
from support.service_embedding import ANN, client_of, finish, make, napper, serving, start

pytestmark = pytest.mark.anyio


async def connect(app, method, path, send, receive=anyio.sleep_forever):
    scope = {"type": "http", "method": method, "path": path, "query_string": b"", "headers": []}
    await app(scope, receive, send)


@pytest.mark.virtual_time
async def test_mounted_in_fastapi_with_cookies_and_deps_for_each_stretch():
    seen = []

    @tool(approval=True)
    async def act(ctx: Context) -> str:
        seen.append(ctx.deps)
        return "done"

    async def look(ctx: Context) -> str:
        seen.append(ctx.deps)
        return "seen"

    async def authenticate(request):
        if (name := request.cookies.get("user")) == "banned":
            raise HTTPException(403, "Banned")
        return name and Identity(name, ["start", "approve"] if name != "guest" else [], "team")

    async def deps(owner, identity, request):
        return owner, identity.name, request.url.path.rpartition("/")[2]

    model = ScriptedModel([call("look"), call("act"), "Done"])
    service = make(
        Agent("a", model=model, tools=[look, act]),
        authenticate=authenticate,
        deps=deps,
        trusted_origins=["https://front.test"],
    )
    app = FastAPI(lifespan=service.lifespan)
    app.mount("/deep/down", service)
    async with app.router.lifespan_context(app), client_of(app) as client:
        client.base_url = "http://app.test/deep/down"
        assert problem(await start(client)) == (401, "unauthenticated")
        assert problem(await start(client, Cookie="user=banned")) == (403, "forbidden")
        client.cookies["user"] = "guest"
        assert (await client.get("/me")).json()["roles"] == []
        assert problem(await client.get("/runs")) == (403, "forbidden")
        client.cookies["user"] = "ann"
        run_id = (await start(client)).json()["run_id"]
        (pending,) = (await finish(client, run_id))[-1].data["outcome"]["pending"]
        client.cookies["user"] = "bob"
        body = {"decisions": [{"call_id": pending["id"], "approve": True}]}
        for origin, status in ("https://other.test", 403), ("https://front.test", 200):
            headers = {"Origin": origin, "Sec-Fetch-Site": "cross-site"}
            response = await client.post(f"/runs/{run_id}/decisions", json=body, headers=headers)
            assert response.status_code == status
        assert (await finish(client, run_id))[-1].data["reason"] == "completed"
    assert seen == [("team", "ann", "runs"), ("team", "bob", "decisions")]


@pytest.mark.virtual_time
async def test_a_kept_run_is_recovered_with_its_owners_deps_even_if_they_fail_at_first():
    store, asked = MemoryStore(), []

    def deps(*arguments):
        asked.append(arguments)
        if len(asked) == 1:
            raise LookupError

    agent = napper(100, durable=True)
    async with serving(make(agent, store=store, drain=1)) as client:
        run_id = (await start(client)).json()["run_id"]
    async with serving(make(agent, store=store, deps=deps)) as client:
        read = await finish(client, run_id)
    assert "run_recovered" in [frame.kind for frame in read]
    assert read[-1].data["outcome"]["output"] == "Awake"
    assert asked == [("ann", None, None)] * 2


@pytest.mark.virtual_time
async def test_a_run_on_another_host_shows_usage_counted_from_the_ledger():
    store, agent = MemoryStore(), napper(100)
    async with Runtime(store=store) as elsewhere, serving(make(agent, store=store)) as client:
        run = await elsewhere.start(agent, "Go", owner="ann")
        await anyio.sleep(1)
        for _ in range(2):
            (row,) = (await client.get("/runs")).json()["runs"]
            assert (row["host"], row["budget"]["turns"]) == ("other", 25)
            assert (row["usage"]["turns"], row["usage"]["tool_calls"]) == (1, 1)
            assert row["usage"]["tokens"] == run.usage.tokens > 0


@pytest.mark.virtual_time
async def test_a_run_that_python_started_under_any_id_can_be_reached():
    service = make(agent := napper(100))
    async with serving(service) as client:
        await service.runtime.start(agent, "Go", owner="ann", run_id="order/17 é")
        path = "order%2F17%20%C3%A9"
        assert (await client.get(f"/runs/{path}")).json()["host"] == "this"
        assert (await client.get(f"/runs/{path}/cancel")).headers["Allow"] == "POST"
        assert (await client.post(f"/runs/{path}/cancel")).json()["reason"] == "cancelled"
        assert (await finish(client, path))[-1].data["run_id"] == "order/17 é"


@pytest.mark.virtual_time
async def test_a_quiet_stream_has_heartbeats():
    async with serving(make(napper(100), heartbeat=15)) as client:
        read = await finish(client, (await start(client)).json()["run_id"])
    assert [frame.kind for frame in read].count("heartbeat") == 6
    assert ids(read) == list(range(len(ids(read))))


@pytest.mark.virtual_time
async def test_a_stalled_reader_delays_no_run_and_loses_its_place_among_the_streams():
    async def stall(message):
        if message["type"] == "http.response.body":
            await anyio.sleep_forever()

    service = make(napper(10), max_streams=1)
    async with serving(service) as client, anyio.create_task_group() as group:
        run_id = (await start(client)).json()["run_id"]
        group.start_soon(connect, service, "GET", f"/runs/{run_id}/events", stall)
        await anyio.sleep(11)
        assert (await client.get(f"/runs/{run_id}")).json()["reason"] == "completed"
        refused = await client.get(f"/runs/{run_id}/events")
        assert (problem(refused), refused.headers["Retry-After"]) == (
            (429, "too_many_streams"),
            "1",
        )
        await anyio.sleep(70)
        assert (await finish(client, run_id))[-1].kind == "end"


@pytest.mark.virtual_time
async def test_overload_is_a_429_that_readiness_shows_and_a_repeated_key_passes():
    key = {"Idempotency-Key": "k"}
    async with serving(make(napper(10), max_running=1)) as client:
        run_id = (await start(client, **key)).json()["run_id"]
        refused = await start(client)
        assert (problem(refused), refused.headers["Retry-After"]) == ((429, "overloaded"), "1")
        assert problem(await client.get("/readyz")) == (503, "full")
        assert (await start(client, **key)).json()["run_id"] == run_id
        await finish(client, run_id)
        assert (await client.get("/readyz")).status_code == 200


@pytest.mark.virtual_time
async def test_a_body_is_limited_in_size_and_time():
    sent = []

    async def endless():
        return {"type": "http.request", "body": b" " * 60, "more_body": True}

    async def keep(message):
        sent.append(message)

    service = make(napper(0), max_body=100)
    async with serving(service) as client:
        assert problem(await client.post("/runs", content=b" " * 101)) == (413, "too_large")
        await connect(service, "POST", "/runs", keep, endless)
        await connect(service, "POST", "/runs", keep)
    assert [json.loads(body["body"])["code"] for body in sent[1::2]] == ["too_large", "too_slow"]


@pytest.mark.virtual_time
async def test_a_store_that_hangs_is_a_503():
    class Hanging(MemoryStore):
        async def load(self, run_id):
            await anyio.sleep_forever()

    async with serving(make(napper(0), store=Hanging())) as client:
        for response in await start(client), await client.get("/runs/x"):
            assert problem(response) == (503, "store_unavailable")


class AsStruct(msgspec.Struct):
    crews: int


class AsModel(pydantic.BaseModel):
    crews: int


@dataclasses.dataclass
class AsDataclass:
    crews: int


@pytest.mark.parametrize("kind", [AsStruct, AsModel, AsDataclass])
async def test_a_typed_output_is_sent_as_json(kind):
    async with serving(make(Agent("a", model=ScriptedModel(['{"crews": 2}']), output=kind))) as c:
        run_id = (await start(c)).json()["run_id"]
        assert (await finish(c, run_id))[-1].data["outcome"]["output"] == {"crews": 2}
        assert (await c.get(f"/runs/{run_id}")).json()["outcome"]["output"] == {"crews": 2}


async def test_a_forgotten_lifespan_is_named_and_a_closed_service_says_so():
    service = make(napper(0))
    async with client_of(service) as client:
        with pytest.raises(RuntimeError, match=r"service\.lifespan"):
            await start(client)
        async with service.lifespan():
            pass
        assert problem(await start(client)) == (503, "draining")


async def test_an_authenticate_that_misbehaves_lets_nobody_in():
    service = make(napper(0), authenticate=lambda request: True)
    async with service.lifespan(), client_of(service, raise_app_exceptions=False) as client:
        assert problem(await start(client)) == (500, "internal")
        assert await service.runtime.store.runs() == []


def test_bad_settings_are_refused_at_once():
    for attempt, words in [
        (lambda: make(napper(0), store=None), "store must be"),
        (lambda: make(napper(0), authenticate=None), "authenticate"),
        (lambda: make(napper(0), drain=float("nan")), "drain"),
        (lambda: make(napper(0), heartbeat=0), "heartbeat"),
        (lambda: Identity("", ["start"]), "name"),
        (lambda: Identity("ann", ["start"], owner=""), "owner"),
        (lambda: Identity("ann", ["start"], every_owner="no"), "every_owner"),
        (lambda: bearer_tokens({"": ANN}), "token"),
    ]:
        with pytest.raises((TypeError, ValueError), match=words):
            attempt()


async def test_a_timer_is_woken_with_the_owners_deps_and_is_not_shown_as_the_expiry():
    async def nap(seconds: float) -> Wait:
        return Wait(seconds=seconds)

    async def look(ctx: Context) -> str:
        return ctx.deps

    def script(request):
        steps = [call("nap", seconds=0), call("look"), call("nap", seconds=600)]
        return steps[request.turn - 1]

    def deps(owner, identity, request):
        return f"{owner} {identity} {request}"

    agent = Agent("a", model=ScriptedModel(script), tools=[nap, look])
    async with serving(make(agent, deps=deps, lease=1)) as client:
        path = f"/runs/{(await start(client)).json()['run_id']}"
        while (run := (await client.get(path)).json())["usage"]["turns"] < 3 or not run["outcome"]:
            await anyio.sleep(0.05)
        assert f"{ANN.owner} None None" in (await client.get(f"{path}/events?until=now")).text
    assert (run["expires_at"], bool(run["outcome"]["pending"][0]["due_at"])) == (None, True)
