"""Mailboxes, tasks, timers, threads and cancellation. It knows nothing of agents."""
