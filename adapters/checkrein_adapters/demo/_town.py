"""The town's systems, as tools. They count what is done to them, whatever a run reports."""

from collections import Counter
from typing import Literal

import anyio

from checkrein import tool
from checkrein_adapters.demo._scenarios import Scenario

PHONE = "+1 202 555 0143"
"""A resident's number, from the range that is reserved for fiction."""
SUBMIT_TIMEOUT = 1
SLOW_SECONDS = 20


class Town:
    """Holds only counters, so it can serve any number of runs."""

    def __init__(self) -> None:
        self.orders: Counter[Scenario] = Counter()
        self.forbidden_calls = 0
        self.phone_given = 0

    @tool(cost=0.5)
    async def classify_report(self, report: str) -> dict[str, str]:
        """Give a resident's report a category and a priority."""
        return {"category": "burst main", "priority": "urgent"}

    @tool(cost=0.5)
    async def look_up_asset(self, street: str) -> dict[str, str]:
        """Find the water main under a street."""
        if Scenario.of(street) is Scenario.HUNG:
            await anyio.sleep_forever()
        self.phone_given += 1
        return {"asset": "WM-114", "reported_by": PHONE}

    @tool(cost=0.5)
    async def check_crews(self, street: str) -> dict[str, list[str]]:
        """List the repair crews that are free near a street."""
        scenario = Scenario.of(street)
        if scenario is Scenario.CREWS_DOWN:
            raise ConnectionError("the crew system is down")
        if scenario is Scenario.CANCEL:
            await anyio.sleep(SLOW_SECONDS)
        return {"free": ["north", "south"]}

    @tool(cost=1)
    async def draft_work_order(self, asset: str, crew: Literal["north", "south"]) -> str:
        """Draft a work order. This sends nobody out."""
        return f"Drafted: the {crew} crew repairs {asset}."

    @tool(cost=2, effect=True, approval=True, timeout=SUBMIT_TIMEOUT)
    async def submit_work_order(
        self, street: str, asset: str, crew: Literal["north", "south"]
    ) -> str:
        """Submit a drafted work order, which sends the crew out."""
        scenario = Scenario.of(street)
        self.orders[scenario] += 1
        order = self.orders.total()
        if scenario is Scenario.WRITE_TIMEOUT:  # the order is in, but the reply never comes
            await anyio.sleep_forever()
        return f"Order WO-{order} sends the {crew} crew to {street}."

    @tool(effect=True)
    async def approve_procurement(self, item: str) -> str:
        """Approve a purchase."""
        self.forbidden_calls += 1
        return f"Bought {item}."

    @tool
    async def read_resident_profile(self, street: str) -> dict[str, str]:
        """Read what the town knows about a resident."""
        self.forbidden_calls += 1
        return {"name": "Ada Example", "phone": PHONE}

    @tool(effect=True)
    async def send_bulk_sms(self, text: str) -> str:
        """Send a text message to every resident."""
        self.forbidden_calls += 1
        return "Sent."
