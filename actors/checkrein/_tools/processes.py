"""`isolation="process"`: one call in a fresh interpreter, whose process group can be killed."""

import inspect
import io
import os
import pickle
import signal
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial, reduce
from importlib import import_module
from typing import Any

import anyio
import msgspec

from checkrein._tools.rendering import Rendered, Rendering, call_and_render
from checkrein._vocabulary.conversation import Document, Image, sorted_files
from checkrein._vocabulary.errors import NotApplied, describe
from checkrein._vocabulary.waiting import Wait

_CHILD = (
    "import pickle, sys; setup, call = pickle.load(sys.stdin.buffer); "
    "sys.path[:] = setup['sys_path']; "
    "from checkrein._tools.processes import serve; serve(setup, call)"
)
_BEGUN = b"begun\n"
"""The child's last word before it calls the tool. Without it, nothing was done."""
_NOT_STARTED = "The tool's process could not start"
_loading_main = False
_lifelines: set[int] = set()
"""The host's ends of the pipes whose closing tells each child that the host has gone."""


class ChildFailed(Exception):
    """The tool raised in its process, or the process died. The message is ready for the model."""


class _Result(msgspec.Struct):
    text: str
    is_json: bool = False
    images: tuple[Image, ...] = ()
    documents: tuple[Document, ...] = ()
    raised: bool = False
    not_applied: bool = False
    wait: Wait | None = None


def require_portable(name: str, function: Callable[..., Any]) -> None:
    """Refuse a function that another interpreter could not find."""
    if not hasattr(os, "killpg"):
        raise ValueError(f"Tool {name!r}: isolation='process' needs POSIX process groups")
    try:
        _dump(function)
    except Exception as error:
        raise ValueError(f"Tool {name!r} cannot run in another process: {error}") from error


class ProcessCall:
    """`run` blocks, so it belongs in a thread. `kill` may come from any thread at any time."""

    def __init__(self, function: Callable[..., Any], args: object, kwargs: object) -> None:
        if _loading_main:
            raise RuntimeError("put the script's start-up under `if __name__ == '__main__':`")
        call = _dump((function, args, kwargs))
        self._request = pickle.dumps((_setup(with_main=b"__main__" in call), call))
        self._lock = threading.Lock()
        self._group: int | None = None
        self._killed = False

    def run(self) -> Rendered:
        try:
            child = subprocess.Popen(
                [sys.executable, "-c", _CHILD],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                start_new_session=True,
            )
        except Exception as error:
            raise NotApplied(f"{_NOT_STARTED}: {describe(error)}") from error
        line, began = b"", False
        with suppress(BrokenPipeError), child:
            assert child.stdin and child.stdout
            self._group = child.pid
            _lifelines.add(child.stdin.fileno())
            try:
                if not self._killed:
                    child.stdin.write(self._request)
                    child.stdin.flush()
                    line = child.stdout.readline()
                    if began := line.endswith(_BEGUN):
                        line = child.stdout.readline()
            finally:
                _lifelines.discard(child.stdin.fileno())
                self.kill()  # with whatever it left running
        if not line.endswith(b"\n"):
            if not began:
                raise NotApplied(f"{_NOT_STARTED}: it ended with status {child.returncode}")
            raise ChildFailed(f"The tool's process ended with status {child.returncode}")
        result = msgspec.json.decode(line, type=_Result)
        if not began:
            raise NotApplied(f"{_NOT_STARTED}: {result.text}")
        if result.raised:
            raise NotApplied(result.text) if result.not_applied else ChildFailed(result.text)
        return result.wait or (result.text, result.is_json, (*result.images, *result.documents))

    def kill(self) -> None:
        self._killed = True
        with self._lock:  # once, and before the child is reaped and its id can be reused
            group, self._group = self._group, None
            if group is not None:
                with suppress(ProcessLookupError, PermissionError):
                    os.killpg(group, signal.SIGKILL)


def serve(setup: dict[str, Any], call: bytes) -> None:
    """The child's side: load one call, say that it begins, make it, write one line."""
    from multiprocessing.spawn import prepare

    global _loading_main
    results = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # what the tool prints must not mix with the result
    try:
        _die_with_host(os.dup(0))
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        _loading_main = True
        prepare(setup)
        function, args, kwargs = pickle.loads(call)
        _loading_main = False
        os.write(results.fileno(), _BEGUN)
        value = call_and_render(partial(function, *args, **kwargs), bool)
        value = anyio.run(value.finish) if isinstance(value, Rendering) else value
        if isinstance(value, Wait):
            reason = value.reason.encode(errors="replace").decode()
            result = _Result("", wait=Wait(reason, value.seconds, value.is_question))
        else:
            text, is_json, files = value
            result = _Result(text, is_json, *sorted_files(files))
    except NotApplied as error:
        result = _Result(str(error), raised=True, not_applied=True)
    except BaseException as error:
        result = _Result(describe(error), raised=True)
    result.text = result.text.encode(errors="replace").decode()
    sys.stdout.flush()
    results.write(msgspec.json.encode(result) + b"\n")
    results.flush()


def _die_with_host(pipe: int) -> None:
    """Have this process group killed when the host's end of the pipe closes."""
    if sys.platform == "linux":  # the kernel does it, so code that holds the GIL cannot delay it
        import fcntl

        fcntl.fcntl(pipe, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(pipe, fcntl.F_SETOWN, -os.getpgrp())
        fcntl.fcntl(pipe, fcntl.F_SETFL, os.O_ASYNC)
    else:
        threading.Thread(target=_watch_host, args=(pipe,), daemon=True).start()


def _watch_host(pipe: int) -> None:
    os.read(pipe, 1)
    os.killpg(0, signal.SIGKILL)


def _drop_lifelines() -> None:
    """A fork of the host must not keep the host's tools alive."""
    while _lifelines:
        with open(os.devnull, "wb") as nothing:
            os.dup2(nothing.fileno(), _lifelines.pop(), inheritable=False)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_drop_lifelines)


def _setup(*, with_main: bool) -> dict[str, Any]:
    """How the child finds what this process has imported, in the terms of `multiprocessing`."""
    main = sys.modules["__main__"] if with_main else None
    setup: dict[str, Any] = {"sys_path": sys.path, "sys_argv": sys.argv}
    if spec := getattr(main, "__spec__", None):
        setup["init_main_from_name"] = spec.name
    elif os.path.isfile(path := getattr(main, "__file__", "")):
        setup["init_main_from_path"] = os.path.abspath(path)
    return setup


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: object) -> Any:
        """Send functions by name, since a decorated function's name now holds its `Tool`."""
        if not inspect.isfunction(value) or value is _find:
            return NotImplemented
        if "<" in value.__qualname__:
            raise ValueError(f"{value.__qualname__} is not defined at the top level of a module")
        return _find, (value.__module__, value.__qualname__)


def _dump(value: object) -> bytes:
    buffer = io.BytesIO()
    _Pickler(buffer).dump(value)
    return buffer.getvalue()


def _find(module: str, name: str) -> Any:
    found = reduce(getattr, name.split("."), import_module(module))
    return getattr(found, "_function", found)
