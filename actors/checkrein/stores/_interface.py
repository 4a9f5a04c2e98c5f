"""What the runtime needs from a store."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Literal

import anyio
import msgspec
from msgspec import Struct

from checkrein._outcome import EffectStatus
from checkrein._vocabulary import limits
from checkrein._vocabulary.halts import Halt
from checkrein.stores._search import Search, scan

RunStatus = Literal["running", "paused", "ended", "expired"]


class StoreError(Exception):
    """A store could not do what it was asked. The message names the cause."""


class StoreUnavailable(StoreError):
    """The store is down or failing over, so the same call may succeed later. Runs wait for it.

    What was asked for may have been done all the same.
    """


class CancelRequest(Struct, frozen=True, gc=False):
    """A cancel left in the store for whoever holds the run."""

    run_id: str
    by: str
    reason: str
    finish: Literal["batch", "effects", "nothing"]


class TellRequest(Struct, frozen=True, gc=False):
    """A message left in the store for the stretch of a run that has this fencing token."""

    key: str
    run_id: str
    token: int
    text: str


class Balance(Struct, frozen=True, gc=False):
    """The answer to a reservation. `spent` and `held` are as they stand without it."""

    granted: bool
    spent: float
    held: float


class RunRecord(Struct, frozen=True, gc=False):
    """The latest saved word on one run. Times are Unix times."""

    run_id: str
    revision: int
    status: RunStatus
    agent: str
    owner: str | None
    started_at: float
    updated_at: float
    reason: str | None = None
    """The stop reason, unless it is running."""
    expires_at: float | None = None
    """When a paused run stops waiting: it expires then, or one of its timers is due."""
    data: bytes = b""
    """A checkpoint or its head, a short outcome or a stub, in the runtime's own versioned JSON."""

    @property
    def is_over(self) -> bool:
        """It has ended or expired, and so will never run again."""
        return self.status in ("ended", "expired")


class Labels(Struct, frozen=True, gc=False):
    """What a run can be found by, besides its record. They never change."""

    requester: str | None = None
    reference: str | None = None
    conversation: str | None = None


class StoredRun(Struct, frozen=True, gc=False):
    """A run's record, and what the store knows besides."""

    record: RunRecord
    host: str
    """Who holds the run, or held it last."""
    token: int
    """The fencing token: 1 at first, and one more with each claim."""
    events: int
    """How many events the ledger has of it."""
    orphaned: bool = False
    """It is running, and its host has no valid lease."""
    cancel: CancelRequest | None = None
    labels: Labels | None = None


class StoredConversation(Struct, frozen=True):
    revision: int
    """0 until a run of it has ended. Each ending makes it a number that it has never had."""
    run_id: str
    """Its latest run."""
    is_busy: bool
    """That run is running or paused."""
    requesters: tuple[str | None, ...]
    """Those of all its runs, each once, from the first on."""
    parts: dict[str, bytes] = {}

    @property
    def requester(self) -> str | None:
        """Who began it."""
        return self.requesters[0]


class RunCount(Struct, frozen=True, gc=False):
    """How many runs are alike in these ways."""

    bucket: int
    """The whole part of `(started_at - (since or 0)) / bucket`, or 0 without a `bucket`."""
    agent: str
    status: RunStatus
    reason: str | None
    runs: int


class EffectRecord(Struct, frozen=True, gc=False):
    """One entry in the effect journal. It is written as `unknown` before the tool starts."""

    key: str
    run_id: str
    call_id: str
    tool: str
    arguments: str
    status: EffectStatus
    result: str = ""
    shared: bool = False
    """The key is a business key, so the entry outlives its run's record. Its `arguments` and
    `result` are then empty."""


class Erasure(Struct, frozen=True):
    """What `erase` removed."""

    runs: int
    conversations: int
    unknown: Sequence[EffectRecord] = ()
    """The effects whose fate was unknown, as they were. This is the last record of them."""


