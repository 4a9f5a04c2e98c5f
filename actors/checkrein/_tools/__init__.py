"""Turning functions into tools, and the places where they run."""
