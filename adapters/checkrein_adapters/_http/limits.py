"""Every fixed size and time of the transport. docs/providers.md says what happens past each."""

from typing import Final

MIB: Final = 1024 * 1024

EVENT_BYTES: Final = 8 * MIB
"""One event, or a whole reply that is not streamed."""
STREAM_BYTES: Final = 64 * MIB
HEADER_BYTES: Final = 128 * 1024
ERROR_BYTES: Final = 64 * 1024
MESSAGE_CHARS: Final = 1_000
NESTING: Final = 32
"""Levels in a value that is kept to be sent back."""
CALLS: Final = 10_000
NAME_CHARS: Final = 10_000
BRACKETS: Final = 500_000
"""Objects and arrays opened in one event. Decoded, each takes dozens of times its two bytes."""
KEPT_VALUES: Final = 2_000_000
"""JSON values in one reply that are kept to be sent back."""

KEPT_ALIVE_TIMEOUTS: Final = 2
"""A reply that sends only keep-alives, as one that thinks may, gets so many idle timeouts."""
RETRY_AFTER_SECONDS: Final = 120.0
RESET_SECONDS_AFTER_REFUSAL: Final = 60.0
RESET_SECONDS_AFTER_REPLY: Final = 2.0
"""The longest waits for a quota that the rate-limit headers show as used up."""
TRAILING_SECONDS: Final = 0.5
TRAILING_BYTES: Final = 64 * 1024
"""What may follow the last event before the connection is closed instead of reused."""

KEEP_ALIVE_SECONDS: Final = 30.0
HEAD_START_SECONDS: Final = 0.25
"""How long one of a host's addresses is tried alone."""
TOKEN_SECONDS: Final = 60.0
"""How long a token is reused. The clouds' libraries renew theirs minutes before they expire."""
