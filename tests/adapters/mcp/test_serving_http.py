"""The MCP route: the service's own checks, and real servers with a real connection."""

import json
import os
import sys
from contextlib import AsyncExitStack, closing, nullcontext
from functools import partial
from inspect import signature

import anyio
import pytest
from mcp import Client, MCPError
from mcp.client.oauth import BearerAuth
from starlette.exceptions import HTTPException

from checkrein import Agent, hooks, tool
from checkrein.stores import MemoryStore
from checkrein_adapters.mcp import MCPClient
from checkrein_adapters.service import Service, bearer_tokens
from support.databases import SERVER, new_schema
from support.mcp_serving import IN_PROCESS, PEOPLE, Replica, awaits_approval, run_of, served, text
from support.service import Server, token_of, unique

pytestmark = IN_PROCESS
HEADERS = {"Content-Type": "application/json", "Accept": "application/json, text/event-stream"}
PING = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "ping"})


async def post(http, body=PING, agent="a", **headers):
    return await http.post(f"/agents/{agent}/mcp", content=body, headers=HEADERS | headers)


def error(response):
    assert response.json()["jsonrpc"] == "2.0"
    return response.status_code, response.json()["error"]["message"]


async def test_the_services_checks_apply_and_refuse_in_json_rpc():
    options = {"max_body": 500, "trusted_origins": ["https://front.test"]}
    async with served(Agent("a"), **options) as replica, replica.http() as http:
        for status, cause, request in [
            (401, "no valid credentials", {"Authorization": "Bearer other"}),
            (403, "needs the role start", {"Authorization": "Bearer chief"}),
            (403, "another site", {"Origin": "https://other.test"}),
            (403, "another site", {"Sec-Fetch-Site": "cross-site"}),
            (403, "trusted_origins", {"Origin": "http://app.test"}),
            (404, "no agent 'b'", {"agent": "b"}),
            (413, "at most 500 bytes", {"body": PING + " " * 500}),
            (415, "Content-Type: application/json", {"Content-Type": "text/plain"}),
            (406, "Accept: ", {"Accept": "text/html", "MCP-Protocol-Version": "2026-07-28"}),
            (400, "Parse error", {"body": "{"}),
            (400, "Parse error", {"body": b"\xff", "MCP-Protocol-Version": "2026-07-28"}),
            (
                400,
                "protocol version",
                {"MCP-Protocol-Version": "1999-01-01", "body": '{"jsonrpc": "2.0", "method": "a"}'},
            ),
        ]:
            got, message = error(response := await post(http, **request))
            assert (got, cause in message) == (status, True), message
            assert ("WWW-Authenticate" in response.headers) == (status == 401)
        assert (await post(http, Origin="https://front.test")).status_code == 200
        for method in "GET", "DELETE":
            response = await http.request(method, "/agents/a/mcp")
            assert (response.status_code, response.headers["Allow"]) == (405, "POST")


async def test_a_refusal_by_the_apps_own_code_is_in_json_rpc_too():
    def deps(owner, identity, request):
        raise HTTPException(403, "Your plan has run out")

    async with served(Agent("a"), deps=deps) as replica, replica.http() as http:
        assert error(await post(http)) == (403, "Your plan has run out")


async def test_the_sdks_client_is_told_why_it_is_refused():
    async with served(Agent("a")) as replica:
        with pytest.RaisesGroup(
            pytest.RaisesExc(MCPError, match="needs the role start"),
            flatten_subgroups=True,
            allow_unwrapped=True,
        ):
            await replica.client("chief")


async def test_open_requests_count_as_streams():
    entered, release = anyio.Event(), anyio.Event()

    async def slow() -> str:
        entered.set()
        await release.wait()
        return "done"

    async with served(Agent("a", tools=[slow]), max_streams=1) as replica, replica.http() as http:
        client = await replica.client()
        async with anyio.create_task_group() as group:
            group.start_soon(client.call_tool, "slow")
            await entered.wait()
            assert error(await post(http)) == (429, "You have 1 streams open already")
            release.set()
        assert (await post(http)).status_code == 200


async def test_bad_parameters_are_refused_by_name():
    def scale(factor: float = 1) -> float:
        return factor

    async with served(Agent("a", tools=[scale])) as replica, replica.http() as http:
        for params, cause in [
            ('{"name": 7}', "In params.name: Input should be a valid string"),
            ('{"name": "scale", "arguments": []}', "In params.arguments: "),
            ('{"name": "scale", "arguments": {"factor": 1e999}}', "is not finite"),
        ]:
            body = f'{{"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {params}}}'
            answer = json.loads((await post(http, body)).text.partition("data: ")[2])
            assert answer["error"]["code"] == -32602 and cause in answer["error"]["message"]
        assert await replica.runs() == []


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
@pytest.mark.parametrize(("mode", "has_news"), [("auto", True), ("auto", False), ("legacy", False)])
async def test_a_shutdown_ends_a_held_request_and_keeps_its_run(mode, has_news, caplog):
    class Timed(MemoryStore):
        def news(self, subject):
            return nullcontext(partial(anyio.sleep, 0.01 if has_news else 600))

    agent, store = Agent("a", tools=[tool(lambda: "done", name="act", approval=True)]), Timed()
    service = Service([agent], store=store, authenticate=bearer_tokens(PEOPLE), mcp_hold=600)

    async def serve(task_status):
        async with service.lifespan():
            task_status.started()
            while not await store.runs(status="paused"):
                await anyio.sleep(0.01)

    async with anyio.create_task_group() as group, AsyncExitStack() as stack:
        await group.start(serve)
        client = await Replica(service, stack).client(mode=mode)
        with pytest.raises(MCPError, match="shut down" if mode == "auto" else None):
            await client.call_tool("act")
    async with served(agent, store) as replica:
        assert awaits_approval(await (await replica.client()).call_tool("act"))
        assert len(await replica.runs()) == 1
    assert "An MCP request failed" not in caplog.text


