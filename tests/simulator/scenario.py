"""What a seed asks for: which features and faults are on, and the agents that will meet them."""

from dataclasses import dataclass, field
from typing import NamedTuple

from checkrein import Budget, LoopGuard

FEATURES = {
    "store": 0.9,
    "durable": 0.55,
    "effects": 0.75,
    "approvals": 0.5,
    "approver_rules": 0.3,
    "expiry": 0.15,
    "hooks": 0.4,
    "redaction": 0.4,
    "restore": 0.5,
    "thin_slices": 0.12,
    "tight_budget": 0.3,
    "deadline": 0.25,
    "parallel": 0.5,
    "repetition": 0.3,
    "queue": 0.15,
    "readers": 0.2,
    "history": 0.15,
    "broken_tool": 0.1,
    "fallback": 0.2,
    "tool_limits": 0.2,
    "observers": 0.2,
    "news": 0.5,
    "stranger": 0.15,
    "enqueue": 0.12,
    "sub_agents": 0.35,
    "ask_before_effects": 0.08,
    "spend_limit": 0.12,
    "compaction": 0.12,
    "typed_output": 0.1,
    "deploy": 0.14,
    "tenants": 0.1,
    "tailored": 0.12,
    "owner_keys": 0.04,
    "crowd": 0.025,
    "slow_people": 0.02,
    "lasting_errors": 0.35,
    "waits": 0.22,
    "handoffs": 0.1,
    "whole_checkpoints": 0.15,
    "images": 0.2,
    "rate_limit": 0.1,
    "stated_rate": 0.05,
    "conversation": 0.06,
    "erasure": 0.04,
    "halts": 0.12,
    "quotas": 0.08,
    "previews": 0.09,
    "single_calls": 0.04,
}
"""The chance of each in a seed. Few at a time reach deeper than all at once."""

_BRINGS = {
    "enqueue": {"waits": 0.3},
    "waits": {"parallel": 0.4, "approvals": 0.3},
    "halts": {"effects": 0.5, "approvals": 0.2, "sub_agents": 0.2},
    "previews": {"approvals": 0.9, "redaction": 0.2},
    "single_calls": {"store": 1},
    "owner_keys": {"tenants": 1, "effects": 1},
    "tailored": {"approvals": 0.5},
    "deploy": {"store": 1, "effects": 0.8, "approvals": 0.6, "durable": 0.8},
    "tenants": {"effects": 0.7, "approvals": 0.6, "approver_rules": 0.4},
    "crowd": {"deadline": 1},
    "handoffs": {"sub_agents": 1},
    "erasure": {"store": 1, "effects": 0.7, "approvals": 0.3, "conversation": 0.3},
    "conversation": {"store": 1, "effects": 0.6, "compaction": 0.1},
}
"""The chance of the features without which another would seldom matter."""

CHANGES = ("parameter", "default", "tool", "hooks", "redaction", "key_scope", "controls")
"""What a deploy can change."""
OWNERS = ("ann", "bob")
REQUESTERS = ("asker", "colleague")

MODEL_ERRORS = ("transient", "permanent", "malformed", "overflow", "refused")
MISHAPS = {
    "model": (*MODEL_ERRORS, "raise", "nonsense", "hang", "swallow"),
    "tool": ("raise", "not_applied", "hang", "swallow", "slow_cleanup", "shield", "deaf"),
    "hook": ("raise", "nonsense", "hang", "swallow"),
    "store": (
        "slow",
        "fail_before",
        "fail_after",
        "land_late",
        "hang_before",
        "hang_after",
        "swallow",
    ),
    "observer": ("raise",),
}
"""What can go wrong with one call."""

STRIKES = (
    "cancel",
    "cancel_from_thread",
    "cancel_by_id",
    "tell",
    "tell_by_id",
    "old_decision",
    "caller_gives_up",
    "clock_jump",
    "kill",
    "freeze",
    "outage",
    "shutdown",
    "recover",
)
"""What can happen to a run or a host at any await. From `kill` on, they need a store."""

_WEIGHTS = {"kill": 3, "freeze": 3, "shutdown": 2, "outage": 3, "cancel_by_id": 2}

_DELAYS = ((None,), (0,), (None, 0, 0.001), (None, 0, 0.003, 0.02))

