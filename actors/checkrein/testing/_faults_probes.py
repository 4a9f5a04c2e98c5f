"""Copies of an agent's parts, and a store, that report each step and can be cut off at one."""

import copy
import dataclasses
import inspect
import threading
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, Literal

import msgspec
from msgspec import Struct

from checkrein._agent import Agent
from checkrein._api.handle import Run
from checkrein._tools.signature import is_async
from checkrein._tools.tool import Tool
from checkrein._vocabulary.conversation import ToolCall
from checkrein.hooks._points import FunctionHook, Hook
from checkrein.models import Fallback, Model, ModelRequest, RawCall, Reply
from checkrein.stores import MemoryStore, Store, Write


class Step(Struct, frozen=True):
    """Named by what happens, not by position, since parallel calls come in any order."""

    name: str
    occurrence: int
    ends_tool: bool = False

    def __str__(self) -> str:
        return self.name if self.occurrence == 1 else f"{self.name} (#{self.occurrence})"


class Fault(Struct, frozen=True):
    kind: Literal["cancel", "crash", "timeout"]
    step: Step

    def __str__(self) -> str:
        return f"a {self.kind} at {self.step}"


class Bench:
    """What one trial's probes share. Sync tools and hooks call it from their threads."""

    def __init__(self, fault: Fault | None) -> None:
        self.fault = fault
        self.struck = False
        self.run: Run | None = None
        self.steps: list[Step] = []
        self.ran: Counter[str] = Counter()
        self.requests: list[ModelRequest] = []
        self.writes: list[Write] = []
        self.turns: dict[object, int] = {}
        """The turn that a script was shown at each place in a conversation."""
        self._lock = threading.Lock()

    def step(self, name: str, *, ends_tool: bool = False) -> bool:
        """Note a step, and say whether the fault struck at it."""
        with self._lock:
            step = Step(name, 1 + sum(step.name == name for step in self.steps), ends_tool)
            self.steps.append(step)
        if self.fault is None or self.fault.step != step:
            return False
        self.struck = True
        return True

    def count(self, code: str) -> None:
        with self._lock:
            self.ran[code] += 1


class HostDied(Exception):
    """Stands in for what a dead process would never have done."""


