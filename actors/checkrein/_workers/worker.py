"""What the workers share: each job is checked before it starts, and answered exactly once."""

import inspect
import math
from abc import abstractmethod
from collections.abc import Callable, Coroutine
from functools import partial
from typing import Any, Generic, TypeVar

import anyio
from msgspec import Struct

from checkrein._kernel.lanes import LanePool
from checkrein._kernel.leash import Leash
from checkrein._kernel.mailbox import Actor
from checkrein._kernel.threads import ThreadStuck
from checkrein._kernel.timers import Timer
from checkrein._loop import protocol as p
from checkrein._loop.ending import goes_on_unwatched
from checkrein._tools.signature import is_async, origin
from checkrein._vocabulary import limits
from checkrein._vocabulary.budget import Budget
from checkrein._vocabulary.context import Context
from checkrein._vocabulary.errors import NotApplied, describe
from checkrein._vocabulary.weight import weight
from checkrein._workers.client import Client
from checkrein._workers.progress import ProgressRelay
from checkrein._workers.spending import Unpaid

J = TypeVar("J", bound=p.Job)


class _Refused(BaseException):
    """The run has stopped, so the action must not begin."""


class Worker(Actor[J | p.Interrupt | p.Alarm], Generic[J]):
    """Runs users' code or I/O for one run. Its handler only keeps the books; lanes do the work."""

    __slots__ = ("actions", "lanes", "run")

    def __init__(self, run: Client, lanes: LanePool) -> None:
        super().__init__()
        self.run, self.lanes = run, lanes
        self.actions: dict[int, Action] = {}

    def receive(self, message: J | p.Interrupt | p.Alarm) -> None:
        if type(message) is p.Interrupt:
            found = self.actions.get(message.job.id)
            if found is not None and not (message.unless_begun and found.began):
                found.interrupt(message.cancel, message.patience)
        elif type(message) is p.Alarm:
            if message.job in self.actions:
                self.actions[message.job].escalate()
        else:
            action = self.actions[message.id] = Action(self, message, self.run)
            self.lanes.carry(action)

    @abstractmethod
    def perform(self, job: J, action: "Action") -> Coroutine[Any, Any, p.Report]:
        """Do the job, with `action.begin` just before each call that leaves the runtime."""

    def report_error(self, job: J, action: "Action", error: BaseException) -> p.Report:
        return p.WorkerCrashed(job.id, action.name, describe(error), action.in_hook)


class Reasoning(Struct):
    after: int
    """How much text had streamed before its latest piece."""
    unshown: list[str] = []
    shown: bool = False