_SITES = {
    "at_model": (),
    "at_tool": (),
    "at_hook": ("hooks",),
    "at_intent": ("store", "effects"),
    "at_result": ("store", "effects"),
    "at_pause": ("store", "pauses"),
    "at_claim": ("store", "pauses"),
    "at_ending": ("store",),
    "once_decided": ("pauses",),
    "at_reserve": ("store", "quotas"),
    "at_preview": ("previews",),
}

POINTS = (
    "before_model",
    "after_model",
    "before_tool",
    "after_tool",
    "before_state_change",
    "after_state_change",
)


class QuotaPlan(NamedTuple):
    limit: int
    per: bool
    over: str = "ask"


class ToolPlan(NamedTuple):
    name: str
    repeat: str | None = None
    keyed: bool = False
    approval: bool = False
    verify: bool = False
    timeout: float | None = None
    retries: int | None = None
    cost: float = 0
    max_calls: int | None = None
    concurrency: int | None = None
    waits: bool = False
    """It often returns `Wait`."""
    quota: QuotaPlan | None = None
    preview: bool = False


class Release(NamedTuple):
    """One version of the agents' code. A host has one."""

    size: int | None = None
    """The default of each tool's parameter `size`, if they have it."""
    lacks: tuple[str, ...] = ()
    """Tools, hook points or "controls" (quotas and previews) that only the plans have."""
    redacts_more: bool = False
    key_scope: str = "store"


_READS = (ToolPlan("read"), ToolPlan("scan"))
_PAY = ToolPlan("pay", "never")
_ORDER = ToolPlan("order", "never", keyed=True)
_EFFECTS = (
    _PAY,
    _ORDER,
    ToolPlan("shell", "allowed"),
    ToolPlan("valve", "safe"),
)


@dataclass
class AgentPlan:
    name: str
    """In the story. The runtime knows it by its `title`, which another owner's agent may share."""
    title: str
    owner: str
    tools: dict[str, ToolPlan]
    points: tuple[str, ...]
    restore_for: tuple[str, ...]
    budget: Budget
    durable: bool
    guard: LoopGuard | None
    model_retries: int
    broken: str | None
    """The tool that fails every time."""
    eagerness: int
    """The replies in which its model asks for tools."""
    gated: bool
    """As a sub-agent, it needs approval."""
    parent: "AgentPlan | None"
    child: "AgentPlan | None" = None
    switched: str | None = None
    """The tool that has an `enabled` function."""
    handoff: bool = False
    """As a sub-agent, it is handed the conversation."""
    requester: str = REQUESTERS[0]
    conversation: str | None = None
    is_single_call: bool = False
    """Its run is made by `Runtime.call`."""

    def tree(self):
        return [self, *(self.child.tree() if self.child else ())]

    def has_hook(self, point):
        return point in self.points or bool(self.parent and self.parent.has_hook(point))


@dataclass
class Scenario:
    features: list[str]
    mishaps: dict[str, list[str]]
    mishap_rate: float
    strikes: list[str]
    danger: float
    """The chance that the next of them comes at any one of the world's awaits."""
    head_start: int
    """The model calls and tool calls that begin before anything goes wrong."""
    aim: str | None
    """The kind of await at which faults are far more likely than that."""
    hosts: int
    lease: float
    lag: float
    delays: tuple[float, ...]
    """What a call may take. `0` only yields, and `None` does not even do that."""
    calm_at: float
    """When the faults stop, and what hangs is let go."""
    spend_limit: int | None
    agents: list[AgentPlan] = field(default_factory=list)
    changes: list[str] = field(default_factory=list)
    releases: tuple[Release, ...] = (Release(),)
    """The first host's, and the one that is deployed after it."""


