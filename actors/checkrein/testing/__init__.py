"""Aids for testing agents without a network."""

from checkrein.testing._scripted import ScriptedModel, call
from checkrein.testing._store_checks import store_checks

__all__ = ["ScriptedModel", "call", "store_checks"]
