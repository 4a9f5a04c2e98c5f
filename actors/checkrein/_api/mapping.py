"""`Runtime.map`: many runs of one agent, a bounded number at a time."""

import itertools
import math
from collections.abc import (
    AsyncGenerator,
    AsyncIterable,
    AsyncIterator,
    Awaitable,
    Callable,
    Iterable,
    Iterator,
)
from contextlib import aclosing, asynccontextmanager, nullcontext
from typing import Any

import anyio
import anyio.lowlevel
from anyio.abc import TaskGroup

from checkrein._api.handle import Run
from checkrein._host.host import Host
from checkrein._outcome import Outcome
from checkrein._vocabulary import limits
from checkrein._vocabulary.errors import Overloaded

_Start = Callable[[str], Awaitable[Run[Any]]]
_Result = tuple[int, Outcome[Any]]
_END: Any = object()


@asynccontextmanager
async def results(
    host: Host, start: _Start, prompts: Iterable[str] | AsyncIterable[str], concurrency: int
) -> AsyncIterator[AsyncIterator[_Result]]:
    """The block's own exception never enters the task group, so it is not wrapped in one."""
    if isinstance(prompts, str | bytes) or not isinstance(prompts, Iterable | AsyncIterable):
        raise TypeError(f"prompts must be an iterable of prompts, not {type(prompts).__name__}")
    source = aiter(prompts) if isinstance(prompts, AsyncIterable) else iter(prompts)
    batch, error = _Batch(host, start, concurrency), None
    with batch.inbox, batch.outbox:
        async with anyio.create_task_group() as group:
            group.start_soon(batch.feed, source, name="checkrein map")
            try:
                yield batch
            except BaseException as raised:
                error = raised
            if is_deliberate := isinstance(error, Exception | None):  # else as in `Runtime.run`
                for run in batch.unread.values():
                    run.cancel(reason="its caller left Runtime.map")
            batch.stop_reading(at_once=not is_deliberate)  # a delay would cancel durable runs
            group.cancel_scope.cancel()
    if is_deliberate:
        for run in batch.unread.values():
            await run.wait()
    if error is not None:
        raise error


class _Batch(AsyncIterator[_Result]):
    """A prompt holds a place from before it is read until its outcome is."""

    def __init__(self, host: Host, start: _Start, concurrency: int) -> None:
        self._host, self._start = host, start
        self._places = anyio.Semaphore(concurrency, fast_acquire=True)
        self._reading = anyio.CancelScope(shield=True)
        self._is_in_source = self._is_stopped = False
        self._next_in_line = anyio.Lock()
        self._one_stopped = anyio.Event()
        self._error: Exception | None = None
        self.unread: dict[int, Run[Any]] = {}
        self.outbox, self.inbox = anyio.create_memory_object_stream[_Result](math.inf)

    async def __anext__(self) -> _Result:
        try:
            index, outcome = await self.inbox.receive()
        except (anyio.EndOfStream, anyio.ClosedResourceError):
            pass
        else:
            del self.unread[index]
            self._places.release()
            return index, outcome
        error, self._error = self._error, None
        raise error or StopAsyncIteration

    async def feed(self, source: Iterator[str] | AsyncIterator[str]) -> None:
        closing = aclosing(source) if isinstance(source, AsyncGenerator) else nullcontext()
        with self.outbox:
            async with anyio.create_task_group() as runs:
                try:
                    with self._reading:  # a generator may hold scopes, so it closes in this one
                        async with closing:
                            await self._read(source, runs)
                except Exception as error:
                    self._fail(error)

    async def _read(self, source: Iterator[str] | AsyncIterator[str], runs: TaskGroup) -> None:
        for index in itertools.count():
            await self._places.acquire()
            if self._is_stopped:
                return
            self._is_in_source = True
            prompt = await _next_of(source)
            self._is_in_source = False
            if prompt is _END:
                return
            runs.start_soon(self._run, index, prompt)

    def stop_reading(self, *, at_once: bool = False) -> None:
        """A read is cancelled. A generator that stands at a `yield` has time to clean up."""
        if at_once or self._is_in_source:
            self._reading.cancel()
        elif not self._is_stopped:
            self._reading.deadline = anyio.current_time() + self._host.kernel.cleanup
        self._is_stopped = True
        self._places.release()

    async def _run(self, index: int, prompt: str) -> None:
        try:
            run = self.unread[index] = await self._start_in_turn(prompt)
        except Exception as error:
            error.add_note(f"Runtime.map could not start the prompt at index {index}")
            return self._fail(error)
        try:
            outcome = await run.wait()
        except BaseException:
            self._host.forsaken.add(run._actor)
            raise
        self.outbox.send_nowait((index, outcome))
        return self._one_stopped.set()

    async def _start_in_turn(self, prompt: str) -> Run[Any]:
        """A full runtime is waited for. One that is shutting down is not."""
        while True:
            await anyio.lowlevel.checkpoint_if_cancelled()
            try:
                return await self._start(prompt)
            except Overloaded:
                if not self._is_admitting():
                    raise
            async with self._next_in_line:
                while self._is_admitting() and not self._host.supervisor.has_room():
                    self._one_stopped = anyio.Event()
                    with anyio.move_on_after(limits.POLL_SECONDS):  # for others' runs to stop
                        await self._one_stopped.wait()

    def _is_admitting(self) -> bool:
        return not (self._host.supervisor.draining or self._host.kernel.closing)

    def _fail(self, error: Exception) -> None:
        self._error = self._error or error
        self.stop_reading()


async def _next_of(source: Iterator[str] | AsyncIterator[str]) -> Any:
    return await anext(source, _END) if isinstance(source, AsyncIterator) else next(source, _END)