async def test_without_the_extra_the_service_runs_and_says_what_to_install(monkeypatch):
    for name in [name for name in sys.modules if name.startswith("checkrein_adapters.mcp")]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, "mcp", None)
    async with served(Agent("a")) as replica, replica.http() as http:
        assert (await http.get("/agents")).status_code == 200
        status, message = error(await post(http))
    assert status == 501 and message.endswith("pip install 'checkrein[mcp]'")


def test_the_hold_is_four_seconds_unless_another_is_given():
    assert signature(Service).parameters["mcp_hold"].default == 4
    for hold in -1, float("nan"), float("inf"):
        with pytest.raises(ValueError, match="mcp_hold must be finite"):
            anyio.run(served(Agent("a"), mcp_hold=hold).__aenter__)


async def test_a_gateway_governs_a_real_server(tmp_path):
    if not (folder := os.environ.get("CHECKREIN_TEST_MCP_BIN")):
        pytest.skip("CHECKREIN_TEST_MCP_BIN does not name the reference servers' bin folder")
    file = tmp_path.resolve() / "note.txt"
    with closing(MCPClient([f"{folder}/mcp-server-filesystem", file.parent])) as files:
        policy = [hooks.ask_before_effects(), hooks.deny("move_file"), hooks.redact(hooks.EMAILS)]
        agent = Agent("a", tools=files.tools(), hooks=policy)
        async with served(agent) as replica:
            client = await replica.client()
            listed = {t.name: t.annotations for t in (await client.list_tools()).tools}
            assert list(listed) == [tool.name for tool in agent.tools]
            assert listed["read_text_file"].read_only_hint > listed["write_file"].read_only_hint
            note = {"path": str(file), "content": "Call the plumber"}
            asked = await client.call_tool("write_file", note)
            assert awaits_approval(asked) and not file.exists()
            await replica.decide(run_of(asked))
            assert file.read_text() == "Call the plumber"
            file.write_text("Write to ada@example.org")
            assert "Successfully" in text(await client.call_tool("write_file", note))
            read = text(await client.call_tool("read_text_file", {"path": str(file)}))
            assert read.startswith("Write to [") and "ada@" not in read
            move = {"source": str(file), "destination": f"{file}.old"}
            assert (await client.call_tool("move_file", move)).is_error and file.exists()


@pytest.fixture(scope="module")
def replicas(tmp_path_factory):
    """`checkrein serve`, and a service that is mounted in an app on trio."""
    if not (server := os.environ.get(SERVER)):
        pytest.skip(f"needs a PostgreSQL server: set {SERVER}")
    folder = tmp_path_factory.mktemp("replicas")
    with (
        new_schema(server) as url,
        Server(folder, "--mcp-hold", "0.1", store=url) as one,
        Server(folder, store=url, kind="hypercorn on trio") as two,
    ):
        yield one, two
        assert "Traceback" not in one.log + two.log, one.log + two.log


def connect(server, name="app", agent="clerk", **options):
    return Client(f"{server.url}/agents/{agent}/mcp", auth=BearerAuth(token_of(name)), **options)


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_a_call_goes_from_replica_to_replica_and_stays_its_owners(replicas, mode):
    one, two = replicas
    payment = {"to": unique(), "amount": 7}
    async with (
        connect(one, mode=mode) as first,
        connect(two, mode=mode) as second,
        connect(one, "outsider") as outsider,
    ):
        asked, theirs = [await client.call_tool("pay", payment) for client in (first, outsider)]
        assert awaits_approval(asked) and awaits_approval(theirs)
        run_id = run_of(asked)
        assert run_of(theirs) != run_id
        assert one["outsider"].get(f"/runs/{run_id}").status_code == 404
        (call,) = two["approver"].show(run_id)["outcome"]["pending"]
        assert two["approver"].decide(run_id, call["id"]).is_success
        for client in first, second:
            result = await client.call_tool("pay", payment)
            assert (text(result), run_of(result)) == ("paid", run_id)
        assert await outsider.call_tool("pay", payment) == theirs
    assert one.paid(payment["to"]) == "7;"


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
@pytest.mark.parametrize("mode", ["auto", "legacy"])
@pytest.mark.parametrize("order", [1, -1])
async def test_a_run_outlives_a_dropped_connection(replicas, mode, order):
    host, other = replicas[::order]
    gate, meta = unique(), {"checkrein/idempotency-key": unique()}
    async with connect(host, mode=mode) as client, anyio.create_task_group() as group:
        group.start_soon(lambda: client.call_tool("wait", {"gate": gate}, meta=meta))
        await anyio.to_thread.run_sync(host.reached, gate)
        group.cancel_scope.cancel()
    run_id = host["app"].ok("GET", "/runs", params={"status": "running"})["runs"][0]["run_id"]
    async with connect(other, mode=mode) as client:
        assert host["app"].show(run_id)["status"] == "running"
        host.open(gate)
        result = await client.call_tool("wait", {"gate": gate}, meta=meta)
    assert (text(result), run_of(result)) == ("opened", run_id)
