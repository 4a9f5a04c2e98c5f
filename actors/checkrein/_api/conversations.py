"""Starting a run in a stored conversation, which has one run at a time."""

import contextvars
import math
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

import anyio
from msgspec.structs import replace

from checkrein._agent import Agent
from checkrein._api.starting import Refused
from checkrein._host import loading
from checkrein._host.claims import Claim
from checkrein._host.host import Host
from checkrein._kernel.mailbox import Promise
from checkrein._loop import checkpoint, transcript
from checkrein._loop.machine import Conversation
from checkrein._loop.protocol import Expire, Start
from checkrein._loop.state import State
from checkrein._run.actor import RunActor
from checkrein._vocabulary.conversation import Message
from checkrein._vocabulary.errors import ConversationBusy, NotResumable, RunExists
from checkrein._vocabulary.halts import Halted
from checkrein._workers.slices import in_slices
from checkrein._workers.waiting import for_a_while, patiently, timely
from checkrein.stores import Store, StoredConversation, StoredRun, StoreError

T = TypeVar("T")
ELSEWHERE = object()
"""As `deps`: the caller only enqueues, so no run may go on in its runtime."""


async def messages(store: Store, name: str, owner: str | None) -> list[Message]:
    return (await _opened(name, await _find(store, name, owner))).messages


async def take_turn(
    host: Host,
    agent: Agent[Any],
    state: State,
    start: Start,
    deps: object,
    begin: Callable[[Start, Conversation], Awaitable[T]],
    private: bool,
) -> T:
    """`begin` stores the run. The store refuses that if the conversation has moved on meanwhile."""
    name, owner = start.conversation, state.owner
    assert name is not None

    async def find(*, parts: bool = True) -> StoredConversation | None:
        found = await _find(host.store, name, owner, parts=parts)
        if private and found is not None and found.requester != state.requester:
            raise PermissionError(f"Conversation {name!r} was begun by somebody else")
        return found

    conversation = await _opened(name, await _when_free(host, name, find, deps))
    if earlier := conversation.messages:
        if start.history:
            raise ValueError(
                f"Conversation {name!r} has messages already, and history may only begin a new one"
            )
        is_clean = conversation.patterns == agent._plan.patterns
        sizes = await in_slices(transcript.sizing(earlier))
        start = replace(start, history=tuple(earlier), is_clean=is_clean, sizes=sizes)
    try:
        return await begin(start, conversation)
    except (RunExists, Refused):
        found = await find(parts=False)
        if found is None and conversation.revision:
            raise StoreError(f"Conversation {name!r} was removed as the run was starting") from None
        if found is None or found.run_id == state.run_id:
            raise
        if found.is_busy or found.revision != conversation.revision:
            raise ConversationBusy(name, found.run_id) from None
        raise


async def _when_free(
    host: Host, name: str, find: Callable[..., Awaitable[StoredConversation | None]], deps: object
) -> StoredConversation | None:
    may_wait = for_a_while()
    while (found := await find()) is not None and found.is_busy:
        while found is not None and found.is_busy:  # its parts are read again only once it is free
            if not (may_wait(0) and await _is_ending(host, found.run_id, deps)):
                raise ConversationBusy(name, found.run_id)
            await anyio.sleep(0.02)
            found = await find(parts=False)
    return found


async def _is_ending(host: Host, run_id: str, deps: object) -> bool:
    """A run that has lost its host, or is paused past its time, is first dealt with."""
    if (stored := await _if_open(host, run_id)) is None:
        return True
    record, answer = stored.record, Promise[RunActor]()
    is_lost = stored.orphaned and stored.host  # with no host, it waits in a queue
    is_due = record.status == "paused" and host.now() >= (record.expires_at or math.inf)
    if not (is_lost or is_due):
        return False
    may_go_on = deps is not ELSEWHERE or checkpoint.decode(record.data).state is None
    wanted, deps = None if may_go_on else Expire(), None if deps is ELSEWHERE else deps
    host.gate.post(Claim(run_id, wanted, answer, None, deps, contextvars.copy_context()))
    with suppress(Halted, NotResumable):
        await answer.take()
    return await _if_open(host, run_id) is None


async def _if_open(host: Host, run_id: str) -> StoredRun | None:
    """This host may know of an ending that the store does not, so it is asked first."""
    ending = (run := host.supervisor.live(run_id)) and run.state.ending
    is_unsaved = run_id in host.ledger.unstored or run_id in host.gate.cancelled
    if is_unsaved or (ending and not ending.is_pause):
        return None
    stored = await patiently(lambda: timely(host.store.load(run_id)), for_a_while())
    return None if stored is None or stored.record.is_over else stored


async def _find(
    store: Store, name: str, owner: str | None, *, parts: bool = True
) -> StoredConversation | None:
    read = partial(store.conversation, name, owner, parts=parts)
    return await patiently(lambda: timely(read()), for_a_while())


async def _opened(name: str, found: StoredConversation | None) -> Conversation:
    try:
        return await loading.opened(found)
    except ValueError as error:
        raise ValueError(f"Conversation {name!r} cannot be read: {error}") from None
