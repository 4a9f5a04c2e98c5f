"""Stored conversations and erasure over HTTP, on both backends."""

# ruff: noqa: F811
import base64

import anyio
import pytest

from checkrein import Agent, Runtime, tool
from checkrein.stores import MemoryStore, Store
from checkrein.testing import ScriptedModel, call
from checkrein_adapters.service import Identity
from support.databases import open_store, postgres_url, store_address  # noqa: F401
from support.service import problem, unique
from support.service_embedding import finish, make, serving

pytestmark = pytest.mark.anyio
PEOPLE = {
    "ann": Identity("ann", ["start"], "acme"),
    "bob": Identity("bob", ["start"], "acme"),
    "desk": Identity("desk", ["start", "approve"], "acme"),
    "admin": Identity("admin", ["operate"], "acme"),
    "namesake": Identity("ann", ["start", "approve", "operate"], "globex"),
    "root": Identity("root", ["operate"], every_owner=True),
}


@tool(effect=True, approval=True)
async def pay() -> str:
    return "paid"


@tool(effect=True)
async def wire(to: str) -> str:
    raise TimeoutError


async def hang() -> str:
    await anyio.sleep_forever()


def play(request):
    said = [m.content for m in request.messages if m.role == "user" and not m.notice]
    steps = {"pay": call("pay"), "wire": call("wire", to="Ann's aunt"), "hang": call("hang")}
    return steps[said[-1]] if request.turn == 1 and said[-1] in steps else " | ".join(said)


agent = Agent("a", model=ScriptedModel(play), tools=[pay, wire, hang])


def service(store=None):
    def authenticate(request):
        return PEOPLE[request.headers.get("Who", "desk")]

    return make(agent, store=store or MemoryStore(), authenticate=authenticate, drain=0)


async def say(client, who, prompt, conversation="chat/7", key=None, **more):
    body = {"agent": "a", "prompt": prompt, "conversation": conversation, **more}
    headers = {"Who": who} | ({"Idempotency-Key": key} if key else {})
    return await client.post("/runs", json=body, headers=headers)


async def turn(client, *arguments, **options):
    started = await say(client, *arguments, **options)
    assert started.status_code == 201, started.text
    return (await finish(client, started.json()["run_id"]))[-1].data


async def read(client, who, **query):
    return await client.get("/conversations/chat%2F7", params=query, headers={"Who": who})


async def erase(client, who, **body):
    return await client.post("/erasures", json=body, headers={"Who": who})


async def test_turns_build_on_each_other_and_a_busy_conversation_names_its_run(store_address):
    async with serving(service(open_store(store_address))) as client:
        assert problem(await read(client, "ann")) == (404, "unknown_conversation")
        assert (await turn(client, "ann", "one"))["conversation"] == "chat/7"
        paused = await turn(client, "ann", "pay", key="k")
        run_id = paused["run_id"]
        busy = await say(client, "ann", "two", key="other")
        assert (problem(busy), busy.json()["run_id"]) == ((409, "conversation_busy"), run_id)
        again = await say(client, "ann", "pay", key="k")
        assert (again.status_code, again.json()["run_id"]) == (200, run_id)
        assert problem(await say(client, "ann", "pay", "elsewhere", "k")) == (422, "key_reused")
        seen = (await read(client, "ann")).json()
        assert (seen["busy"], seen["run_id"], seen["requester"]) == (True, run_id, "ann")

        decision = {"call_id": paused["outcome"]["pending"][0]["id"], "approve": True}
        await client.post(f"/runs/{run_id}/decisions", json={"decisions": [decision]})
        await finish(client, run_id)
        last = await turn(client, "ann", "two", key="other")
        assert last["outcome"]["output"] == "one | pay | two"
        messages = (await read(client, "ann")).json()["messages"]
        (asked,), (result,) = ([m for m in messages if m[k]] for k in ("calls", "call_id"))
        assert (result["call_id"], result["content"]) == (asked["calls"][0]["id"], "paid")
        seeded = await say(client, "ann", "x", history=[{"role": "user", "content": "Hi"}])
        assert problem(seeded) == problem(await say(client, "ann", "x", "..")) == (422, "invalid")


