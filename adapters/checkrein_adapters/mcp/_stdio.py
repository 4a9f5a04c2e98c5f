"""A server that is a child process.

The SDK's own transport reads lines of any length, misses the death of a server whose child holds
its pipes, and leaves the children of one that exits by itself. This one does none of those.
"""

import asyncio
import json
import os
import subprocess
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from typing import IO, Any

import anyio
from anyio.abc import ObjectSendStream, Process
from anyio.streams.buffered import BufferedByteReceiveStream
from mcp import types
from mcp.client.stdio import get_default_environment
from mcp.os.posix.utilities import terminate_posix_process_tree
from mcp.shared.message import SessionMessage

from checkrein_adapters._http.secrets import Secrets
from checkrein_adapters._http.settings import require_type
from checkrein_adapters.mcp import _limits as limits
from checkrein_adapters.mcp._line import DELIVERY, Delivery, Line

_BROKEN = (anyio.BrokenResourceError, anyio.ClosedResourceError, OSError)


class Command:
    def __init__(
        self,
        command: Sequence[str | os.PathLike[str]],
        env: Mapping[str, str],
        cwd: str | os.PathLike[str] | None,
        stderr: IO[Any] | None,
    ) -> None:
        if os.name != "posix":
            raise NotImplementedError("An MCP command needs a POSIX system; use a URL")
        require_type("server", command, Sequence)
        if not command or not all(isinstance(part, str | os.PathLike) for part in command):
            raise TypeError("A command must be a list of texts or paths, the program first")
        require_type("env", env, Mapping)
        for name, value in env.items():
            require_type("A name in env", name, str)
            require_type(f"env[{name!r}]", value, str)
        self._command = [os.fspath(part) for part in command]
        self._env = get_default_environment() | dict(env)
        self._cwd = os.path.abspath(cwd or os.curdir)
        self._stderr = subprocess.PIPE if stderr is None else stderr.fileno()
        self.name = os.path.basename(self._command[0]).partition(" ")[0]
        self.secrets = Secrets(env.items())

    @asynccontextmanager
    async def open(self, line: Line) -> AsyncIterator[tuple[Any, Any]]:
        with anyio.CancelScope(shield=True):
            process, stdin = await self._spawn()
        child = _Child(process, stdin, line)
        sink, source = anyio.create_memory_object_stream[SessionMessage]()
        with sink, source:
            async with anyio.create_task_group() as group:
                group.start_soon(child.read, sink)
                group.start_soon(child.watch)
                if process.stderr is not None:
                    group.start_soon(child.keep_stderr)
                try:
                    yield source, child
                finally:
                    source.close()
                    with anyio.CancelScope(shield=True):
                        await child.stop()
                    group.cancel_scope.cancel()

    async def _spawn(self) -> tuple[Process, asyncio.WriteTransport]:
        """Its input is a bare pipe, since a stream does not say which write it was that failed."""
        theirs, ours = os.pipe()
        try:
            process = await anyio.open_process(
                self._command,
                env=self._env,
                cwd=self._cwd,
                stdin=theirs,
                stderr=self._stderr,
                start_new_session=True,
            )
        except (OSError, ValueError) as error:  # it may quote a whole command
            os.close(ours)
            why = getattr(error, "strerror", error)
            where = "" if os.path.isdir(self._cwd) else f" ({self._cwd})"
            raise OSError(f"it could not be started: {why}{where}") from None
        finally:
            os.close(theirs)
        loop = asyncio.get_running_loop()
        stdin, _ = await loop.connect_write_pipe(asyncio.Protocol, os.fdopen(ours, "wb", 0))
        return process, stdin


class _Child(ObjectSendStream[SessionMessage]):
    """A running server, which is also the stream of messages to it."""

    def __init__(self, process: Process, stdin: asyncio.WriteTransport, line: Line) -> None:
        self._process = process
        self._stdin = stdin
        self._line = line
        self._reading = anyio.CancelScope(shield=True)
        self._stderr_ended = anyio.Event()
        if process.stderr is None:
            self._stderr_ended.set()

    async def send(self, item: SessionMessage) -> None:
        if self._process.returncode is None and not self._stdin.is_closing():
            text = item.message.model_dump_json(by_alias=True, exclude_unset=True)
            self._stdin.write(f"{text}\n".encode())
            if not self._stdin.is_closing():
                DELIVERY.get(Delivery()).sent = True
                return
        await self._report("it closed its input")
        raise anyio.BrokenResourceError

    async def aclose(self) -> None:
        """`stop` closes the pipe."""

    async def read(self, sink: ObjectSendStream[SessionMessage]) -> None:
        """Shielded until the server is gone: one that cannot write may be unable to exit."""
        assert self._process.stdout is not None
        output = BufferedByteReceiveStream(self._process.stdout)
        async with sink:
            with self._reading, suppress(anyio.IncompleteRead, *_BROKEN):
                try:
                    while True:
                        text = await output.receive_until(b"\n", limits.MESSAGE_BYTES)
                        await self._deliver(text, sink)
                except anyio.DelimiterNotFound:
                    self._line.lose(f"it sent a message of over {limits.MESSAGE_BYTES} bytes")
                    return
            await self._report("it closed its output")

    async def _deliver(self, data: bytes, sink: ObjectSendStream[SessionMessage]) -> None:
        text = data.decode(errors="replace")
        try:
            message = _parse(text)
        except (ValueError, RecursionError):
            # Servers print banners and logs here. But a lost answer would leave its call waiting.
            if text.startswith("{") and '"jsonrpc"' in text and '"id"' in text:
                self._line.lose("it sent a message that cannot be read")
                raise anyio.BrokenResourceError from None
            return await anyio.lowlevel.checkpoint()
        with suppress(anyio.BrokenResourceError):
            await sink.send(SessionMessage(message))

    async def keep_stderr(self) -> None:
        assert self._process.stderr is not None
        with anyio.CancelScope(shield=True), suppress(*_BROKEN):
            async for chunk in self._process.stderr:
                self._line.stderr += chunk
                del self._line.stderr[: -limits.STDERR_BYTES]
        self._stderr_ended.set()

    async def watch(self) -> None:
        with anyio.CancelScope(shield=True):
            await self._process.wait()
            self._reading.deadline = anyio.current_time() + limits.LAST_WORDS_SECONDS

    async def _report(self, symptom: str) -> None:
        with anyio.move_on_after(limits.LAST_WORDS_SECONDS):
            await self._process.wait()
            await self._stderr_ended.wait()
        if (status := self._process.returncode) is not None:
            symptom = (
                f"it got signal {-status}" if status < 0 else f"it exited with status {status}"
            )
        self._line.lose(symptom)

    async def stop(self) -> None:
        """Close its input, wait, then SIGTERM and SIGKILL whatever is left of its group."""
        self._stdin.close()
        with anyio.move_on_after(limits.EXIT_SECONDS):
            await self._process.wait()
        await terminate_posix_process_tree(self._process, limits.EXIT_SECONDS)
        if self._stdin.get_write_buffer_size():
            self._stdin.abort()
        await self._process.aclose()


def _parse(text: str) -> types.JSONRPCMessage:
    """JSON may hold half of a surrogate pair, which the SDK's parser refuses."""
    try:
        return types.jsonrpc_message_adapter.validate_json(text, by_name=False)
    except ValueError:
        mended = json.dumps(json.loads(text), ensure_ascii=False).encode(errors="replace")
        return types.jsonrpc_message_adapter.validate_json(mended, by_name=False)