class Write(Struct, frozen=True):
    """What the holder of a run adds to the store in one step: all of it, or none."""

    run_id: str
    host: str
    token: int
    record: RunRecord | None = None
    """Replaces the run's record."""
    first_event: int = 0
    events: Sequence[bytes] = ()
    """The run's events from number `first_event` on, counted from 0, each one line of JSON.
    Those that the ledger has already are skipped."""
    intent: EffectRecord | None = None
    """Written only if no cancel is requested, no halt refuses it, and its key has no entry or a
    `failed` one."""
    results: Sequence[EffectRecord] = ()
    """Each sets `status` and `result` of the entry with its key, run and call, if there is one."""
    twin: str | None = None
    """Another key of the intent's effect. An entry under it stops the intent just as one under the
    intent's own key does, unless the run that made that entry is stored and has another owner."""
    parts: Mapping[str, bytes | None] | None = None
    """Each sets the run's part of that name, or with `None` removes it. They count only beside a
    `record`, and one that is `ended` or `expired` removes all of the run's parts. Beside the first
    such record, they change the parts of the run's conversation instead."""
    labels: Labels | None = None
    """They count only in the write that creates the run, as `follows` does."""
    follows: int = 0
    """The revision of the conversation in `labels`, or 0 if there is none."""
    sub_agents: Sequence[str] = ()
    """The names of those through which the intent is made. A halt of one of them refuses it."""


class Receipt(Struct, frozen=True, gc=False):
    accepted: bool
    cancel: CancelRequest | None = None
    """The cancel requested of this run, if the write was accepted and there is one."""
    earlier: EffectRecord | None = None
    """The entry that kept an intent from being written: under its own key, or else its twin."""
    twin_checked: bool = False
    """The write was accepted and has a `twin`, and this store honours those."""
    halt: Halt | None = None
    """One that refused the intent, if no cancel did. The rest of the write was made."""


