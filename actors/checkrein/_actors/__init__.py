"""The actors around the decision core. Start at `supervisor.py`, then `run.py`."""
