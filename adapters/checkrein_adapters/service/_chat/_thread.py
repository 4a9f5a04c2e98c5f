"""What a request means for a stored conversation and its run.

Each message has a key, which follows from its id. A message that begins a run gives the run that
key as its id. One that answers a question leaves it in the answer's fingerprint. So the ledger says
which messages have been taken, and a request can be repeated on any replica.
"""

from collections.abc import Collection, Sequence
from typing import Any

import anyio
import msgspec
from msgspec import UNSET, Struct

from checkrein import (
    Answer,
    Approve,
    ConversationBusy,
    Decline,
    Document,
    Image,
    NotResumable,
    PendingCall,
    Run,
    RunExists,
    UnknownRun,
)
from checkrein.stores import StoredConversation, StoreError
from checkrein_adapters.service import _starting, _wire
from checkrein_adapters.service._chat._request import Choice, Content, Request, Verdict, read
from checkrein_adapters.service._problems import Refusal
from checkrein_adapters.service._visit import Visit

_SECONDS = 30.0
"""How long a request waits for the store, and for the run that it has cancelled to end."""
_LONGEST_PAUSE = 0.5
_LOOK_BACK = 20
"""How many of the user's last messages are tried, to find the one that began their run."""
_NO_ANSWER = "The user chose not to answer."
_FINAL = "since what the agent did cannot be taken back. Send a new message"
_Response = Approve | Decline | Answer


class Turn(Struct, frozen=True):
    """The part of a run that replies to one message."""

    run_id: str
    key: str
    """The message's."""
    missed: "Missed | None" = None


class Missed(Struct, frozen=True):
    """The run before a turn's, which the client may have last seen at a pause."""

    run_id: str
    events: list[bytes]
    unfinished: Collection[str]


class _Line(Struct):
    type: str
    call_id: str | None = None
    fingerprint: str | None = None
    is_question: bool = True


class _Ledger(Struct):
    """What matters here of one run."""

    run_id: str
    events: list[bytes]
    pending: list[PendingCall]
    """The approvals and questions that wait."""
    messages: dict[str, str | None]
    """The fingerprints of those that it has taken, by their keys."""
    asked: set[str | None]
    answered_by_message: set[str | None]
    is_resuming: bool
    """It has been claimed, and the ledger does not yet say with what."""


