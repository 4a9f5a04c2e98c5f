"""Spans and metrics, as the real OpenTelemetry SDK records them."""

import gc
import json
import logging
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import anyio
import pytest
from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.metric_exporter import OTLPMetricExporter
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import PeriodicExportingMetricReader
from opentelemetry.sdk.trace import SpanProcessor, TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

from checkrein import Agent, Approve, Budget, Runtime, hooks
from checkrein.models import Fallback, ModelError, Price, Reply, Tokens
from checkrein.stores import MemoryStore
from checkrein.testing import ScriptedModel, call
from checkrein_adapters.otel import OpenTelemetry
from checkrein_adapters.sqlite import SQLiteStore
from support import approve_all, make, probe
from support.otel import MARKER, NUMBER, SDK, priced

pytestmark = pytest.mark.anyio


@pytest.fixture
def sdk():
    return SDK()


async def test_spans_nest_under_the_caller_s_and_others_under_them(sdk):
    async def fetch(n: int) -> None:
        with sdk.tracer.start_as_current_span(f"fetch {n}"):
            await anyio.sleep(0)

    def query() -> None:
        sdk.tracer.start_span("query").end()

    def script(request):
        sdk.tracer.start_span("POST").end()
        return [[call("fetch", n=1), call("fetch", n=2), call("query")], "ok"][request.turn - 1]

    async with Runtime(observers=[sdk.observer()]) as runtime:
        with sdk.tracer.start_as_current_span("request") as request:
            await runtime.run(make(script, fetch, query), "go")
            assert trace.get_current_span() is request
    run = "request > invoke_agent test"
    assert sdk.paths() == [
        "request",
        run,
        *[f"{run} > chat scripted"] * 2,
        *[f"{run} > chat scripted > POST"] * 2,
        *[f"{run} > execute_tool fetch"] * 2,
        f"{run} > execute_tool fetch > fetch 1",
        f"{run} > execute_tool fetch > fetch 2",
        f"{run} > execute_tool query",
        f"{run} > execute_tool query > query",
    ]
    assert sdk.one("fetch 1").parent != sdk.one("fetch 2").parent


async def test_runs_side_by_side_keep_to_their_own_traces(sdk):
    agent = make([call("work"), "ok"], probe("work"))

    async def serve(runtime):
        with sdk.tracer.start_as_current_span("request"):
            await runtime.run(agent, "go")

    async with Runtime(observers=[sdk.observer()]) as runtime, anyio.create_task_group() as group:
        for _ in range(20):
            group.start_soon(serve, runtime)
    runs = {(s.context.trace_id, s.attributes.get("gen_ai.conversation.id")) for s in sdk.spans()}
    assert len(runs) == 2 * 20 and len(sdk.spans()) == 5 * 20


async def test_attributes_follow_the_conventions(sdk):
    model = ScriptedModel([Reply("", [call("send")], Tokens(100, 7, 60)), "ok"], price=Price(1, 2))
    model.provider = "openai"
    agent = Agent("desk", model=model, tools=[probe("send", effect=True)])
    async with Runtime(observers=[sdk.observer()]) as runtime:
        outcome = await runtime.run(agent, "go")
    shared = {"gen_ai.agent.name": "desk", "gen_ai.conversation.id": outcome.run_id}
    chat, send, _, run = sdk.spans()
    assert (chat.kind.name, send.kind.name, run.kind.name) == ("CLIENT", "INTERNAL", "INTERNAL")
    assert dict(chat.attributes) == shared | {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": "openai",
        "gen_ai.request.model": "scripted",
        "gen_ai.usage.input_tokens": 100,
        "gen_ai.usage.output_tokens": 7,
        "gen_ai.usage.cache_read.input_tokens": 60,
        "gen_ai.usage.cache_creation.input_tokens": 0,
        "gen_ai.response.finish_reasons": ("tool_call",),
        "checkrein.turn": 1,
        "checkrein.attempt": 1,
        "checkrein.cost": pytest.approx(114e-6),
        "checkrein.estimated": False,
    }
    assert dict(send.attributes) == shared | {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": "send",
        "gen_ai.tool.call.id": outcome.effects[0].call_id,
        "checkrein.attempt": 1,
        "checkrein.effect": True,
        "checkrein.status": "ok",
    }
    own = {"gen_ai.operation.name": "invoke_agent", "checkrein.stop_reason": "completed"}
    assert dict(run.attributes) == shared | own
    assert all(span.status.is_ok for span in sdk.spans())


