"""What each version of the protocol says of changes, refusals and pages."""

# ruff: noqa: F811

import pytest

from checkrein import Budget, StopReason
from checkrein.testing import call
from checkrein_adapters.mcp import _limits
from support import results, statuses
from support.mcp_harness import ask, offer, peer, peers  # noqa: F401

pytestmark = pytest.mark.anyio

PATIENT = Budget(tool_retries=None)
ASKING = {
    "result": {"resultType": "input_required", "inputRequests": {"a": {"method": "roots/list"}}}
}
DONE = {"result": {"content": [{"type": "text", "text": "done"}]}}


def error(code):
    return {"error": {"code": code, "message": "not like this"}}


def later(state):
    return {"result": {"resultType": "input_required", "requestState": str(state)}}


def rounds(*answers):
    return call("append", act="rounds", **{"with": answers})


@pytest.fixture(autouse=True)
def brisk(monkeypatch):
    monkeypatch.setattr(_limits, "ROUND_SECONDS", 0)


async def lists_for_three_calls(peer, tools):
    """The first calls are left out, as they may overtake the acknowledgement."""
    await ask(tools, *(call("read", n=n) for n in range(3)))
    before = len(peer.saw("tools/list"))
    outcome = await ask(tools, *(call("read", n=n) for n in range(3)))
    assert results(outcome) == [f"read ran {n}" for n in range(3)]
    return len(peer.saw("tools/list")) - before


@pytest.mark.parametrize(
    ("settings", "news_seconds", "lists"),
    [
        ({"listen": "kept"}, 0, 0),
        ({"listen": "kept"}, 600, 3),
        ({"listen": "kept", "ttl": 600_000}, 600, 0),
        ({"ttl": 600_000}, 600, 0),
        ({"ttl": 0}, 0, 3),
    ],
    ids=str,
)
@pytest.mark.long(keep=5)
async def test_a_list_is_kept_while_it_is_known_to_hold(
    peer, monkeypatch, settings, news_seconds, lists
):
    monkeypatch.setattr(_limits, "NEWS_SECONDS", news_seconds)
    peer.set(modern=True, **settings)
    peer.lists(offer("read", readOnlyHint=True))
    assert await lists_for_three_calls(peer, peer.client().tools()) == lists
    assert len(peer.saw("subscriptions/listen")) == ("listen" in settings)


@pytest.mark.parametrize("how", ["refused", "ignored", "declined", "ended"])
@pytest.mark.long(keep=7)
async def test_without_a_subscription_a_change_is_found_by_listing(peer, how):
    peer.set(modern=True, listen=how, ttl=600_000)
    tools = peer.client().tools()
    assert results(await ask(tools, call("read"))) == ["read ran"]
    peer.lists(offer("read"))
    assert "no longer marks" in results(await ask(tools, call("read")))[0]
    assert (peer.calls, len(peer.saw("started"))) == (["read"], 1)


async def test_a_subscription_that_was_dropped_is_opened_again(peers):
    server = peers("http")
    server.set(modern=True, listen="kept", ttl=600_000, dropping=True)
    server.lists(offer("read", readOnlyHint=True))
    tools = server.client().tools()
    assert await lists_for_three_calls(server, tools) > 0
    (server.folder / "dropping").unlink()
    assert await lists_for_three_calls(server, tools) == 0


async def test_a_change_announced_during_a_listing_gets_another(peer):
    tools = peer.client().tools()
    await ask(tools, call("append", act="announce"))
    peer.quirk("changing")
    await ask(tools, call("count"))
    peer.lists(offer("read"))
    assert "no longer marks" in results(await ask(tools, call("read")))[0]


@pytest.mark.parametrize("modern", [False, True])
@pytest.mark.long(keep=4)
async def test_a_call_that_was_turned_away_has_failed_and_may_be_made_again(peer, modern):
    if modern:
        peer.set(modern=True)
    steps = [rounds(error(code)) for code in (-32020, -32021, -32022, -32042, -32601, -32602)]
    outcome = await ask(peer.client().tools(repeat="never"), *steps, steps[1], budget=PATIENT)
    assert (outcome.reason, statuses(outcome)) == (StopReason.COMPLETED, [("append", "failed")] * 7)
    assert all("not like this" in words for words in results(outcome))


async def test_errors_that_can_follow_the_work_are_unknown(peer):
    peer.set(modern=True)
    steps = [rounds(error(code)) for code in (-32000, -32001, -32600, -32603, -32700, 1)]
    outcome = await ask(peer.client().tools(), *steps, budget=PATIENT)
    assert statuses(outcome) == [("append", "unknown")] * 6


async def test_a_call_refused_for_its_headers_is_vetted_and_sent_once_more(peer):
    peer.set(modern=True, ttl=600_000)
    tools = peer.client().tools()
    await ask(tools, rounds(error(-32020)))
    assert peer.calls == ["append"] * 2
    await ask(tools, call("count"))
    peer.lists(offer("read"))
    outcome = await ask(tools, call("read", act="reply", **{"with": error(-32020)}))
    assert "no longer marks" in results(outcome)[0]
    assert peer.calls.count("read") == 1


@pytest.mark.parametrize(
    ("answers", "status", "words", "requests"),
    [
        ([ASKING], "failed", "it asks for roots/list", 1),
        ([later(1), later(2), DONE], "applied", "done", 3),
        ([later(1), ASKING], "unknown", "it asks for roots/list", 2),
        ([later(1), error(-32602)], "unknown", "not like this", 2),
        ([later(0)], "unknown", "put the call off 11 times", 11),
    ],
)
@pytest.mark.long(keep=9)
async def test_a_call_of_several_rounds_is_only_turned_away_in_its_first(
    peer, answers, status, words, requests
):
    peer.set(modern=True)
    outcome = await ask(peer.client().tools(), rounds(*answers))
    assert (statuses(outcome), len(peer.calls)) == ([("append", status)], requests)
    assert words in results(outcome)[0]


def page(names, cursor=None):
    return {"result": {"tools": [offer(name) for name in names], "nextCursor": cursor}}


@pytest.mark.parametrize("modern", [False, True])
@pytest.mark.parametrize(
    ("pages", "names"),
    [
        ({"first": page("a", ""), "": page("b")}, "ab"),
        ({"first": page("a", ""), "": page("", "x"), "x": page("b")}, "ab"),
        ({"first": page("a", ""), "": page("a", "")}, "a"),
        ({"first": page("", ""), "": page("", "")}, ""),
        ({"first": page("a", "x"), "x": page("b", ""), "": page("a", "x")}, "ab"),
        ({"first": page("a", ""), "": error(-32602)}, "a"),
    ],
)
def test_an_empty_cursor_is_followed_unless_it_leads_nowhere(peers, modern, pages, names):
    server = peers("stdio")
    server.set(pages=pages, **({"modern": True} if modern else {}))
    assert [tool.name for tool in server.client().tools()] == list(names)


@pytest.mark.parametrize("cursor", ["", "x"])
def test_a_page_that_fails_is_not_taken_for_the_end(peers, cursor):
    server = peers("stdio")
    server.set(modern=True, pages={"first": page("a", cursor), cursor: error(-32603)})
    with pytest.raises(ConnectionError, match="did not list its tools: not like this"):
        server.client().tools()