async def test_copies_of_a_request_make_one_turn(store_address):
    answers = []

    async def send(client):
        answers.append(await say(client, "ann", "one", key="k"))

    async with (
        serving(service(open_store(store_address))) as one,
        serving(service(open_store(store_address))) as two,
    ):
        async with anyio.create_task_group() as group:
            for client in [one, two] * 4:
                group.start_soon(send, client)
        assert sorted(answer.status_code for answer in answers) == [200] * 7 + [201]
        (run_id,) = {answer.json()["run_id"] for answer in answers}
        await finish(one, run_id)
        assert (await turn(two, "ann", "two"))["outcome"]["output"] == "one | two"


async def test_a_conversation_and_its_runs_are_open_to_its_beginner_and_the_owners_staff():
    async with serving(service()) as client:
        plain = await turn(client, "ann", "for the team", None)
        first = await turn(client, "ann", "secret")
        theirs = await turn(client, "desk", "from the desk")
        for who in "ann", "desk", "admin":
            assert "secret" in (await read(client, who)).text
        assert "secret" in (await read(client, "root", owner="acme")).text
        for who in "bob", "namesake", "root":
            assert problem(await read(client, who)) == (404, "unknown_conversation")
        assert problem(await read(client, "namesake", owner="acme")) == (403, "forbidden")
        assert problem(await say(client, "bob", "let me in")) == (403, "forbidden")

        live = (await say(client, "ann", "hang")).json()
        refused, as_bob = await say(client, "bob", "let me in"), {"Who": "bob"}
        assert (problem(refused), live["run_id"] in refused.text) == ((403, "forbidden"), False)
        for run in first, theirs, live:
            path = f"/runs/{run['run_id']}"
            for response in [
                await client.get(path, headers=as_bob),
                await client.get(f"{path}/events", headers=as_bob),
                await client.post(f"{path}/cancel", headers=as_bob),
                await client.post(f"{path}/messages", json={"text": "Hi"}, headers=as_bob),
            ]:
                assert problem(response) == (404, "unknown_run")
        for who, runs in ("bob", [plain]), ("ann", [plain, first, theirs, live]):
            listed = (await client.get("/runs", headers={"Who": who})).json()["runs"]
            assert {run["run_id"] for run in listed} == {run["run_id"] for run in runs}
        stopped = await client.post(f"/runs/{live['run_id']}/cancel", headers={"Who": "ann"})
        assert stopped.json()["outcome"]["detail"] == "Cancelled by ann"
        await turn(client, "ann", "pay")
        for who, count in ("bob", 0), ("ann", 1):
            waiting = await client.get("/approvals", headers={"Who": who})
            assert len(waiting.json()["approvals"]) == count


@pytest.mark.parametrize("winner_says", ["secret", "pay"])
@pytest.mark.parametrize("found_it_new", [False, True])
async def test_of_two_who_begin_one_id_the_loser_gets_nothing_of_it(winner_says, found_it_new):
    async def overtake():
        await turn(client, "ann", winner_says)

    class Overtaken(MemoryStore):
        meanwhile = (overtake,)

        async def conversation(self, name, owner, *, parts=True):
            todo, self.meanwhile = self.meanwhile, ()
            for step in todo:
                await step()
                if found_it_new:
                    return None
            return await super().conversation(name, owner, parts=parts)

    async with serving(service(Overtaken())) as client:
        assert problem(await say(client, "bob", "mine")) == (403, "forbidden")
        assert "mine" not in (await read(client, "ann")).text + (await client.get("/runs")).text


@pytest.mark.long
async def test_a_conversation_is_read_in_bounded_pages_and_files_come_on_request():
    pdf = base64.b64encode(b"%PDF-1.7 lease").decode()
    app = service()
    async with serving(app) as client:
        await turn(client, "ann", "one", documents=[{"data": pdf, "name": "lease.pdf"}])
        await turn(client, "ann", "two")
        whole, pages, cursor = await app.runtime.messages("chat/7", owner="acme"), [], ""
        while cursor is not None:
            page = (await read(client, "ann", limit=3, cursor=cursor)).json()
            pages, cursor = [page["messages"], *pages], page["next"]
        assert (len(pages[-1]), len(pages) > 1) == (3, True)
        paged = [(m["index"], m["content"]) for page in pages for m in page]
        assert paged == list(enumerate(m.content for m in whole))
        file = {"media_type": "application/pdf", "name": "lease.pdf", "size": 14, "data": None}
        assert pages[0][0]["files"] == [file]
        inlined = (await read(client, "ann", files=True)).json()
        assert inlined["messages"][0]["files"] == [file | {"data": pdf}]
        for query in {"cursor": "-1"}, {"cursor": "\n"}, {"limit": 201}:
            assert problem(await read(client, "ann", **query)) == (422, "invalid")

        long = [{"role": r, "content": "x" * 400_000} for r in ["user", "assistant"] * 2]
        await turn(client, "ann", "Go", "long", history=long)
        page = await client.get("/conversations/long", params={"cursor": 4})
        assert (len(page.content) < 1_000_000, page.json()["next"]) == (True, "2")


