"""Every route, tried as the wrong identity and from another site."""

# ruff: noqa: F811
import pytest

from support.service import problem, server, token_of, unique  # noqa: F401

READERS = {"app", "approver", "operator"}
ROUTES = {
    ("POST", "/runs"): {"app"},
    ("GET", "/runs"): READERS,
    ("GET", "/runs/{run_id}"): READERS,
    ("GET", "/runs/{run_id}/events"): READERS,
    ("POST", "/runs/{run_id}/cancel"): {"app", "operator"},
    ("POST", "/runs/{run_id}/decisions"): {"approver"},
    ("POST", "/runs/{run_id}/answers"): {"app", "approver"},
    ("POST", "/runs/{run_id}/messages"): {"app"},
    ("POST", "/runs/{run_id}/settlements"): {"operator"},
    ("GET", "/unsettled"): {"approver", "operator"},
    ("GET", "/halts"): READERS,
    ("POST", "/halts"): {"operator"},
    ("POST", "/halts/{halt_id}/lift"): {"operator"},
    ("GET", "/conversations/{conversation}"): READERS,
    ("POST", "/erasures"): {"operator"},
    ("GET", "/approvals"): READERS,
    ("GET", "/approvals/{run_id}"): READERS,
    ("GET", "/agents"): READERS,
    ("POST", "/agents/{name}/cancel"): {"operator"},
    ("POST", "/agents/{name}/ag-ui"): {"app", "approver"},
    ("POST", "/agents/{name}/ai-sdk"): {"app", "approver"},
    ("GET", "/agents/{name}/ai-sdk/{conversation}/stream"): READERS,
    ("GET", "/stops"): READERS,
    ("GET", "/me"): READERS,
}


class Target:
    """A paused run of the owner `water`, and a request to each route that would work on it."""

    def __init__(self, server):
        self.server, self.payee, self.halt_id = server, unique(), "none"
        self.run_id = server["app"].start(f"pay:{self.payee}", conversation=self.payee)
        self.call_id = server["app"].stopped(self.run_id)["outcome"]["pending"][0]["id"]

    def ask(self, caller, method, route, run_id=None, **options):
        body = {
            "runs": {"agent": "clerk", "prompt": "Hi"},
            "decisions": {"decisions": [{"call_id": self.call_id, "approve": True}]},
            "answers": {"answers": [{"call_id": self.call_id, "result": "Hi"}]},
            "erasures": {"owner": "water", "requester": "nobody"},
            "messages": {"text": "Hi"},
            "settlements": {"call_id": self.call_id, "applied": True},
            "halts": {"tool": "unused"},
        }.get(route.rpartition("/")[2], {})
        names = {"name": "clerk", "conversation": self.payee, "halt_id": self.halt_id}
        path = route.format(run_id=run_id or self.run_id, **names)
        path += "?until=now" if route.endswith("events") else ""
        return caller.request(method, path, json=body if method == "POST" else None, **options)

    def is_untouched(self):
        newest = self.server["app"].ok("GET", "/runs")["runs"][0]
        found = newest["run_id"], newest["status"], self.server.paid(self.payee)
        return found == (self.run_id, "paused", "")


@pytest.fixture
def target(server):
    return Target(server)


@pytest.mark.long(keep=1)
def test_these_are_all_the_routes_but_the_probes_and_mcp(server):
    paths = server[None].ok("GET", "/openapi.json")["paths"]
    described = {(method.upper(), path) for path, methods in paths.items() for method in methods}
    mcp = "POST", "/agents/{name}/mcp"  # it refuses in JSON-RPC, and has tests of its own
    assert described - set(ROUTES) == {("GET", "/healthz"), ("GET", "/readyz"), mcp}


@pytest.mark.long(keep=1)
def test_no_route_answers_without_a_known_token(server, target):
    root = token_of("root")
    for header in None, "Bearer", f"Bearer {root[:-1]}", f"Basic {root}", root, b"Bearer \xe9":
        for route in ROUTES:
            headers = {"Authorization": header} if header else {}
            response = target.ask(server[None], *route, headers=headers)
            assert problem(response) == (401, "unauthenticated"), route
            assert response.headers["WWW-Authenticate"] == "Bearer"
    assert target.is_untouched()


