"""A stream that the service cannot finish says so, since a client would take it for whole."""

import anyio
import pytest
from starlette.exceptions import HTTPException

from checkrein.stores import MemoryStore, StoreError
from checkrein_adapters.sqlite import SQLiteStore
from support.chat import AgUiChat, AiSdkChat, Replica
from support.chat_agents import fragile, lasting, script
from support.service import Server, unique

KINDS = AgUiChat, AiSdkChat


def test_a_shutdown_is_an_error_and_the_next_host_finishes_the_reply(node, tmp_path):
    gate = unique()
    with Server(tmp_path, "--drain", "0") as first:
        chats = [kind(node, first, "app", "durable") for kind in KINDS]
        for chat in chats:
            chat.send(f"wait:{gate}", wait=False).until_it_shows(("wait", None))
        first.process.terminate()
        for chat in chats:
            assert chat.do("settle").error == "The service has shut down. Send the request again"
    first.open(gate)
    with Server(tmp_path) as second:
        for chat in chats:
            assert chat.use(second).do("attach").shown == [("wait", "opened"), f"wait:{gate}"]


@pytest.mark.parametrize(
    ("error", "told"),
    [
        (StoreError("db.internal is down"), "The store is not answering. Try again"),
        (HTTPException(403, "Your plan has run out"), "Your plan has run out"),
        (KeyError("db.internal"), "The service failed. Its log has the cause"),
    ],
    ids=["store", "refusal", "bug"],
)
def test_what_goes_wrong_in_a_request_is_the_protocols_error(node, error, told):
    errors = []

    def deps(owner, identity, request):
        if errors and request:
            raise errors.pop()

    with Replica(MemoryStore(), "trio", deps=deps) as replica:
        for kind in KINDS:
            errors.append(error)
            chat = kind(node, replica).send(script("Hello"))
            assert chat.error == told
            assert (chat.do("attach").shown, chat.error) == (["Hello"], None)


def test_after_a_kill_the_chat_goes_on_elsewhere_and_the_effect_is_not_repeated(node, tmp_path):
    targets = [f"support.chat_agents:{agent.name}" for agent in (lasting, fragile)]
    cases = [(kind, agent) for kind in KINDS for agent in ("lasting", "fragile")]
    with Server(tmp_path, *targets, agents=[]) as first:
        chats = {tmp_path / unique(): kind(node, first, "outsider", name) for kind, name in cases}
        for file, chat in chats.items():
            chat.send(str(file), wait=False).until_it_shows("It is al")
        first.process.kill()
    for file, chat in chats.items():
        file.touch()
        run_id = chat.do("settle").run_id
    store = SQLiteStore(tmp_path / "runs.db")

    async def end_the_lease():
        await store.renew((await store.load(run_id)).host, 0)
        await store.aclose()

    anyio.run(end_the_lease)
    with Replica(store, agents=[lasting, fragile]) as second:
        for file, chat in chats.items():
            shown, marked = chat.use(second).do("attach").shown, ("tally", "Marked")
            assert file.with_suffix(".tally").read_text() == "|"
            if "lasting" in chat.route:
                assert (shown, chat.error) == ([marked, "Counted"], None)
            else:
                assert "It is al" not in shown and "(crashed)" in chat.error
            assert (chat.send(str(file)).shown[-2:], chat.error) == ([marked, "Counted"], None)