async def test_an_operator_erases_only_within_its_tenant_and_only_whom_it_names(store_address):
    async with serving(service(open_store(store_address))) as client:
        unknown = await turn(client, "ann", "wire")
        await turn(client, "ann", "pay")
        await turn(client, "bob", "stays", "his")
        await say(client, "namesake", "stays")
        for who in "ann", "desk", "namesake":
            refused = await erase(client, who, owner="acme", requester="ann")
            assert problem(refused) == (403, "forbidden")
        for body in {}, {"requester": None}, {"requester": "ann", "everybody": True}:
            assert problem(await erase(client, "admin", owner="acme", **body)) == (422, "invalid")
        assert problem(await erase(client, "root", owner="\0", everybody=True)) == (422, "invalid")

        erased = (await erase(client, "admin", owner="acme", requester="ann")).json()
        assert (erased["runs"], erased["conversations"]) == (2, 1)
        ((run_id, arguments),) = [(e["run_id"], e["arguments"]) for e in erased["unknown"]]
        assert (run_id, "Ann's aunt" in arguments) == (unknown["run_id"], True)
        assert problem(await read(client, "ann")) == (404, "unknown_conversation")
        assert problem(await client.get(f"/runs/{run_id}")) == (404, "unknown_run")
        assert [run["prompt"] for run in (await client.get("/runs")).json()["runs"]] == ["stays"]
        assert (await erase(client, "root", owner="acme", everybody=True)).json()["runs"] == 1
        assert (await read(client, "namesake")).status_code == 200


@pytest.mark.virtual_time
async def test_no_replica_keeps_an_erased_prompt_and_a_late_retry_does_not_bring_it_back():
    store, prompt = MemoryStore(), unique()
    apps = service(store), service(store)

    def remembered(text):
        return any(text in repr(app._site.views._notes) for app in apps)

    async with serving(apps[0]) as one, serving(apps[1]) as two:
        await turn(one, "ann", prompt, key="k")
        await erase(one, "admin", owner="acme", requester="ann")
        assert not remembered(prompt)
        assert problem(await say(two, "ann", prompt, key="k")) == (410, "erased")
        assert (await two.get("/runs")).json()["runs"] == []

        await turn(two, "ann", prompt)
        await erase(one, "admin", owner="acme", requester="ann")
        assert remembered(prompt)
        await anyio.sleep(61)
        assert not remembered(prompt)


@pytest.mark.parametrize("prompt", ["pay", "hang"])
@pytest.mark.parametrize("cancels_first", [True, False])
@pytest.mark.long(keep=5)
async def test_an_open_stream_ends_when_its_run_is_erased(store_address, prompt, cancels_first):
    store, ended = open_store(store_address), []

    async def follow(run_id):
        ended.append(await finish(client, run_id, until="end"))

    app = service(open_store(store_address))
    async with serving(service(open_store(store_address))) as host, serving(app) as client:
        run_id = (await say(host, "ann", prompt)).json()["run_id"]
        async with Runtime(store=store) as elsewhere, anyio.create_task_group() as group:
            group.start_soon(follow, run_id)
            while not app._site.streams:
                await anyio.sleep(0.01)
            if cancels_first:
                await elsewhere.erase("acme", by="admin")
            else:
                await store.erase("acme", None, by="admin", at=0)
        assert len(ended) == 1
        assert problem(await client.get(f"/runs/{run_id}/events")) == (404, "unknown_run")


async def test_a_store_that_lacks_a_feature_is_not_taken_for_one_that_is_down():
    class Old(MemoryStore):
        conversation, erase = Store.conversation, Store.erase

    async with serving(service(store := Old())) as client:
        refusals = [
            ("conversation", await say(client, "ann", "hello")),
            ("conversation", await read(client, "ann")),
            ("erase", await erase(client, "admin", owner="acme", requester="ann")),
        ]
        for method, response in refusals:
            assert problem(response) == (501, "unsupported")
            assert f"`{method}`" in response.json()["detail"]
            assert "Retry-After" not in response.headers
        assert await store.runs() == []
        assert (await turn(client, "ann", "hello", None))["outcome"]["output"] == "hello"
