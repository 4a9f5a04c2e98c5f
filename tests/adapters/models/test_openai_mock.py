"""The mock server is as strict as the other tests assume."""

from typing import Any

import pytest

from support.mock_openai import faults


def _asks(id: str = "a", name: str = "f", arguments: Any = "{}") -> dict[str, Any]:
    call = {"id": id, "function": {"name": name, "arguments": arguments}}
    return {"role": "assistant", "content": None, "tool_calls": [call]}


_USER = {"role": "user", "content": "hi"}
_RESULT = {"role": "tool", "tool_call_id": "a", "content": "ok"}


@pytest.mark.parametrize(
    ("messages", "fault"),
    [
        ([_asks()], "a call without a result"),
        ([_RESULT], "a result without a call"),
        ([_asks(), _RESULT, _asks(), _RESULT], "bad or duplicate call id"),
        ([_asks(name="a.b"), _RESULT], "bad function name"),
        ([_asks(arguments="[]"), _RESULT], "arguments must be a string that holds a JSON object"),
        ([_asks(arguments={}), _RESULT], "arguments must be a string that holds a JSON object"),
        ([_asks(), _RESULT | {"content": ""}], "empty tool message"),
        ([_USER], "roles must alternate"),
    ],
)
def test_the_mock_rejects_a_badly_formed_conversation(messages, fault):
    assert list(faults({"messages": [_USER, *messages]})) == [fault]
