"""Aids for testing agents without a network. See docs/testing.md."""

from checkrein.testing._faults import check_faults
from checkrein.testing._faults_trial import Trial
from checkrein.testing._replay import replay
from checkrein.testing._scripted import ScriptedModel, call
from checkrein.testing._store_checks import store_checks

__all__ = ["ScriptedModel", "Trial", "call", "check_faults", "replay", "store_checks"]