def generate(rng):
    on = [name for name, chance in FEATURES.items() if rng.random() < chance]
    for feature, others in _BRINGS.items():
        if feature in on:
            on += [name for name, odds in others.items() if rng.random() < odds and name not in on]
    changes = rng.sample(CHANGES, rng.randint(1, 2)) if "deploy" in on else []
    if "controls" in changes:
        on += [name for name in ("quotas", "previews") if name not in on]
    mishaps = {
        place: [kind for kind in kinds if rng.random() < (0.1 if kind == "deaf" else 0.45)]
        for place, kinds in MISHAPS.items()
        if rng.random() < (0.6 if place == "tool" else 0.4)
    }
    if "crowd" in on:  # so that the deadline finds work in flight
        mishaps.setdefault(rng.choice(("model", "tool")), []).append("hang")
    possible = STRIKES if "store" in on else STRIKES[: STRIKES.index("kill")]
    kinds = rng.choices(possible, [_WEIGHTS.get(kind, 1) for kind in possible], k=rng.randint(1, 3))
    present = {*on, *(["pauses"] if {"approvals", "waits"} & {*on} else [])}
    aims = [site for site, needs in _SITES.items() if {*needs} <= present]
    aim = rng.choice(aims) if rng.random() < 0.6 else None
    scenario = Scenario(
        features=on,
        mishaps={place: kinds for place, kinds in mishaps.items() if kinds},
        mishap_rate=rng.choice((0.1, 0.2, 0.4)),
        strikes=rng.choices(kinds, k=rng.choice((0, 1, 1, 2, 2, 3, 4))),
        danger=rng.choice((0.005, 0.015) if aim else (0.015, 0.03, 0.06)),
        head_start=rng.choice((0, 1, 1, 2, 2, 3)) + ("sub_agents" in on) * rng.randrange(3),
        aim=aim,
        hosts=2 if "deploy" in on else rng.choice((1, 2, 2)) if "store" in on else 1,
        lease=rng.choice((0.4, 1, 1)),
        lag=rng.choice((0, 0.2, 0.6)),
        delays=_DELAYS[-1] if "crowd" in on else rng.choice(_DELAYS),
        spend_limit=rng.randint(300, 6000) if "spend_limit" in on else None,
        changes=changes,
        calm_at=12 if rng.random() < 0.02 else rng.choice((0.7, 1.5)),
    )
    if "deploy" in on and ("approvals" not in on or rng.random() < 0.3):
        scenario.strikes.append(rng.choice(("shutdown", "kill")))
        scenario.aim, scenario.head_start = "at_result", max(scenario.head_start, 2)
    if "clock_jump" in scenario.strikes and "slow_people" not in on:
        on.append("slow_people")  # the runtime has a second to notice
    quota = QuotaPlan(rng.randint(1, 6), rng.random() < 0.25) if "quotas" in on else None
    two = "tenants" in on or rng.random() < (0.05 if "sub_agents" in on else 0.2)
    count = rng.choice((2, 2, 3)) if {"conversation", "erasure", "quotas"} & {*on} else 1 + two
    for number in range(count + ({"conversation", "tenants"} <= {*on} and count == 2)):
        kinds = rng.sample(_READS, rng.randint(0 if "effects" in on else 1, 2))
        if "effects" in on:
            kinds += rng.sample(_EFFECTS, rng.randint(1, 2))
        if {"tenants", "erasure"} & {*on} and "effects" in on and _ORDER not in kinds:
            kinds[-1] = _ORDER
        if "key_scope" in scenario.changes and "effects" in on and _ORDER not in kinds:
            kinds[-1] = _ORDER
        elif "deploy" in on and _PAY not in kinds and rng.random() < 0.6:
            kinds[0] = _PAY
        tools = [_tool(rng, on, plan, quota) for plan in kinds]
        scenario.agents.append(_agent(rng, on, f"a{number}", tools, None))
    for agent in scenario.agents:
        if "erasure" in on and rng.random() < 0.3:
            agent.requester = REQUESTERS[1]
        if "conversation" in on and ("erasure" not in on or rng.random() < 0.85):
            agent.conversation = "chat"
        elif "single_calls" in on and rng.random() < 0.8:
            agent.is_single_call = agent.durable = True
    if "deploy" in on:
        scenario.releases = _releases(rng, scenario.changes, scenario.agents)
    if "key_scope" in scenario.changes or "owner_keys" in on:
        scoped = [rng.randrange(2)] if "key_scope" in scenario.changes else [0, 1]
        scenario.releases = tuple(
            each._replace(key_scope="owner") if n in scoped else each
            for n, each in enumerate(scenario.releases)
        )
    return scenario


