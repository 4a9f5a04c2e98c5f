"""Aids for testing agents without a network."""

from checkrein.testing._scripted import ScriptedModel, call

__all__ = ["ScriptedModel", "call"]
