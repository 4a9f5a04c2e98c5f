"""The observer, and its watcher of one stretch."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from opentelemetry import context, metrics, trace
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from checkrein import Outcome, StopReason, events
from checkrein.observers import Observer, Stretch, Watcher
from checkrein_adapters.otel import _content
from checkrein_adapters.otel import _names as n

_W3C = TraceContextTextMapPropagator()
_NO_ERROR = (
    StopReason.COMPLETED,
    StopReason.AWAITING_APPROVAL,
    StopReason.AWAITING_INPUT,
    StopReason.ESCALATED_TO_PERSON,
    StopReason.EFFECT_ALREADY_APPLIED,
    StopReason.CANCELLED,
)


class OpenTelemetry(Observer):
    """Spans and metrics for every run of a `Runtime(observers=[OpenTelemetry()])`.

    Args:
        tracer_provider: By default, the global one.
        meter_provider: By default, the global one.
        content: Also record prompts, replies, arguments, results and error text, as redacted.
    """

    def __init__(
        self,
        *,
        tracer_provider: trace.TracerProvider | None = None,
        meter_provider: metrics.MeterProvider | None = None,
        content: bool = False,
    ) -> None:
        if not isinstance(content, bool):
            raise TypeError(f"content must be True or False, not {content!r}")
        self._tracer = trace.get_tracer("checkrein", tracer_provider=tracer_provider)
        self._meters = n.Instruments(metrics.get_meter("checkrein", meter_provider=meter_provider))
        self._content = content

    def watch(self, stretch: Stretch) -> Watcher:
        return _Watcher(self, stretch)


class _Operation:
    """A span, and its measurement in a histogram. `labels` go on both, so their values are few."""

    def __init__(
        self,
        otel: OpenTelemetry,
        operation: str,
        subject: str,
        labels: n.Attributes,
        more: n.Attributes,
        parent: "_Operation | None",
        links: list[trace.Link] | None = None,
    ) -> None:
        self.labels: n.Attributes = {n.OPERATION: operation, **labels}
        self.span: trace.Span = otel._tracer.start_span(
            f"{operation} {subject}",
            trace.set_span_in_context(parent.span) if parent else None,
            trace.SpanKind.CLIENT if operation == n.CHAT else trace.SpanKind.INTERNAL,
            self.labels | more,
            links,
        )
        self.shows_content = otel._content and self.span.is_recording()
        self._seconds = otel._meters.seconds[operation]
        self._began = time.perf_counter()

    def end(self, error: str | None = None, text: str = "") -> None:
        if error is not None:
            self.span.set_attribute(n.ERROR, error)
            description = _content.cut(text) if self.shows_content else None
            self.span.set_status(trace.StatusCode.ERROR, description)
        labels = self.labels if error is None else {**self.labels, n.ERROR: error}
        here = trace.set_span_in_context(self.span)
        self._seconds.record(time.perf_counter() - self._began, labels, here)
        self.span.end()


class _Watcher(Watcher):
    """A call's span opens only once the call is made. So there is none for a call that was refused,
    or for one that a recovery reads back from the ledger."""

    def __init__(self, otel: OpenTelemetry, stretch: Stretch) -> None:
        self._otel, self._meters, self._run_id = otel, otel._meters, stretch.run_id
        self._agent: n.Attributes = {n.AGENT: stretch.agent.name}
        self._announced: dict[str | None, events.ModelCalled | events.ToolStarted] = {}
        self._calls: dict[str | None, _Operation] = {}
        self._is_root = stretch.call_id is None
        caller = stretch.parent
        parent = caller._delegation(stretch) if isinstance(caller, _Watcher) else None
        first = trace.get_current_span(_W3C.extract(stretch.notes)).get_span_context()
        self._run: _Operation = _Operation(
            otel,
            n.INVOKE_AGENT,
            stretch.agent.name,
            self._agent,
            {n.CONVERSATION: stretch.run_id},
            parent,
            [trace.Link(first)] if first.is_valid else None,
        )
        if not first.is_valid:
            _W3C.inject(stretch.notes, trace.set_span_in_context(self._run.span))
        if self._is_root:
            self._meters.live.add(1, self._agent)

    def event(self, event: events.Event) -> None:
        if isinstance(event, events.ModelWaited):
            labels = {**self._agent, n.MODEL: event.model, n.RATE_LIMITED: event.rate_limited}
            self._meters.waits.record(event.seconds, labels)
        if isinstance(event, events.InputRequested) and (call := self._finished(event.call_id)):
            call.end()
        if isinstance(event, events.ModelCalled):
            self._announced[None] = event
        elif isinstance(event, events.ToolStarted):
            self._announced[event.call_id] = event
        elif isinstance(event, events.ModelReplied | events.ModelFailed):
            if call := self._finished(None):
                self._end_model_call(call, event)
        elif isinstance(event, events.ToolFinished):
            if call := self._finished(event.call_id):
                _end_tool_call(call, event)
        elif isinstance(event, events.RunStarted):
            if self._run.shows_content:
                self._run.span.set_attribute(n.INPUT, _content.prompt(event.prompt))
        elif notable := _content.span_event(event, self._run.shows_content):
            self._run.span.add_event(*notable, timestamp=int(event.at * 1e9))

    @contextmanager
    def around(self, call_id: str | None) -> Iterator[None]:
        inside = trace.set_span_in_context((self._call(call_id) or self._run).span)
        token = context.attach(inside)
        try:
            yield
        finally:
            if context.get_current() is inside:  # else an abandoned call is being collected
                context.detach(token)

    def close(self, outcome: Outcome[Any]) -> None:
        run, reason = self._run, outcome.reason
        if self._is_root:
            self._count(outcome)
        self._announced.clear()
        while self._calls:
            self._calls.popitem()[1].end()
        run.labels[n.STOP_REASON] = reason.value
        run.span.set_attribute(n.STOP_REASON, reason.value)
        if outcome.limit is not None:
            run.span.set_attribute(n.LIMIT, outcome.limit)
        if run.shows_content and outcome.output is not None:
            said = (m.content for m in reversed(outcome.messages) if m.role == "assistant")
            run.span.set_attribute(n.OUTPUT, _content.reply(next(said, "")))
        run.end(None if reason in _NO_ERROR else reason.value, outcome.detail)

    def _count(self, outcome: Outcome[Any]) -> None:
        """A run's usage includes that of its earlier stretches and of its sub-agents."""
        meters = self._meters
        meters.live.add(-1, self._agent)
        meters.stops.add(1, {**self._agent, n.STOP_REASON: outcome.reason.value})
        if outcome.abandoned:
            meters.abandoned.add(len(outcome.abandoned), self._agent)
        if outcome.reason is StopReason.CRASHED and not outcome.persisted:
            return  # whoever recovers it will count this stretch's cost
        stops = [event for event in outcome.trace if isinstance(event, events.RunStopped)]
        counted = stops[-2].usage.cost if len(stops) > 1 else 0
        meters.cost.add(max(outcome.usage.cost - counted, 0), self._agent)

    def _call(self, call_id: str | None) -> _Operation | None:
        """The model call or tool call under way, whose span is opened if it has none yet."""
        event = self._announced.pop(call_id, None)
        if event is None:
            return self._calls.get(call_id)
        labels = dict(self._agent)
        more: n.Attributes = {n.CONVERSATION: self._run_id, n.ATTEMPT: event.attempt}
        if isinstance(event, events.ModelCalled):
            labels[n.MODEL], more[n.TURN] = event.model, event.turn
            if event.provider:
                labels[n.PROVIDER] = event.provider
            call = _Operation(self._otel, n.CHAT, event.model, labels, more, self._run)
        else:
            labels[n.TOOL], more[n.CALL_ID], more[n.EFFECT] = (
                event.tool,
                event.call_id,
                event.effect,
            )
            call = _Operation(self._otel, n.EXECUTE_TOOL, event.tool, labels, more, self._run)
            if call.shows_content and event.arguments:
                call.span.set_attribute(n.ARGUMENTS, _content.arguments(event.arguments))
        if unanswered := self._calls.get(call_id):
            unanswered.end()
        self._calls[call_id] = call
        return call

    def _delegation(self, child: Stretch) -> _Operation:
        """The call that a sub-agent answers. One that goes on after a pause is not announced."""
        if child.call_id and child.tool and child.call_id not in self._calls:
            again = events.ToolStarted(0, child.call_id, child.tool, {}, False, 1, None)
            self._announced.setdefault(child.call_id, again)
        return self._call(child.call_id) or self._run

    def _finished(self, call_id: str | None) -> _Operation | None:
        self._announced.pop(call_id, None)
        return self._calls.pop(call_id, None)

    def _end_model_call(
        self, call: _Operation, event: events.ModelReplied | events.ModelFailed
    ) -> None:
        if event.tokens:
            read, written = event.input_tokens, event.tokens - event.input_tokens
            self._meters.tokens.record(read, {**call.labels, n.TOKEN_TYPE: "input"})
            self._meters.tokens.record(written, {**call.labels, n.TOKEN_TYPE: "output"})
            call.span.set_attributes(
                {
                    n.INPUT_TOKENS: read,
                    n.OUTPUT_TOKENS: written,
                    n.CACHED_TOKENS: event.cached_tokens,
                    n.CACHE_WRITTEN_TOKENS: event.cache_written_tokens,
                    n.COST: event.cost,
                }
            )
        finish = _content.finish_reason(event)
        call.span.set_attribute(n.FINISH_REASONS, [finish])
        if isinstance(event, events.ModelFailed):
            return call.end("no_reply", event.error)
        call.span.set_attribute(n.ESTIMATED, event.estimated)
        if call.shows_content:
            call.span.set_attribute(n.OUTPUT, _content.reply(event.text, event.calls, finish))
        return call.end()


def _end_tool_call(call: _Operation, event: events.ToolFinished) -> None:
    call.span.set_attribute(n.STATUS, event.status)
    if call.shows_content:
        call.span.set_attribute(n.RESULT, _content.cut(event.result))
    call.end(event.status if event.status in ("failed", "unknown") else None, event.result)
