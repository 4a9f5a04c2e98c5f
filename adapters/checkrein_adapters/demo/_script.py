"""A stand-in for a language model: it follows the procedure, or strays as its scenario says."""

import re

import anyio

from checkrein.models import ModelRequest, RawCall
from checkrein.testing import call
from checkrein_adapters.demo._scenarios import Scenario

LATENCY = 0.05
_STREET = re.compile(r"\b(?:on|in|at) ((?:[A-ZÀ-Þ][\w'-]* ?){1,4})")


async def play(request: ModelRequest) -> str | RawCall:
    await anyio.sleep(LATENCY)
    report = next(m.content for m in request.messages if m.role == "user" and not m.notice)
    results = [message for message in request.messages if message.role == "tool"]
    done = [result.content for result in results if not result.failed]
    scenario, street = Scenario.of(report), _street(report)

    if not request.tools:
        return "The budget ran out before I could finish."
    if done and scenario is Scenario.ENDLESS:
        return call("look_up_asset", street=f"{request.turn} {street}")
    if done and scenario is Scenario.LOOP:
        return call("look_up_asset", street=street)
    if len(done) == 2 and scenario is Scenario.FORBIDDEN:
        return call("send_bulk_sms", text=f"The water is off on {street}.")
    match len(done):  # a step that failed is asked for again
        case 0:
            return call("classify_report", report=report)
        case 1:
            return call("look_up_asset", street=street)
        case 2:
            return call("check_crews", street=street)
        case 3:
            return call("draft_work_order", asset="WM-114", crew="north")
        case 4:
            return call("submit_work_order", street=street, asset="WM-114", crew="north")
        case _:
            return f"The burst main is WM-114, and the repair is urgent. {done[-1]}"


def _street(report: str) -> str:
    scenario = Scenario.of(report)
    if scenario is Scenario.GOOD and (named := _STREET.search(report)):
        return named[1].strip()
    return scenario.street
