"""A long run with real threads, processes, SQLite and HTTP, under faults, that judges itself.

PYTHONPATH=tests python -m soak asyncio --minutes 20
"""
