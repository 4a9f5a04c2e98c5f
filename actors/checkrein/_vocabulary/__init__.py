"""The plain values that every other part speaks in."""
