"""The decision core: what a run does next. No I/O, no clock, no await. Start at `step.py`."""
