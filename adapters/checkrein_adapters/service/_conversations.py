"""`GET /conversations/{id}`."""

import re

from checkrein import Document, Image, Message
from checkrein.stores import StoredConversation
from checkrein_adapters.service import _limits, _wire
from checkrein_adapters.service._problems import Refusal
from checkrein_adapters.service._visit import Visit


async def get_conversation(visit: Visit, query: _wire.ConversationQuery) -> _wire.Conversation:
    """A conversation's latest messages, in order. `next` leads to those before them."""
    name = visit.request.path_params["conversation"]
    owner = visit.owner(query.owner) or visit.identity.owner
    if not re.fullmatch(r"[0-9]{0,15}", query.cursor):
        raise Refusal("invalid", "The cursor is not the `next` of an earlier page")
    visit.site.require_of_store("conversation")
    found, messages = await _read(visit, name, owner)
    end = min(int(query.cursor or len(messages)), len(messages))
    page: list[_wire.StoredMessage] = []
    room = _limits.MESSAGE_PAGE_BYTES
    for index in reversed(range(max(0, end - query.limit), end)):
        shown = _shown(index, messages[index], query.files)
        room -= len(_wire.encode(shown))
        if room < 0 and page:
            break
        page.insert(0, shown)
    earlier = str(page[0].index) if page and page[0].index else None
    return _wire.Conversation(
        name, owner, found.requester, found.run_id, found.is_busy, page, earlier
    )


async def _read(
    visit: Visit, name: str, owner: str | None
) -> tuple[StoredConversation, list[Message]]:
    """Between two reads a turn may end, or the id be erased and taken by somebody else."""
    runtime, revision = visit.site.runtime, None
    messages: list[Message] = []
    while True:
        found = await runtime.store.conversation(name, owner, parts=False)
        if found is None or not (visit.is_staff or visit.is_me(owner, found.requester)):
            raise Refusal("unknown_conversation", f"There is no conversation {name!r}")
        if found.revision == revision:
            return found, messages
        revision = found.revision
        messages = await runtime.messages(name, owner=owner) if revision else []


def _shown(index: int, message: Message, with_files: bool) -> _wire.StoredMessage:
    brought: list[Image | Document] = [*message.images, *message.documents]
    files = [
        _wire.File(
            file.media_type,
            file.name if isinstance(file, Document) else None,
            len(file.data),
            file.data if with_files else None,
        )
        for file in brought
    ]
    return _wire.StoredMessage(
        index,
        message.role,
        message.content,
        message.calls,
        message.call_id,
        message.failed,
        message.notice,
        files,
    )
