"""What this process is holding."""

import asyncio
import sys
from typing import Any

from msgspec import Struct

from checkrein_adapters._extras import needing

with needing("load"):
    import psutil


def memory_mib() -> float:
    return psutil.Process().memory_info().rss / 2**20


class Vitals(Struct, frozen=True):
    memory_mib: float
    tasks: int
    threads: int
    sockets: int

    @classmethod
    def now(cls) -> "Vitals":
        """Counting tasks and sockets is slow, so keep it away from what is being timed."""
        process = psutil.Process()
        return cls(
            memory_mib(), count_tasks(), process.num_threads(), len(process.net_connections())
        )


def count_tasks() -> int:
    try:
        return len(asyncio.all_tasks())
    except RuntimeError:
        trio: Any = sys.modules["trio"]
        return int(trio.lowlevel.current_statistics().tasks_living)
