"""Every fixed size and time. docs/service.md states them."""

BODY_SECONDS = 30.0
"""How long a client may take to send a body."""

ANSWER_SECONDS = 15.0
"""How long a request waits for the store."""

PAUSE_SECONDS = 10.0
"""How much longer an answer takes at most, while the runtime waits for its run to pause."""

STALL_SECONDS = 60.0
"""How long a stream waits for its reader to take a frame."""

LAST_WORD_SECONDS = 1.0
"""How long each step of ending a stream may take."""

RECOVERY_SECONDS = 5.0
"""How often to look for the runs of lost hosts, and for timers that are due."""

EVENTS_PER_READ = 200
RUNS_PER_READ = 500
CALLS_AT_ONCE = 200
"""Store calls that one request has in flight."""

REMEMBERED_RUNS = 10_000
"""Runs whose row in a list need not be read from the ledger again."""
REMEMBERED_SECONDS = 60.0
"""How long such a row is kept after it was last asked for. Its run may have been erased."""

ARRIVAL_SECONDS = 5.0
"""How long a run whose id is taken may be unknown before it counts as erased."""

MESSAGE_PAGE_BYTES = 1_000_000
"""A page of a conversation has at most this much JSON, or else one message."""

ROW_PROMPT_CHARS = 200
APPROVAL_PROMPT_CHARS = 2_000
APPROVAL_EVENTS = 50
"""How many of a run's last events are searched for the steps that led to an approval."""
APPROVAL_STEPS = 10
STEP_CHARS = 500
TOKEN_FILE_BYTES = 10_000_000
