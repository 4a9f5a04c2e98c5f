"""Room for a connection to each of thousands of runs."""

import sys
from contextlib import suppress


def allow_many_sockets() -> None:
    """Many systems start a process with room for 1,024. Its children inherit the new limit."""
    if sys.platform != "win32":
        import resource

        with suppress(ValueError, OSError):
            most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
            resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