class Action(Struct, eq=False):
    """One job under way, and its escalation: ask, wait, give up, record."""

    worker: Worker[Any]
    job: p.Job
    run: Client
    name: str = "checkrein"
    began: bool = False
    cancelled: bool = False
    closing: bool = False
    in_hook: bool = False
    needs_lease: bool = False
    timeout: float | None = None
    """Counted from `begin`, so that the wait for a thread is not held against a tool."""
    streamed_chars: int = 0
    shown: bool = False
    _unshown: list[str] | None = None
    reasoning: "Reasoning | None" = None
    _progress: ProgressRelay | None = None
    on_give_up: Callable[[], object] | None = None
    """For what must not wait until the code has unwound, which may be never."""
    place: anyio.Semaphore | None = None
    """Held until the job is over, which for code that is left behind no `finally` would see."""
    leash: Leash | None = None
    _timer: Timer | None = None
    _timeout_at: float = math.inf
    _give_up_at: float = math.inf
    _close_at: float = math.inf
    _reported: bool = False
    _timed_out: bool = False

    # --- For `Worker.perform` ---

    @property
    def is_given_up(self) -> bool:
        """The run no longer waits for this job."""
        return self._reported

    def begin(self, name: str, *, in_hook: bool = False) -> None:
        """The check before every action (G2, G3). Nothing may await between it and the call."""
        run = self.run
        self.name, self.in_hook = name, in_hook
        if self.cancelled or (
            (run.stop.is_set or run.kernel.clock() >= run.deadline) and not self.closing
        ):
            self.began = False
            raise _Refused
        if self.needs_lease and not run.has_lease():
            self.began = False
            raise NotApplied("this host's lease on the run has lapsed")
        self.began = True
        if self.timeout is not None:
            self.limit(self.timeout)

    def on_text(self, text: str) -> None:
        """A model's text is only worth a message once somebody reads; they get it from the top."""
        self.streamed_chars += len(text) if text.isascii() else weight(text)
        if not self.shown:
            unshown = self._unshown = self._unshown or []
            unshown.append(text)
            if not self.run.is_watched:
                return
            text, self._unshown, self.shown = "".join(unshown), None, True
            self.show_reasoning()
        self.run.post(p.Streamed(self.job.id, text))

    def on_reasoning(self, text: str) -> None:
        """Likewise. Text ends a passage of reasoning, so the next begins a paragraph."""
        if not isinstance(text, str):
            raise TypeError(f"on_reasoning takes a str, not {type(text).__name__}")
        if text:
            so_far = self.reasoning = self.reasoning or Reasoning(self.streamed_chars)
            so_far.unshown.append(text if so_far.after == self.streamed_chars else f"\n\n{text}")
            so_far.after = self.streamed_chars
            self.show_reasoning()

    def show_reasoning(self) -> None:
        """Once any of a reply is shown, all of it is: redaction must see it without a gap."""
        if (so_far := self.reasoning) is None or not so_far.unshown:
            return
        if so_far.shown or self.shown or self.run.is_tree_watched:
            text, so_far.unshown, so_far.shown = "".join(so_far.unshown), [], True
            self.run.post(p.Streamed(self.job.id, text, "reasoning"))

    def on_progress(self, text: str) -> None:
        """From any thread."""
        if self.run.is_tree_watched and self.job.id in self.worker.actions:
            relay = self._progress = self._progress or ProgressRelay(self.run, self.job.id)
            relay.report(text)

    def limit(self, seconds: float) -> None:
        self._timeout_at = self.run.kernel.clock() + seconds
        self._arm()

    def context(self, remaining: Budget | None, key: str = "", call_id: str = "") -> Context[Any]:
        run = self.run
        assert remaining is not None
        return Context(
            deps=run.deps,
            run_id=run.run_id,
            agent=run.plan.name,
            owner=run.owner,
            remaining=remaining,
            idempotency_key=key,
            call_id=call_id,
            _cancelled=lambda: self.cancelled,
            _stopping=lambda: run.stop.is_set,
            _progress=lambda text: self.on_progress(text),  # unlike a method, it can be copied
        )

    async def ask(self, name: str, function: Callable[..., Any], *arguments: object) -> object:
        """Call a user's function, sync or async, as a hook is called."""
        if not is_async(function):
            bound = partial(function, *arguments)
            return await self.in_thread(name, origin(function), bound, in_hook=True)
        self.begin(name, in_hook=True)
        return await function(*arguments)

    async def in_thread(
        self,
        name: str,
        origin: object,
        function: Callable[[], Any],
        *,
        in_hook: bool = False,
        share: int = limits.THREADS_PER_FUNCTION,
        patient: bool = False,
        kill: Callable[[], None] | None = None,
    ) -> Any:
        self.name, self.in_hook, self.began = name, in_hook, False
        begin = partial(self.begin, name, in_hook=in_hook)
        threads = self.run.kernel.threads
        if not patient:
            threads.require_unstuck((name, origin), share)
        result = await threads.run((name, origin), function, begin, share, kill)
        return await result if inspect.isawaitable(result) else result

    # --- For the lane ---

    def stalled(self, seconds: float) -> None:
        self.run.post(p.Stalled(self.name, seconds))

    def finish(self, report: p.Report) -> None:
        """The job is over, so nothing can reach this action any more."""
        del (actions := self.worker.actions)[self.job.id]
        if not actions:
            actions.clear()  # which frees its table
        if self._timer is not None:
            self.run.kernel.timers.cancel(self._timer)
        if self.place is not None:
            self.place.release()
        if not self._reported:
            self.run.post(report)

    def explain(self, error: BaseException) -> p.Report:
        """The report for a job that raised."""
        if isinstance(error, Unpaid):
            return p.Unpaid(self.job.id, error.detail, error.fault)
        if _is_keyboard_interrupt(error):
            self.leash = None
            self.run.escalate(KeyboardInterrupt())
            self.run.post(p.Cancel("", "KeyboardInterrupt", "nothing", shutdown=True))
            return self.cut_short()
        if isinstance(error, _Refused) or (self.cancelled and not isinstance(error, NotApplied)):
            return self.cut_short(abandoned=isinstance(error, ThreadStuck))
        try:
            return self.worker.report_error(self.job, self, error)
        except Exception:  # even reading the exception fails
            return self.worker.report_error(self.job, self, RuntimeError(describe(error)))

    # --- For the worker's handler and the supervisor ---

    def interrupt(self, cancel: bool, patience: float | None) -> None:
        if patience == 0 and not cancel:
            return self._report(self.cut_short(abandoned=self.began))
        if patience is not None:
            self._give_up_at = min(self._give_up_at, self.run.kernel.clock() + patience)
        if cancel:
            self._ask()
        self._arm()

    def escalate(self) -> None:
        now = self.run.kernel.clock()
        if now >= self._timeout_at:
            self._timed_out = True
            self._ask()
        if now >= self._close_at:
            self.force()
        elif now >= self._give_up_at:
            self._give_up_at = math.inf
            if not goes_on_unwatched(self.job):
                self._ask()
            self._report(self.cut_short(abandoned=self.began))
        if self.job.id in self.worker.actions:
            self._arm()

    def force(self) -> None:
        """The clean-up allowance is over."""
        self.cancelled = True
        self._timeout_at = self._give_up_at = self._close_at = math.inf
        if self.leash is not None:
            self.leash.pull(force=True)
        self._report(self.cut_short(abandoned=self.began))

    def _ask(self) -> None:
        self._timeout_at = math.inf
        if not self.cancelled:
            self.cancelled = True
            self._close_at = self.run.kernel.clock() + self.run.kernel.cleanup
            if self.leash is not None:
                self.leash.pull()

    def _arm(self) -> None:
        timers = self.run.kernel.timers
        if self._timer is not None:
            timers.cancel(self._timer)
        if (when := min(self._timeout_at, self._give_up_at, self._close_at)) < math.inf:
            self._timer = timers.send_at(when, self.worker, p.Alarm(self.job.id))

    def cut_short(self, *, abandoned: bool = False) -> p.CutShort:
        return p.CutShort(
            self.job.id,
            self.name,
            self.began,
            self._timed_out,
            abandoned,
            self.in_hook,
            self.streamed_chars,
        )

    def _report(self, report: p.Report) -> None:
        if not self._reported:
            self._reported = True
            if self.on_give_up is not None and self.began:
                self.on_give_up()
            self.run.post(report)


def _is_keyboard_interrupt(error: BaseException) -> bool:
    if isinstance(error, BaseExceptionGroup):
        return error.subgroup(KeyboardInterrupt) is not None
    return isinstance(error, KeyboardInterrupt)
