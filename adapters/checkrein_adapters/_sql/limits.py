"""The bounds of every queue and wait."""

LOCK_SECONDS = 20.0
"""How long a transaction waits for another process's."""

ANSWER_SECONDS = 60.0
"""How long a caller waits for an answer, queueing included."""

HUNG_SECONDS = 25.0
"""How long a transaction that nobody waits for may take, before its connection is given up."""

HUNG_READ_SECONDS = 5.0
"""The same for a read."""

WATCH_SECONDS = 1.0
"""How often those are checked."""

IDLE_SECONDS = 30.0
"""How long an unused connection and its thread are kept."""

FORK_SECONDS = 2.0
"""How long a fork waits for SQLite's calls in progress."""

QUEUED_CALLS = 50_000
"""Calls waiting for one connection. One more is refused."""

BATCH_CALLS = 5_000
"""Calls committed together."""

STATEMENT_ROWS = 1_000
"""Rows in one statement, which keeps it under both databases' limits on parameters."""

PRUNED_RUNS = 200
"""Runs pruned in one transaction, so that hosts can write in between."""

SEARCHED_BYTES = 2_000_000
"""About how much of the ledger a search reads at a time."""

MIGRATED_RUNS = 500
"""Runs that a migration reads at a time."""

MIGRATED_LOUDLY = 10_000
"""From this many runs on, a migration logs its progress as warnings."""

PROGRESS_SECONDS = 5.0
"""How often it does so, at the least."""

SETTLE_SECONDS = 2.0
"""How long after a migration no call counts as overdue."""

TELL_SECONDS = 60.0
"""How long a message for a host, and its answer, are kept."""

NEWS_SECONDS = 5.0
"""How long a wait for news lasts without any."""

DEAF_SECONDS = 0.5
"""The same while no news can be heard, and how often a connection for it is tried."""

PROBLEMS = 100
"""Problems that a verification lists."""
