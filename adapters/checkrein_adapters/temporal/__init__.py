"""Temporal as the queue in front of many runtimes. See docs/temporal.md."""

from checkrein_adapters._extras import needing

with needing("temporal"):
    import temporalio  # noqa: F401

from checkrein_adapters.temporal._queue import RunQueue

__all__ = ["RunQueue"]
