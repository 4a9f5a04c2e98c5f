"""Temporal as the queue in front of many runtimes. See docs/temporal.md."""

try:
    import temporalio  # noqa: F401
except ImportError as error:
    raise ImportError(
        "checkrein_adapters.temporal needs Temporal's SDK: pip install 'checkrein[temporal]'"
    ) from error

from checkrein_adapters.temporal._queue import RunQueue

__all__ = ["RunQueue"]
