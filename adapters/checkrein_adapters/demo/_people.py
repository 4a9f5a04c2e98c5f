"""The supervisor and the operator, played by code."""

from checkrein import Approve, Decline, PendingCall, Run, events
from checkrein_adapters.demo._scenarios import Scenario

SUPERVISOR = "supervisor-7"
OPERATOR = "operator-2"


def decide(scenario: Scenario, call: PendingCall) -> Approve | Decline:
    if scenario is Scenario.DECLINE:
        return Decline(call.id, by=SUPERVISOR, reason="a crew is there already")
    return Approve(call.id, by=SUPERVISOR)


async def cancel_at_crew_check(run: Run) -> None:
    async with run.events() as feed:
        async for event in feed:
            if isinstance(event, events.ToolStarted) and event.tool == "check_crews":
                return run.cancel(by=OPERATOR, reason="a duplicate report")
