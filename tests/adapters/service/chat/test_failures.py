"""A stream that the service cannot finish says so, since a client would take it for whole."""

import pytest
from starlette.exceptions import HTTPException

from checkrein.stores import MemoryStore, StoreError
from support.chat import AgUiChat, AiSdkChat, Replica
from support.chat_agents import script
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
