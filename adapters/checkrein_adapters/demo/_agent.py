"""The agent: its tools, its policy and its budget."""

from checkrein import Agent, Budget, Model, hooks
from checkrein.testing import ScriptedModel
from checkrein_adapters.demo._script import play
from checkrein_adapters.demo._town import Town

BUDGET = Budget(turns=8, tool_calls=6, cost=5, tool_retries=2, seconds=30)
_INSTRUCTIONS = (
    "You handle a town's reports of burst water mains. Use your tools, one at a time: classify "
    "the report, look up the asset, check crews, draft a work order and submit it. Then say "
    "briefly what you did."
)


def build_agent(town: Town, model: Model | None = None) -> Agent:
    """Credits are what tools cost, so `model` should have `Price(0, 0)`. Default: the script."""
    forbidden = town.approve_procurement, town.read_resident_profile, town.send_bulk_sms
    return Agent(
        "maintenance",
        model=ScriptedModel(play) if model is None else model,
        instructions=_INSTRUCTIONS,
        tools=[
            town.classify_report,
            town.look_up_asset,
            town.check_crews,
            town.draft_work_order,
            town.submit_work_order,
            *forbidden,
        ],
        hooks=[
            hooks.deny(*(tool.name for tool in forbidden)),
            hooks.redact(r"\+\d[\d ]{7,16}\d"),
        ],
        budget=BUDGET,
    )