@pytest.mark.long(keep=1)
def test_each_role_opens_only_its_own_routes(server, target):
    for route, allowed in ROUTES.items():
        for name in READERS - allowed:
            assert problem(target.ask(server[name], *route)) == (403, "forbidden"), (route, name)
    cancelling = {"On-Disconnect": "cancel"}
    response = target.ask(server["approver"], "GET", "/runs/{run_id}/events", headers=cancelling)
    assert problem(response) == (403, "forbidden")
    assert target.is_untouched()
    target.halt_id = target.ask(server["operator"], "POST", "/halts").json()["id"]
    for route, allowed in ROUTES.items():
        for name in allowed:
            status = target.ask(server[name], *route).status_code
            assert status < 300 or status == 409, (route, name)


def test_another_owners_run_is_answered_as_one_that_does_not_exist(server, target):
    outsider, absent = server["outsider"], "0" * 32
    for route in ROUTES:
        if "{run_id}" in route[1]:
            theirs, none = target.ask(outsider, *route), target.ask(outsider, *route, absent)
            assert problem(theirs) == (404, "unknown_run")
            assert theirs.text.replace(target.run_id, absent) == none.text
    assert outsider.ok("GET", "/runs")["runs"] == []
    assert outsider.ok("GET", "/approvals")["approvals"] == []
    assert not any(outsider.ok("GET", "/stops")["buckets"])
    assert {agent["paused"] for agent in outsider.ok("GET", "/agents")["agents"]} == {0}
    assert outsider.ok("POST", "/agents/clerk/cancel") == {"cancelled": 0}
    for path in "/runs", "/approvals", "/stops", "/unsettled":
        assert problem(outsider.get(path, params={"owner": "water"})) == (403, "forbidden")
    assert target.is_untouched()


def test_every_owner_sees_and_decides_for_all(server, target):
    root = server["root"]
    assert root.ok("GET", "/me")["every_owner"]
    assert root.ok("GET", "/runs?owner=water")["runs"][0]["run_id"] == target.run_id
    assert root.ok("GET", "/runs?owner=roads")["runs"] == []
    assert root.decide(target.run_id, target.call_id).status_code == 200
    assert root.stopped(target.run_id)["reason"] == "completed"


def test_the_agents_approver_rules_judge_the_authenticated_identity(server):
    payee = unique()
    run_id, call_id = server["lead"].paused(payee, "guarded")
    for name, rule in ("lead", "not_requester"), ("approver", "role(treasurer)"):
        response = server[name].decide(run_id, call_id)
        assert (problem(response), rule in response.text) == ((403, "not_allowed"), True)
    assert server["treasurer"].decide(run_id, call_id).status_code == 200
    (decided,) = [f.data for f in server["lead"].events(run_id) if f.kind == "approval_decided"]
    assert (decided["by"], decided["roles"]) == ("treasurer", ["approve", "treasurer"])
    assert server.paid(payee) == "100;"


def test_no_other_site_can_change_anything(server, target):
    own = "/".join(server.url.split("/")[:3])
    for headers in [
        {"Sec-Fetch-Site": "cross-site"},
        {"Sec-Fetch-Site": "same-site", "Origin": own},
        {"Origin": "https://other.example"},
        {"Origin": f"{own}.other.example"},
        {"Origin": "null"},
    ]:
        for method, route in ROUTES:
            if method == "POST":
                response = target.ask(server["root"], method, route, headers=headers)
                assert problem(response) == (403, "cross_site"), (route, headers)
    decide = "POST", "/runs/{run_id}/decisions"
    as_a_form = target.ask(server["root"], *decide, headers={"Content-Type": "text/plain"})
    assert problem(as_a_form) == (415, "not_json")
    assert target.is_untouched()
    assert target.ask(server["root"], *decide, headers={"Origin": own}).status_code == 200
    behind_a_proxy = {"Sec-Fetch-Site": "same-origin", "Origin": "https://public.example"}
    assert target.ask(server["root"], "POST", "/runs", headers=behind_a_proxy).status_code == 201