class Host:
    """One process in a trial. Once dead, it starts none of the user's code and writes nothing."""

    def __init__(self, bench: Bench, disk: Store) -> None:
        self.bench = bench
        self.store: Store = _Link(self, disk)
        self.dead = self.cancelled = False
        self.busy: list[str] = []
        self._timed_out: tuple[str, str] | None = None
        """The agent and tool whose call the model has yet to ask for again."""
        self._behind: dict[object, int] = {}
        self._hooks: dict[Hook, Hook] = {}
        """A hook that an agent shares with its sub-agent must stay one hook."""

    def step(self, name: str, *, ends_tool: bool = False) -> bool:
        """Strike if it is time. Says whether the step is to time out."""
        if self.dead or not self.bench.step(name, ends_tool=ends_tool):
            return False
        assert self.bench.fault is not None
        self.dead, self.cancelled = (self.bench.fault.kind == k for k in ("crash", "cancel"))
        self.hold(self.bench.run)
        return self.bench.fault.kind == "timeout"

    def hold(self, run: Run | None) -> None:
        """A fault may come before `start` or `resume` has returned the run to stop."""
        self.bench.run = run
        if run is not None and (self.dead or self.cancelled):
            run.cancel(by="check_faults", finish="nothing" if self.dead else "effects")

    def enter(self, name: str) -> None:
        self.step(name)
        if self.dead:
            raise HostDied

    def probed(self, agent: Agent[Any]) -> Agent[Any]:
        return dataclasses.replace(
            agent,
            model=self._model(agent.name, agent.model),
            instructions=self._if_function(agent.instructions, f"the instructions of {agent.name}"),
            tools=[self._tool(agent.name, tool) for tool in agent._tools.values()],
            hooks=[self._hooks.setdefault(hook, self._hook(hook)) for hook in agent.hooks],
        )

    def _model(self, agent: str, model: Model) -> Model:
        if isinstance(model, Fallback):
            return Fallback(*(self._model(agent, inner) for inner in model.models))

        async def reply(request: ModelRequest, on_text: Callable[[str], None]) -> Reply:
            scripted = request if request.summarising else self._as_scripted(agent, request)
            self.enter(f"model call {scripted.turn} of {agent}")
            self.bench.requests.append(request)
            if self._timed_out and self._timed_out[0] == agent and request.tools:
                call, self._timed_out = _failed_call(request, self._timed_out[1]), None
                if call is not None:
                    self._behind[_conversation(agent, request)] += 1
                    arguments = msgspec.json.encode(call.arguments).decode()
                    return Reply(calls=[RawCall(call.tool, arguments)])
            return await model.reply(scripted, on_text)

        probe = copy.copy(model)
        vars(probe).update(reply=reply, aclose=model.aclose)
        return probe

    def _as_scripted(self, agent: str, request: ModelRequest) -> ModelRequest:
        """A fault costs the run a turn. A script that goes by turns must not skip a step for it."""
        conversation = _conversation(agent, request)
        place = conversation, sum(not message.notice for message in request.messages)
        if request.turn == 1 or conversation not in self._behind:
            self._behind[conversation] = request.turn - self.bench.turns.get(place, request.turn)
        turn = max(request.turn - self._behind[conversation], 1)
        self.bench.turns[place] = turn
        return msgspec.structs.replace(request, turn=turn)

    def _tool(self, agent: str, tool: Tool[..., Any]) -> Tool[..., Any]:
        repeat = tool._traits.repeat
        marked = f'repeat="{repeat}"' if repeat else "not marked effect=True"

        def end() -> None:
            if self.step(f"the end of {tool.name}", ends_tool=True):
                self._timed_out = agent, tool.name
                raise TimeoutError("no answer came")

        probe = copy.copy(tool)
        start, code = f"the start of {tool.name}", f"tool {tool.name} ({marked})"
        probe._function = self._wrapped(tool._function, tool._is_async, start, code, end)
        probe._isolated, probe._agent = False, tool._agent and self.probed(tool._agent)
        probe._verify = self._if_function(tool._verify, f"{tool.name}.verify")
        probe._preview = self._if_function(tool._preview, f"{tool.name}.preview")
        probe._enabled = self._if_function(tool._enabled, f"{tool.name}.enabled")
        return probe

    def _if_function(self, given: Any, name: str) -> Any:
        return self._wrapped(given, is_async(given), name, name) if callable(given) else given

    def _hook(self, hook: Hook) -> Hook:
        if not isinstance(hook, FunctionHook):
            return hook
        name, probe = f"{hook.point} hook {hook.name}", copy.copy(hook)
        probe.function = self._wrapped(hook.function, hook.is_async, f"the {name}", name)
        return probe

    def _wrapped(
        self,
        function: Callable[..., Any],
        awaited: bool,
        step: str,
        code: str,
        end: Callable[[], None] = lambda: None,
    ) -> Callable[..., Any]:
        def begin(*args: Any, **kwargs: Any) -> Any:
            with self._busy(code):
                self.enter(step)
                self.bench.count(code)
                if inspect.isawaitable(result := function(*args, **kwargs)):
                    return finish(result)
                end()
                return result

        async def finish(pending: Awaitable[Any]) -> Any:
            with self._busy(code):
                result = await pending
            end()
            return result

        async def on_the_loop(*args: Any, **kwargs: Any) -> Any:
            return await begin(*args, **kwargs)

        return on_the_loop if awaited else begin

    @contextmanager
    def _busy(self, code: str) -> Iterator[None]:
        self.busy.append(code)
        try:
            yield
        finally:
            self.busy.remove(code)


def _conversation(agent: str, request: ModelRequest) -> tuple[str, str]:
    return agent, request.messages[0].content


def _failed_call(request: ModelRequest, tool: str) -> ToolCall | None:
    failed = {message.call_id for message in request.messages if message.failed}
    calls = next((message.calls for message in reversed(request.messages) if message.calls), ())
    return next((call for call in calls if call.tool == tool and call.id in failed), None)


class _Link(MemoryStore):
    """A host's way to the shared store. A dead host is left with an empty store of its own."""

    def __init__(self, host: Host, disk: Store) -> None:
        super().__init__()
        self._host, self._disk = host, disk
        for name, _ in inspect.getmembers(Store, inspect.iscoroutinefunction):
            setattr(self, name, partial(self._relay, name))

    async def _relay(self, name: str, *args: Any, **kwargs: Any) -> Any:
        if name == "write":
            for what in filter(None, map(_what, args[0])):
                self._host.step(f"the write of {what}")
            self._host.bench.writes += args[0]
        is_giving_up = name == "renew"  # which stands for the lapse of its lease
        store = super() if self._host.dead and not is_giving_up else self._disk
        return await getattr(store, name)(*args, **kwargs)


def _what(write: Write) -> str:
    """Events alone are written by a timer, so they are no step of the run."""
    if write.intent:
        return f"the intent of {write.intent.tool}"
    if write.results:
        return f"the result of {write.results[-1].tool}"
    if write.record is None:
        return ""
    return {"running": "progress", "paused": "a pause"}.get(write.record.status, "the outcome")