def _releases(rng, changes, roots):
    old, new = Release(), Release(redacts_more="redaction" in changes)
    sizes, lacks = [None, None], [(), ()]
    if "parameter" in changes:
        sizes[rng.randrange(2)] = 5
    if "default" in changes:
        sizes = [5, 5000]
    if "tool" in changes:
        names = [*roots[0].tools, *(["helper"] if roots[0].child else [])]
        kept = {name for root in roots for name in root.restore_for}
        lacks[rng.random() < 0.7] = tuple({rng.choice(names)} - kept)
    if "controls" in changes:
        lacks[rng.random() < 0.4] += ("controls",)
    if "hooks" in changes:
        added = ("before_tool", rng.choice(POINTS))
        lacks[0] += added
        for root in roots:
            root.points = tuple(point for point in POINTS if point in (*root.points, *added))
    return tuple(each._replace(size=sizes[n], lacks=lacks[n]) for n, each in enumerate((old, new)))


def _agent(rng, on, name, tools, parent):
    """A sub-agent has some of its parent's tools, so that both can ask for the same effect."""
    restore_for = (rng.choice(tools).name,) if {"redaction", "restore"} <= {*on} else ()
    delegates = "sub_agents" in on and rng.random() < (1, 0.25, 0)[name.count("_")]
    eager = {"repetition", "broken_tool"} & {*on} and not delegates
    own = on if parent is None or rng.random() < 0.3 else ()
    usual = (2, 3, 3) if "deploy" in on else (1, 2, 2, 3)
    is_namesake = "tenants" in on and name.startswith("a1")
    agent = AgentPlan(
        name,
        name.replace("a1", "a0") if is_namesake else name,
        OWNERS[is_namesake],
        {plan.name: plan for plan in tools},
        points=tuple(point for point in POINTS if "hooks" in own and rng.random() < 0.4),
        restore_for=parent.restore_for if parent else restore_for,
        budget=_budget(rng, own, scale=3 if delegates else 1),
        durable="durable" in on and rng.random() < 0.85,
        guard=rng.choice((None, LoopGuard(), LoopGuard(2), LoopGuard(2, nudge=False))),
        broken=rng.choice(tools).name if "broken_tool" in on else None,
        model_retries=rng.choice((0, 1, 2)),
        eagerness=rng.choice((3, 4) if eager else (1, 1, 2) if delegates else usual),
        gated="approvals" in on and rng.random() < 0.2,
        parent=parent,
        handoff=bool(parent) and "handoffs" in on and rng.random() < 0.8,
    )
    if "tailored" in on:
        choice = rng.choice([*agent.tools, *["helper"] * bool(delegates)])
        agent.switched = parent.switched if parent else choice
    if delegates:
        some = rng.sample(tools, rng.randint(1, min(len(tools), 2)))
        agent.child = _agent(rng, on, f"{name}_sub", some, agent)
    return agent


def _tool(rng, on, plan, quota):
    if quota and rng.random() < 0.8:
        plan = plan._replace(quota=quota._replace(over=rng.choice(("ask", "refuse"))))
    if "tool_limits" in on:
        plan = plan._replace(max_calls=rng.choice((None, 1, 2)), concurrency=rng.choice((None, 1)))
    return plan._replace(
        approval="approvals" in on and rng.random() < 0.5,
        verify=plan.repeat is not None and rng.random() < 0.4,
        timeout=rng.choice((None, None, 0.05)),
        retries=rng.choice((None, None, None, 0)),
        cost=rng.choice((0, 0, 100)),
        waits="waits" in on and rng.random() < 0.6,
        preview="previews" in on and rng.random() < 0.7,
    )


def _budget(rng, on, scale):
    seconds = rng.choice((0.004, 0.02, 0.06, 0.3)) if "deadline" in on else rng.choice((600, None))
    if "tight_budget" not in on:
        return Budget(seconds=seconds)
    return Budget(
        turns=rng.choice((None, None, None, *range(1, 2 + 3 * scale))),
        tool_calls=rng.choice((None, None, None, *range(2 + 2 * scale))),
        tokens=rng.choice((None, None, rng.randint(300, 4000 * scale))),
        cost=rng.choice((None, None, rng.randint(300, 4000 * scale))),
        tool_retries=rng.choice((0, 1, 2)),
        seconds=seconds,
    )