class Thread:
    """Serves one request."""

    def __init__(self, visit: Visit, request: Request) -> None:
        self._visit, self._request, self._runtime = visit, request, visit.site.runtime
        self._ids = request.message_ids[-_LOOK_BACK:][::-1]
        self._keys = [self._digest(message_id, b"run") for message_id in self._ids]
        self._not_allowed: set[str] = set()
        self._held_up_by = ""
        self.stretch: Run[Any] | None = None
        """The one that the request began. No other task has run since."""

    async def take(self) -> Turn:
        """Act on the request, even if its client leaves meanwhile."""
        with anyio.move_on_after(_SECONDS, shield=True):
            pause = 0.02
            while (turn := await self._attempt()) is None:  # the thread changed under it
                await anyio.sleep(pause := min(1.5 * pause, _LONGEST_PAUSE))
            return turn
        if self._held_up_by:
            raise Refusal("conversation_busy", f"{self._held_up_by}. Send the request again")
        raise StoreError(f"No answer within {_SECONDS:g} seconds")

    async def open_turn(self) -> Turn | None:
        """That of the thread's running or paused run, if the caller may see one."""
        found = await self._find()
        if found is None or not (found.is_busy and self._is_open_to_caller(found)):
            return None
        ledger = await self._read(found.run_id)
        return _last_turn(ledger) if ledger else None

    def may_respond(self, call: PendingCall) -> bool:
        """Approver rules judge a decision, so they are known to object only once one is made."""
        is_approver = "approve" in self._visit.identity.roles and call.id not in self._not_allowed
        return call.kind == "input" or is_approver

    async def _attempt(self) -> Turn | None:
        request, found = self._request, await self._find()
        if found is not None and not self._is_open_to_caller(found):
            raise Refusal("forbidden", f"Thread {request.thread!r} was begun by somebody else")
        latest = await self._read(found.run_id) if found else None
        if latest is not None and latest.is_resuming:
            self._held_up_by = "Another request is resuming the thread's run"
            return None
        own = await self._run_of(self._keys, latest) if found else None
        if own is not None and own is not latest and await self._find() != found:
            return None
        if own is not None and self._keys[0] in own.messages:
            self._require_unchanged(own, is_latest=own is latest)
            return await self._attach(own, Turn(own.run_id, self._keys[0]))
        if request.content is not None:
            return await self._take_message(request.content, latest)
        if latest is None:
            raise Refusal("invalid", "The thread has no run, and the last message is not a user's")
        return await self._attach(latest, _last_turn(latest))

    def _require_unchanged(self, own: _Ledger, *, is_latest: bool) -> None:
        request, content = self._request, self._request.content
        if content is not None and own.messages[self._keys[0]] != self._fingerprint(content):
            raise Refusal("cannot_rewrite", f"A message cannot be edited, {_FINAL}")
        if request.regenerates or (content is not None and not (is_latest or request.choices)):
            raise Refusal("cannot_rewrite", f"A reply cannot be regenerated, {_FINAL}")

    async def _take_message(self, content: Content, latest: _Ledger | None) -> Turn | None:
        if not (content.text.strip() or content.files):
            raise Refusal("invalid", "The user's message is empty")
        if latest is not None:
            for call in latest.pending:
                if call.kind == "input":
                    return await self._answer(latest, call, content)
        self._visit.require_role(("start",))
        return await self._start(content, latest)

    async def _answer(self, run: _Ledger, question: PendingCall, content: Content) -> Turn | None:
        result = [content.text, *content.files] if content.files else content.text
        by, fingerprint = self._visit.identity.name, self._fingerprint(content)
        others = self._responses([call for call in run.pending if call is not question], True)
        if not await self._resume(run, Answer(question.id, result, by=by, fingerprint=fingerprint)):
            return None
        for response in others:
            await self._resume(run, response)
        return Turn(run.run_id, self._keys[0])

    async def _start(self, content: Content, latest: _Ledger | None) -> Turn | None:
        visit, run_id, files = self._visit, self._keys[0], content.files
        agent = await visit.agent(visit.request.path_params["name"])
        body = _wire.NewRun(
            agent.name,
            content.text,
            images=tuple(file.data for file in files if isinstance(file, Image)),
            documents=tuple(
                _wire.Document(file.data, file.name) for file in files if isinstance(file, Document)
            ),
            conversation=self._request.thread,
        )
        fingerprint, unfinished = self._fingerprint(content), self._request.unfinished
        missed = Missed(latest.run_id, latest.events, unfinished) if latest and unfinished else None
        try:
            self.stretch = await _starting.launch(visit, agent, body, run_id, fingerprint)
            return Turn(run_id, run_id, missed)
        except RunExists:
            await _starting.once_stored(visit, run_id)
        except ConversationBusy as busy:  # only now is it known that nothing else is in the way
            if latest is not None and busy.run_id == latest.run_id:
                self._held_up_by = "The run before this message is still ending"
                by = visit.identity.name
                await self._runtime.cancel(busy.run_id, by=by, reason="a new message was sent")
        except (PermissionError, ValueError) as error:
            raise _starting.refusal(error) from None
        return None

    async def _attach(self, run: _Ledger, turn: Turn) -> Turn:
        """Choices for calls that no longer wait are passed over: the reply shows their fate."""
        await self._require_known(run)
        chosen = {choice.id for choice in self._request.choices}
        waiting = {call.id for call in run.pending if self.may_respond(call)}
        if self._request.must_cover_all and chosen & waiting and (missing := waiting - chosen):
            raise Refusal("invalid", f"There is no response to {', '.join(sorted(missing))}")
        for response in self._responses(run.pending, bool(chosen & run.answered_by_message)):
            await self._resume(run, response)
        return turn

    async def _require_known(self, run: _Ledger) -> None:
        """A client may still be dismissing the calls of the run that its message cancelled."""
        choices = self._request.choices
        if unknown := {choice.id for choice in choices if choice.kind != "input"} - run.asked:
            before = await self._run_of([k for k in self._keys if k not in run.messages], None)
            if unknown := unknown - (before.asked if before else set()):
                detail = f"Run {run.run_id} has asked nothing under the id {min(unknown)[:200]!r}"
                raise Refusal("wrong_call", detail)

    def _responses(self, pending: Sequence[PendingCall], with_message: bool) -> list[_Response]:
        """A client may have to dismiss every call to send a message, so that means nothing."""
        given = self._request.choices
        choices = {each.id: each for each in given if not (with_message and each.value is UNSET)}
        return [
            self._signed(call, choice)
            for call in pending
            if (choice := choices.get(call.id))
            and choice.kind in (None, call.kind)
            and self.may_respond(call)
        ]

    def _signed(self, call: PendingCall, choice: Choice) -> _Response:
        caller, value = self._visit.identity, choice.value
        by, roles = caller.name, tuple(caller.roles)
        if call.kind == "input":
            if value is None:
                raise Refusal("invalid", f"The response to {call.id} has no answer")
            return Answer(call.id, _NO_ANSWER if value is UNSET else value, by=by)
        place = f"the response to {call.id}"
        verdict = Verdict(False) if value is UNSET else read(place, value, Verdict)
        if verdict.approved:
            return Approve(call.id, by=by, roles=roles, arguments=verdict.edited_args)
        return Decline(call.id, by=by, roles=roles, reason=verdict.reason or "", stop=False)

    async def _resume(self, run: _Ledger, response: _Response) -> bool:
        """One at a time, so that a call that is somebody else's does not hold up the others."""
        owner = self._visit.identity.owner
        deps = await self._visit.site.deps_for(owner, self._visit)
        try:
            self.stretch = await self._runtime.resume(run.run_id, response, deps=deps, owner=owner)
            return True
        except ValueError as error:
            detail = f"The response to {response.call_id} cannot be used: {error}"
            raise Refusal("invalid", detail) from None
        except NotResumable as refusal:
            if refusal.why == "not_allowed":
                self._not_allowed.add(response.call_id)
            elif refusal.why not in ("claimed", "ended", "expired", "wrong_call"):
                raise
            return False

    async def _find(self) -> StoredConversation | None:
        visit, thread = self._visit, self._request.thread
        await visit.agent(visit.request.path_params["name"])
        visit.site.require_of_store("conversation")
        if not (len(thread) <= 200 and thread.isprintable()):
            raise Refusal("invalid", "A thread's id must be 1 to 200 printable characters")
        return await self._runtime.store.conversation(thread, visit.identity.owner, parts=False)

    def _is_open_to_caller(self, found: StoredConversation) -> bool:
        visit = self._visit
        return visit.is_staff or visit.is_me(visit.identity.owner, found.requester)

    async def _run_of(self, keys: Sequence[str], latest: _Ledger | None) -> _Ledger | None:
        """The run of the first of these messages that began one, or that `latest` has taken."""
        for key in keys:
            if latest is not None and key in latest.messages:
                return latest
            if (run := await self._read(key)) is not None:
                return run
        return None

    async def _read(self, run_id: str) -> _Ledger | None:
        """The events are read last, so they include whatever led to the outcome."""
        try:
            outcome = await self._runtime.outcome(run_id, last_events=0)
        except UnknownRun:
            return None
        except ValueError as error:
            raise Refusal("incompatible", str(error)) from None
        stored = await self._runtime.store.events(run_id, 0)
        if not (lines := [msgspec.json.decode(line, type=_Line) for line in stored]):
            return None  # it is on its way to the store
        answers = {each.fingerprint: each.call_id for each in lines[1:] if each.fingerprint}
        messages = {run_id: lines[0].fingerprint} | {key_of(each): each for each in answers}
        asked = {e.call_id for e in lines if e.type in ("approval_requested", "input_requested")}
        is_resuming = outcome is None and lines[-1].type == "run_stopped"
        jobs = {each.call_id for each in lines if not each.is_question}
        pending = [call for call in outcome.pending if call.id not in jobs] if outcome else []
        return _Ledger(run_id, stored, pending, messages, asked, {*answers.values()}, is_resuming)

    def _fingerprint(self, content: Content) -> str:
        return f"{self._keys[0]}:{self._digest(self._ids[0], _wire.encode(content))}"

    def _digest(self, message_id: str, data: bytes) -> str:
        """The message's id is not stored, so this cannot be used to guess redacted text."""
        secret = ["chat", self._visit.identity.owner, self._request.thread, message_id]
        return _starting.digest(_wire.encode(secret), data)


def key_of(fingerprint: str) -> str:
    return fingerprint.partition(":")[0]


def _last_turn(run: _Ledger) -> Turn:
    return Turn(run.run_id, next(reversed(run.messages)))
