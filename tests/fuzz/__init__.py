"""Fuzz targets for the parsers. Each has seeds, and a check that raises if a promise is broken.

PYTHONPATH=tests python -m fuzz [TARGET] --seconds 60
"""
