"""Every fixed size and time of an MCP connection. docs/mcp.md says what happens past each."""

from typing import Final

MESSAGE_BYTES: Final = 32 * 1024 * 1024
TOOLS: Final = 2_000
PAGES: Final = 200
SCHEMA_BYTES: Final = 200_000
"""One tool's schema and description together."""
IMAGES: Final = 20
DOCUMENTS: Final = 20
CALLS_IN_FLIGHT: Final = 256
NEWS_SECONDS: Final = 0.25
"""How far the announcement of a change is expected to trail the result of the call that made it."""
ROUNDS: Final = 11
"""Requests for one call, to a server that keeps asking for it to be sent again."""
ROUND_SECONDS: Final = 0.25
STDERR_BYTES: Final = 64 * 1024
STDERR_CHARS_SHOWN: Final = 2_000

RESTARTS: Final = 5
RESTART_WINDOW_SECONDS: Final = 10.0
FIRST_BACK_OFF_SECONDS: Final = 0.1

EXIT_SECONDS: Final = 2.0
"""How long a server gets to exit after its input closes, and again after SIGTERM."""
LAST_WORDS_SECONDS: Final = 0.5
"""How long to wait for the rest of a dying server's output, or for its exit status."""
CLOSE_SECONDS: Final = 15.0
"""Above the sum of the waits in any shutdown."""

JOIN_SECONDS: Final = 600.0
"""As a server: how long after a run has ended an identical call still gets its result."""
KEY_CHARS: Final = 200
