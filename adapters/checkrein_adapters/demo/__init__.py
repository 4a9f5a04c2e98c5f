"""The maintenance agent of Wendlemere. The town, its people and its systems are fictional.

The street in a report chooses what goes wrong, so one agent can play every scenario at once:

    checkrein run checkrein_adapters.demo:agent "A main has burst on Mill Lane"
"""

from checkrein_adapters.demo._agent import build_agent
from checkrein_adapters.demo._town import Town

__all__ = ["agent"]

agent = build_agent(Town())
