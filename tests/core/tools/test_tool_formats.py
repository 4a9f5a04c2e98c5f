"""The model is told how to write a date or a time."""

from datetime import date, datetime, time
from typing import Annotated

import pytest

from checkrein import Agent
from checkrein.testing import ScriptedModel, call

TEXT = {"type": "string"}


@pytest.mark.parametrize(
    ("kind", "schema", "sent", "value"),
    [
        (date, TEXT | {"format": "date"}, "2030-01-31", date(2030, 1, 31)),
        (time, TEXT | {"format": "time"}, "08:00:00", time(8)),
        (
            Annotated[datetime, "When"],
            TEXT | {"format": "date-time", "description": "When"},
            "2030-01-31T08:00:00",
            datetime(2030, 1, 31, 8),
        ),
        (time | None, {"anyOf": [TEXT | {"format": "time"}, {"type": "null"}]}, None, None),
    ],
)
def test_a_date_or_time_has_a_format(kind, schema, sent, value):
    got = []

    async def book(at: kind) -> None:
        got.append(at)

    agent = Agent("diary", model=ScriptedModel([call("book", at=sent), "Done."]), tools=[book])
    assert agent.tools[0].spec.parameters["properties"]["at"] == schema
    agent.run_sync("Book it")
    assert got == [value]
