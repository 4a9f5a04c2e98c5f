"""The OpenTelemetry SDK, exporting to memory."""

from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from checkrein import Agent
from checkrein.models import Price, Reply, Tokens
from checkrein.testing import ScriptedModel
from checkrein_adapters.otel import OpenTelemetry

MARKER, NUMBER = "private_marker", "+27 82 555 0147"


def priced(name, script, *tools, **options):
    """An agent whose every model call has 15 tokens and costs 1."""
    steps = [(step, []) if isinstance(step, str) else ("", [step]) for step in script]
    model = ScriptedModel([Reply(*step, Tokens(10, 5)) for step in steps], price=Price(100_000, 0))
    return Agent(name, model=model, tools=tools, **options)


class SDK:
    def __init__(self):
        self.exporter, self.reader = InMemorySpanExporter(), InMemoryMetricReader()
        self.tracers = TracerProvider(shutdown_on_exit=False)
        self.tracers.add_span_processor(SimpleSpanProcessor(self.exporter))
        self.meters = MeterProvider([self.reader], shutdown_on_exit=False)
        self.tracer = self.tracers.get_tracer("test")

    def observer(self, **options):
        return OpenTelemetry(tracer_provider=self.tracers, meter_provider=self.meters, **options)

    def spans(self, name=None):
        return [span for span in self.exporter.get_finished_spans() if name in (None, span.name)]

    def one(self, name):
        (span,) = self.spans(name)
        return span

    def paths(self):
        """Each span's name after those of its ancestors, which must have ended too."""
        by_id = {span.context.span_id: span for span in self.spans()}

        def path(span):
            return f"{path(by_id[span.parent.span_id])} > {span.name}" if span.parent else span.name

        return sorted(map(path, self.spans()))

    def points(self, name):
        data = self.reader.get_metrics_data()
        scopes = data.resource_metrics[0].scope_metrics if data else []
        metrics = [metric for scope in scopes for metric in scope.metrics if metric.name == name]
        return [point for metric in metrics for point in metric.data.data_points]

    def total(self, name):
        return sum(
            point.sum if hasattr(point, "sum") else point.value for point in self.points(name)
        )

    def by(self, name, label):
        return {point.attributes[label]: point.value for point in self.points(name)}

    def everything(self):
        parts = [*self.spans(), self.reader.get_metrics_data()]
        return "".join(part.to_json(indent=None) for part in parts)
