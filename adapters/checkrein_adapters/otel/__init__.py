"""Spans and metrics for every run, through the OpenTelemetry API. See docs/telemetry.md."""

try:
    import opentelemetry.trace as _trace  # noqa: F401
except ImportError as error:
    raise ImportError(
        "checkrein_adapters.otel needs opentelemetry-api. "
        "Install it with: pip install 'checkrein[otel]'"
    ) from error

from checkrein_adapters.otel._observer import OpenTelemetry

__all__ = ["OpenTelemetry"]