async def test_each_attempt_has_a_span_and_failures_are_errors(sdk):
    down = ScriptedModel([ModelError("busy", kind="transient", retry_after=0)])
    down.name, down.retries = "first", 1
    tools, budget = [probe("work", raises=KeyError("x"))], Budget(tool_retries=0)
    model = Fallback(down, ScriptedModel([call("work")]))
    async with Runtime(observers=[sdk.observer()]) as runtime:
        await runtime.run(Agent("desk", model=model, tools=tools, budget=budget), "go")
    assert [(s.name, s.status.is_ok, s.attributes.get("error.type")) for s in sdk.spans()] == [
        *[("chat first", False, "no_reply")] * 2,
        ("chat scripted", True, None),
        ("execute_tool work", False, "failed"),
        ("invoke_agent desk", False, "tool_failed"),
    ]


async def test_later_stretches_link_to_the_first_after_a_restart(sdk, tmp_path):
    script = [call("send", n=1), call("send", n=2), "ok"]
    agent = priced("desk", script, probe("send", effect=True, approval=True, cost=10))

    def host():
        return Runtime([agent], store=SQLiteStore(tmp_path / "db"), observers=[sdk.observer()])

    async with host() as runtime:
        outcome = await runtime.run(agent, "go")
    for _ in range(2):
        async with host() as runtime:
            with sdk.tracer.start_as_current_span("approval"):
                outcome = await approve_all(runtime, outcome)
    first, *later = sdk.spans("invoke_agent desk")
    assert not first.links and [event.name for event in first.events] == [
        "checkrein.approval_requested"
    ]
    for span in later:
        (link,) = span.links
        assert link.context.span_id == first.context.span_id
        assert link.context.trace_id == first.context.trace_id != span.context.trace_id
    assert sdk.paths().count("approval > invoke_agent desk > execute_tool send") == 2
    assert sdk.total("checkrein.cost") == outcome.usage.cost == 23
    assert sdk.total("gen_ai.client.token.usage") == outcome.usage.tokens
    assert sdk.by("checkrein.runs", "checkrein.stop_reason") == {
        "awaiting_approval": 2,
        "completed": 1,
    }


@pytest.mark.virtual_time
async def test_a_durable_run_that_changes_host_is_linked_and_counted_once(sdk):
    work, store = probe("work", takes=5), MemoryStore()
    agent = priced("desk", [call("work"), "ok"], work, durable=True)
    async with Runtime(store=store, observers=[sdk.observer()]) as runtime:
        await runtime.start(agent, "go")
        await anyio.sleep(1)
    async with Runtime([agent], store=store, observers=[sdk.observer()]) as runtime:
        (run,) = await runtime.recover()
        outcome = await run.wait()
    first, second = sdk.spans("invoke_agent desk")
    assert second.links[0].context.span_id == first.context.span_id
    assert sdk.total("checkrein.cost") == outcome.usage.cost == 2
    assert (len(sdk.spans("execute_tool work")), sdk.total("checkrein.runs.live")) == (2, 0)


@pytest.mark.virtual_time
async def test_what_a_recovery_reads_from_the_ledger_makes_no_spans(sdk):
    store = MemoryStore()
    agent = priced("desk", [call("work"), call("hang")], probe("work"), probe("hang", takes=99))
    async with Runtime(store=store) as lost:
        run = await lost.start(agent, "go", run_id="r")
        await anyio.sleep(1)
        await store.renew((await store.load(run.id)).host, 0)
        async with Runtime([agent], store=store, observers=[sdk.observer()]) as runtime:
            outcome = await (await runtime.recover())[0].wait()
    assert sdk.paths() == ["invoke_agent desk"]
    assert sdk.total("checkrein.cost") == outcome.usage.cost == 2


