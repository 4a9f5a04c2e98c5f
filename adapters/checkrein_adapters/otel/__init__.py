"""Spans and metrics for every run, through the OpenTelemetry API. See docs/telemetry.md."""

from checkrein_adapters._extras import needing as _needing

with _needing("otel"):
    import opentelemetry.trace as _trace  # noqa: F401

from checkrein_adapters.otel._observer import OpenTelemetry

__all__ = ["OpenTelemetry"]