class Store(ABC):
    """Each method is atomic, returns once its write is safe, and never blocks the event loop.

    It raises `StoreUnavailable` if waiting may cure the failure, and otherwise `StoreError`.
    `checkrein.testing.store_checks` tests an implementation against these rules.
    """

    @abstractmethod
    async def write(self, writes: Sequence[Write]) -> list[Receipt]:
        """Apply the writes in order, each on its own merits, and give a receipt for each.

        A write is refused, and changes nothing, if:

        - the run is unknown, unless the write has a record and token 1, which creates the run;
        - its host or token is not the run's;
        - it has a record whose revision is not above the stored one;
        - it has a record that is not `ended` or `expired`, and the stored one is;
        - it has an intent, and the stored record is not `running`;
        - it has events, and `first_event` would leave a gap;
        - it creates a run in a conversation that is busy, or whose revision is not `follows`;
        - it creates a run that `erase` has ruled out.
        """

    @abstractmethod
    async def claim(self, run_id: str, revision: int, host: str) -> int | None:
        """Make `host` the holder of a paused or orphaned run whose record has this revision.

        The record becomes `running`, with no reason and the next revision, and is otherwise kept,
        as is a requested cancel. Returns the new token, or `None` if nothing was claimed.
        """

    @abstractmethod
    async def renew(self, host: str, seconds: float) -> bool:
        """Lease all of a host's runs to it for `seconds` from now, by the store's own clock.

        Returns whether it had a valid lease until now. With 0, the lease is given up. Once this
        has returned, no claim that saw the old lease as lapsed may still succeed.
        """

    @abstractmethod
    async def request_cancel(self, request: CancelRequest) -> bool:
        """Leave a cancel on a running run, in place of any earlier one. Say if it was running."""

    @abstractmethod
    async def cancels(self, host: str) -> list[CancelRequest]:
        """The cancels requested of the running runs that this host holds. Polled often."""

    @abstractmethod
    async def request_tell(self, request: TellRequest) -> bool:
        """Leave a message for a run's host, if the run is running with that token. Say if so.

        Its key is new. It may be forgotten, with its answer, after a minute.
        """

    @abstractmethod
    async def tells(self, host: str) -> list[TellRequest]:
        """The unanswered messages left for this host, oldest first. Polled often."""

    @abstractmethod
    async def answer_tell(self, key: str, answer: str | None = None) -> str | None:
        """A message's answer, if any. The first one given stands, and erases the message's text."""

    @abstractmethod
    async def reserve(
        self, account: str, key: str, amount: float, limit: float, seconds: float
    ) -> Balance:
        """Hold `amount` under `key` if `spent + held + amount <= limit + 1e-9`.

        First the account's holds that are older than their `seconds`, by the store's own clock,
        lapse and count as spent in full. A key that is held already changes nothing, and is
        granted. An amount of 0 makes no hold. An account is any text of up to 500 characters.
        """

    @abstractmethod
    async def charge(self, account: str, key: str, cost: float) -> None:
        """Remove a hold and add `cost` to what is spent. Without such a hold, do nothing."""

    @abstractmethod
    async def load(self, run_id: str) -> StoredRun | None: ...

    @abstractmethod
    async def runs(
        self,
        *,
        status: RunStatus | None = None,
        reason: str | None = None,
        agent: str | None = None,
        owner: str | None = None,
        since: float | None = None,
        until: float | None = None,
        before: tuple[float, str] | None = None,
        limit: int = 100,
        data: bool = True,
    ) -> list[RunRecord]:
        """Matching records with `since <= started_at < until`, by `(started_at, run_id)` falling.

        For the next page, pass that pair of the last record as `before`. With `data=False` each
        record's `data` is left empty, and is not read.
        """

    @abstractmethod
    async def count(
        self,
        *,
        status: RunStatus | None = None,
        agent: str | None = None,
        owner: str | None = None,
        since: float | None = None,
        until: float | None = None,
        bucket: float | None = None,
    ) -> list[RunCount]:
        """How many runs match, as for `runs`, in groups that come in any order and are not empty.

        With `bucket`, a number of seconds, runs are also grouped by when they started.
        """

    @abstractmethod
    async def expiring(self, limit: int) -> list[tuple[float, str]]:
        """`(expires_at, run_id)` of up to `limit` paused runs, the soonest first."""

    @abstractmethod
    async def orphans(self, after: str, limit: int) -> list[str]:
        """The ids of up to `limit` orphaned runs, in order, from the first above `after`.

        A run whose host is `""` waits in a queue. It counts as orphaned, but is not listed here.
        """

    @abstractmethod
    async def events(self, run_id: str, first: int = 0, limit: int | None = None) -> list[bytes]:
        """The run's events in the ledger, from number `first` on, and `limit` of them at most."""

    @abstractmethod
    async def effects(self, run_id: str) -> list[EffectRecord]:
        """The run's journal entries, in the order of their intents."""

    async def parts(self, run_id: str, revision: int) -> dict[str, bytes] | None:
        """All of a run's parts, or `None` unless it has a record with this revision.

        A store that has this method keeps `Write.parts` and `Write.labels`, and is sent only what
        each step added. Any other is sent whole checkpoints.

        That other may wrap a store that keeps parts. So our stores also give them through `events`,
        under an id that no run can have, and this default asks for that.
        """
        for line in await self.events(f"parts\n{revision}\n{run_id}"):
            return msgspec.msgpack.decode(line, type=dict[str, bytes] | None)
        raise StoreError(
            f"Run {run_id} is stored in parts, and {type(self).__name__} cannot read those: "
            "add the method parts(run_id, revision) to it"
        )

    async def conversation(
        self, name: str, owner: str | None, *, parts: bool = True
    ) -> StoredConversation | None:
        """An owner's conversation. With `parts=False` its parts are left out, and are not read.

        The first run that has its name in `Write.labels` makes it.
        """
        raise StoreError(
            f"{type(self).__name__} keeps no conversations: add the methods conversation and "
            "parts to it, and have write honour Write.labels, Write.follows and Write.parts"
        )

    async def erase(self, owner: str, requester: str | None, *, by: str, at: float) -> Erasure:
        """Remove an owner's runs and conversations, or only a requester's, in any state.

        A conversation in which the requester has had a run goes whole, with all of its runs. Of a
        business key only `key`, `tool` and `status` stay. No run can be created again with one of
        those ids, nor one of theirs whose `started_at` is before `at`. This need not be atomic, but
        a second call finishes what the first left. It lifts no halt.
        """
        raise StoreError(f"{type(self).__name__} cannot erase: add the method erase to it")

    async def halt(self, halt: Halt) -> None:
        """Keep a halt until it is lifted. With an id that it has had before, do nothing.

        In the same step, leave `CancelRequest(run_id, halt.by, f"halt {halt.id}", "effects")` on
        each running run that the halt `stops` and that has none. From then on, `write` writes no
        intent that the halt `refuses`.
        """
        raise StoreError(
            f"{type(self).__name__} keeps no halts: add the methods halt, lift and halts to it, "
            "and have write honour them and set Receipt.halt"
        )

    async def lift(self, halt_id: str, *, by: str, at: float) -> bool:
        """End a halt. Say if it was in force."""
        return False

    async def halts(self) -> list[Halt]:
        """Those in force, by `(at, id)`. Polled often."""
        return []

    async def unsettled(
        self,
        *,
        agent: str | None = None,
        owner: str | None = None,
        before: tuple[float, str, str] | None = None,
        limit: int = 100,
    ) -> list[tuple[RunRecord, EffectRecord]]:
        """The `unknown` entries of runs that are over, by `(started_at, run_id, call_id)` falling.

        Each comes with its run's record, whose `data` is left empty, and each call comes once.
        For the next page, pass those three of the last as `before`.
        """
        raise StoreError(
            f"{type(self).__name__} cannot list unknown effects: add the method unsettled to it"
        )

    async def search(
        self,
        text: str,
        *,
        status: RunStatus | None = None,
        reason: str | None = None,
        agent: str | None = None,
        owner: str | None = None,
        since: float | None = None,
        until: float | None = None,
        before: tuple[float, str] | None = None,
        limit: int = 100,
        words: bool = True,
    ) -> list[RunRecord]:
        """The runs that `text` finds, filtered, ordered and paged as by `runs(data=False)`.

        It finds a run by name: by its reference, its conversation, its id, or the first 8 or more
        characters of that. If it names no run that matches the filters other than `before`, it
        finds those among the newest 10,000 of them whose prompt has each of its words, whatever
        the case. Text in double quotes counts as one word.

        Space around the text is ignored, and an empty one finds every run. More than 1,000
        characters raise `ValueError`. With `words=False` no event is read.

        This default has no index. It looks only among those 10,000, and takes the reference and the
        conversation from a run's first event.
        """
        search = Search(text)
        newest = partial(self.runs, status=status, reason=reason, agent=agent, owner=owner)
        newest = partial(newest, since=since, until=until, data=False)
        if not search.text:
            return await newest(before=before, limit=limit)
        events = self.events if words else None
        return await scan(search, newest, events, before, limit)

    @property
    def is_migrating(self) -> bool:
        """It is bringing its data to a new format. A `Runtime` that is opening waits for that."""
        return False

    def news(self, subject: str) -> AbstractContextManager[Callable[[], Awaitable[None]]]:
        """Gives a function that waits until it is worth reading about `subject` again.

        The subject is a run's id (for new events, a record or a claim), a host (for a cancel or a
        message) or a message's key (for its answer). Enter the block first; then read and wait in
        turn. News that comes during a read ends the next wait. A wait also ends without news, after
        a few seconds at most; this default knows of none, and waits 0.2 seconds.
        """
        return nullcontext(partial(anyio.sleep, limits.POLL_SECONDS))

    async def aclose(self) -> None:  # noqa: B027
        """Finish writing and let go of connections, as a `Runtime` closes. It can be used again."""