async def test_live_runs_and_abandoned_workers(sdk):
    began, release = threading.Event(), threading.Event()

    def stuck() -> None:
        began.set()
        release.wait()

    async with Runtime(observers=[sdk.observer()]) as runtime:
        run = await runtime.start(make([call("stuck")], stuck), "go")
        await anyio.to_thread.run_sync(began.wait)
        assert sdk.total("checkrein.runs.live") == 1
        run.cancel()
        await run.wait()
        release.set()
    assert sdk.total("checkrein.runs.live") == 0
    assert sdk.by("checkrein.workers.abandoned", "gen_ai.agent.name") == {"test": 1}
    assert sdk.one("execute_tool stuck").attributes["error.type"] == "unknown"
    assert sdk.one("invoke_agent test").status.is_ok


async def test_nothing_that_a_model_or_a_caller_invents_becomes_a_label(sdk):
    async with Runtime(observers=[sdk.observer()]) as runtime:
        for n in range(5):
            agent = make([call(f"invented{n}"), call("work", n=n), "ok"], probe("work"))
            await runtime.run(agent, "go", owner=f"owner{n}", run_id=f"run{n}")
    names = "invoke_agent.duration", "client.operation.duration", "execute_tool.duration"
    assert [[p.count for p in sdk.points(f"gen_ai.{name}")] for name in names] == [[5], [15], [5]]
    assert "invented" not in sdk.everything() and "owner" not in sdk.everything()


async def talk(sdk, **options):
    """A run with a marker and a phone number wherever text can be."""
    text = f"{MARKER} {NUMBER}"

    async def fails(note: str) -> None:
        raise ValueError(text)

    @hooks.before_tool
    async def ask(call, ctx):
        return hooks.Ask(text) if call.tool == "send" else None

    @hooks.before_state_change
    async def crash(change, ctx):
        if change.kind == "end":
            raise ValueError(text)

    first = Reply(text, [call("fails", note=MARKER), call(MARKER), call("send")])
    tools = fails, probe("send", returns=text)
    policy = [ask, crash, hooks.redact(hooks.PHONES)]
    agent = make([first, ModelError(text)], *tools, hooks=policy, instructions=text)
    async with Runtime(observers=[sdk.observer(**options)]) as runtime:
        paused = await runtime.run(agent, text, owner=MARKER)
        yes = Approve(paused.pending[0].id, by=NUMBER)
        await (await runtime.resume(paused.run_id, yes, owner=MARKER)).wait()
        run = await runtime.start(agent, text)
        run.cancel(by=NUMBER, reason=text)
        await run.wait()
        await runtime.run(make([text], hooks=policy[2:]), "go")


async def test_no_content_is_exported_by_default(sdk, caplog):
    caplog.set_level(logging.DEBUG)
    await talk(sdk)
    everything = sdk.everything() + caplog.text
    assert all(word in everything for word in ("hook_failed", "cancel_requested", "model_failed"))
    assert MARKER not in everything and "555 01" not in everything


async def test_content_is_exported_on_request_and_only_redacted(sdk):
    await talk(sdk, content=True)
    assert "555 01" not in sdk.everything()
    said = f"{MARKER} [redacted-1]"
    first, *_, last = sdk.spans("invoke_agent test")
    assert json.loads(first.attributes["gen_ai.input.messages"]) == [
        {"role": "user", "parts": [{"type": "text", "content": said}]}
    ]
    assert json.loads(last.attributes["gen_ai.output.messages"])[0]["parts"][0]["content"] == said
    (reply,) = json.loads(sdk.spans("chat scripted")[0].attributes["gen_ai.output.messages"])
    assert [part["type"] for part in reply["parts"]] == ["text", *["tool_call"] * 3]
    fails = sdk.one("execute_tool fails")
    assert json.loads(fails.attributes["gen_ai.tool.call.arguments"]) == {"note": MARKER}
    assert fails.attributes["gen_ai.tool.call.result"] == fails.status.description
    assert fails.status.description == f"ValueError: {said}"


