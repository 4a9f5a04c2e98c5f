"""What may go into a workflow's history (G7)."""

import pytest

from checkrein import Approve, hooks
from checkrein_adapters.temporal._queue import _fit_to_send
from support import make


def test_an_edit_that_is_a_secret_only_by_its_key_is_not_sent():
    agent = make(["ok"], hooks=[hooks.redact(hooks.SECRETS)])
    plain = {"accounts": [{"name": "madeUp7Value"}]}
    assert _fit_to_send(agent, Approve("1", by="sam", arguments=plain))["arguments"] == plain
    secret = {"accounts": [{"password": "madeUp7Value"}]}
    with pytest.raises(ValueError, match="text that the agent redacts"):
        _fit_to_send(agent, Approve("1", by="sam", arguments=secret))