async def test_long_content_is_cut(sdk):
    async def save(text: str) -> str:
        return text

    long = "x" * 500_000
    agent = make([call("save", text=long), long], save, budget=Budget(tokens=None))
    async with Runtime(observers=[sdk.observer(content=True)]) as runtime:
        assert (await runtime.run(agent, long)).reason == "completed"
    assert 6 * 16_000 < len(sdk.everything()) < 7 * 16_000 + 10_000


@pytest.mark.virtual_time
async def test_an_abandoned_stream_and_a_stubborn_tool_leave_no_context_behind(sdk, caplog):
    async def stubborn() -> None:
        while True:
            try:
                await anyio.sleep(1)
            except anyio.get_cancelled_exc_class():
                continue

    async def read(run):
        async with run.events() as live:
            async for event in live:
                yield event

    async with Runtime(observers=[sdk.observer()]) as runtime:
        with sdk.tracer.start_as_current_span("request"):
            run = await runtime.start(make([call("stubborn")], stubborn), "go")
            await anext(stream := read(run))
        assert not trace.get_current_span().get_span_context().is_valid
        async with anyio.create_task_group() as group:
            group.start_soon(stream.aclose)
        await anyio.sleep(5)
        run.cancel()
        assert (await run.wait()).abandoned == ["stubborn"]
    gc.collect()
    assert sdk.paths()[-1] == "request > invoke_agent test > execute_tool stubborn"
    assert len(sdk.spans()) == 4 and caplog.text == ""


@pytest.mark.parametrize("method", ["on_start", "on_end"])
async def test_a_broken_pipeline_fails_no_run(sdk, method):
    def fail(*args, **kwargs):
        raise OSError("the collector is gone")

    sdk.tracers.add_span_processor(type("Broken", (SpanProcessor,), {method: fail})())
    async with Runtime(observers=[sdk.observer()]) as runtime:
        outcome = await runtime.run(make([call("work"), "ok"], work := probe("work")), "go")
    assert (outcome.output, work.done, sdk.total("checkrein.runs.live")) == ("ok", [0], 0)


async def test_without_an_sdk_nothing_is_recorded_or_logged(caplog):
    agent = make([call("send"), "ok"], probe("send", approval=True))
    async with Runtime(observers=[OpenTelemetry(content=True)]) as runtime:
        outcome = await approve_all(runtime, await runtime.run(agent, "go"))
    assert (outcome.output, caplog.text) == ("ok", "")


def test_content_is_never_switched_on_by_a_truthy_setting():
    with pytest.raises(TypeError, match="content must be True or False, not 'false'"):
        OpenTelemetry(content="false")


def test_spans_and_metrics_arrive_over_otlp():
    received = {"/traces": ExportTraceServiceRequest(), "/metrics": ExportMetricsServiceRequest()}

    class Collector(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            received[self.path].MergeFromString(body)
            self.send_response(200)
            self.end_headers()

    async def main(observer):
        agent = priced("desk", [call("send"), "ok"], probe("send", approval=True))
        async with Runtime(observers=[observer]) as runtime:
            await approve_all(runtime, await runtime.run(agent, MARKER))

    with HTTPServer(("127.0.0.1", 0), Collector) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        tracers = TracerProvider()
        tracers.add_span_processor(BatchSpanProcessor(OTLPSpanExporter(f"{url}/traces")))
        meters = MeterProvider(
            [PeriodicExportingMetricReader(OTLPMetricExporter(f"{url}/metrics"))]
        )
        try:
            anyio.run(main, OpenTelemetry(tracer_provider=tracers, meter_provider=meters))
        finally:
            tracers.shutdown()
            meters.shutdown()
            server.shutdown()
    spans = [s for r in received["/traces"].resource_spans for s in r.scope_spans[0].spans]
    _, first, send, _, second = spans
    assert (send.name, send.parent_span_id) == ("execute_tool send", second.span_id)
    assert second.links[0].span_id == first.span_id
    metrics = {m.name: m for m in received["/metrics"].resource_metrics[0].scope_metrics[0].metrics}
    assert metrics["checkrein.cost"].sum.data_points[0].as_double == 2
    assert len(metrics) == 7 and MARKER not in str(received)
