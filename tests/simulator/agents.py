"""Real agents, whose models, tools and hooks do as the seed says and note what they are given."""

import functools
import sys

from checkrein import Agent, Context, Document, NotApplied, SpendLimit, Wait, approvers, hooks, tool
from checkrein._tools.signature import Signature
from simulator import model, previews, quotas, tailoring
from simulator.facts import NEVER, ToolRun
from simulator.loop import replaced
from simulator.world import CHILD_SECRET, NEW_SECRET, ROOT_SECRET, current

_SIGNATURES = {}


def of(world, job, host):
    """Hosts are separate processes, so they must not share a model's queue."""
    key = host if world.has("rate_limit") or world.has("stated_rate") else host.release
    if key not in job.agents:
        with replaced([(vars(sys.modules[tool.__module__]), "Signature", _signature)]):
            job.agents[key] = _build(world, job.plan, host.release)
    return job.agents[key]


def _signature(name, function, *args, **kwargs):
    """There are only a few, and reading them afresh would take a tenth of each seed's time."""
    if (key := (name, function.__code__, function.__defaults__)) not in _SIGNATURES:
        _SIGNATURES[key] = Signature(name, function, *args, **kwargs)
    return _SIGNATURES[key]


def role(owner):
    return f"boss of {owner}"


def _build(world, plan, release):
    policy = [_hook(point, plan.owner) for point in plan.points if point not in release.lacks]
    if plan.parent is None:
        policy.append(hooks.deny("forbidden"))
        if world.has("redaction"):
            policy.append(hooks.redact(ROOT_SECRET, restore_for=plan.restore_for))
        policy += [hooks.redact(NEW_SECRET)] if release.redacts_more else []
        policy += [hooks.ask_before_effects()] if world.has("ask_before_effects") else []
    elif world.has("redaction"):
        policy.append(hooks.redact(CHILD_SECRET))
    kept = [each for each in plan.tools.values() if each.name not in release.lacks]
    if "controls" in release.lacks:
        kept = [each._replace(quota=None, preview=False) for each in kept]
    tools = [
        _tool(each, plan.owner, release.size, release.key_scope, each.name == plan.switched)
        for each in kept
    ]
    if plan.child and "helper" not in release.lacks:
        helper = _build(world, plan.child, release)
        enabled = tailoring.enabled(plan.owner, "helper") if plan.switched == "helper" else None
        options = {"approval": plan.child.gated, "handoff": plan.child.handoff}
        tools.append(helper.as_tool(name="helper", enabled=enabled, **options))
    limit, is_tailored = world.plan.spend_limit, world.has("tailored")
    rules = [approvers.role(role(plan.owner)), approvers.not_requester(), _on_duty(plan.owner)]
    return Agent(
        plan.title,
        model=model.build(world, plan),
        instructions=tailoring.instructions(plan.owner)
        if is_tailored
        else world.text("Work.", plan),
        tools=tools,
        hooks=policy,
        budget=plan.budget,
        loop_guard=plan.guard,
        approvers=rules if world.has("approver_rules") else (),
        durable=plan.durable,
        spend_limit=SpendLimit(limit, reply_tokens=500) if limit else None,
        output=dict[str, str] if world.has("typed_output") else None,
    )


def needs_approval(world, run):
    """The rules that `_build` gives an agent, stated afresh for the checker."""
    is_hooked = run.agent.has_hook("before_tool")
    asked = is_hooked and run.n == 2 and "before_tool" not in run.stretch.host.release.lacks
    return run.tool.approval or asked or (run.tool.repeat and world.has("ask_before_effects"))


def _on_duty(owner):
    async def on_duty(request):
        world = current()
        world.show("an approver rule", request.call)
        world.meetings.append(("an approver rule", owner, request.owner))
        await world.moment()
        return request.decision.by != "off-duty"

    return on_duty


def _whereabouts(ctx, what, owner):
    world = current()
    world.meetings.append((what, owner, ctx.owner))
    job = world.job_of(owner, ctx.agent)
    return world, job, next(plan for plan in job.plan.tree() if plan.title == ctx.agent)


@functools.cache
def _tool(plan, owner, default, key_scope, is_switched):
    async def plain(ctx: Context, n: int, note: str = "") -> object:
        return await sized(ctx, n, note)

    async def sized(ctx: Context, n: int, note: str = "", size: int = default) -> object:
        world, job, agent = _whereabouts(ctx, f"the tool {plan.name}", owner)
        stretch, key = world.stretch_of(job), ctx.idempotency_key
        run = ToolRun(agent, stretch, plan, n, note, size, key, job.holder, world.now())
        run.call_id = ctx.call_id
        job.tool_runs.append(run)
        world.say(f"{agent.name}: {plan.name}({n}, {note!r}, {size}) begins")
        try:
            if world.has("readers"):  # the note may hold a value that was restored for this tool
                ctx.progress(world.text(f"Working on {note}", agent))
            waits = plan.waits and world.chance(0.7)
            if waits and world.chance(0.25):
                world.report_back(job, run)
            result = await _work(world, run)
            if waits:
                result = _wait(world, run)
            run.returned = not ctx.cancelled
            return result
        finally:
            run.ended = world.now()
            world.say(f"{agent.name}: {plan.name} is over")

    async def verify(call, ctx):
        world, job, _ = _whereabouts(ctx, f"{plan.name}.verify", owner)
        await world.moment()
        mishap = world.mishap("tool")
        await world.misbehave(mishap)
        if mishap in ("raise", "not_applied"):
            raise OSError(world.text("cannot check"))
        runs = [run for run in job.tool_runs if run.key == ctx.idempotency_key]
        applied = bool(runs) and runs[-1].applied < NEVER
        world.say(f"verify {plan.name}:", applied)
        if runs and not applied:
            runs[-1].cleared = min(runs[-1].cleared, world.now())
        return applied

    return tool(
        plain if default is None else sized,
        name=plan.name,
        effect=plan.repeat is not None,
        repeat=plan.repeat,
        key=(lambda arguments: f"order {arguments['n']}") if plan.keyed else None,
        key_scope=key_scope if plan.keyed else "store",
        enabled=tailoring.enabled(owner, plan.name) if is_switched else None,
        verify=verify if plan.verify else None,
        approval=plan.approval,
        timeout=plan.timeout,
        retries=plan.retries,
        cost=plan.cost,
        max_calls=plan.max_calls,
        concurrency=plan.concurrency,
        quota=quotas.build(plan.quota) if plan.quota else None,
        preview=previews.build(owner) if plan.preview else None,
    )


def _wait(world, run):
    seconds = world.rng.choice((None, None, 0, 0.05, 0.4))
    run.wait = Wait(world.text("well?", run.agent), seconds)
    run.is_ignored = seconds is not None and world.chance(0.6)
    world.say(f"{run.agent.name}: {run.call_id} waits", run.wait)
    return run.wait


async def _work(world, run):
    mishap = world.mishap("tool", 1.5)
    if run.tool.name == run.agent.broken:
        mishap = "not_applied"
    early = mishap == "not_applied" or world.chance(0.5)
    for before_the_change in True, False:
        await world.moment("at_tool")
        if early == before_the_change:
            if mishap == "not_applied":
                run.cleared = run.not_applied = world.now()
                raise NotApplied(world.text(f"it broke in {run.tool.name}", run.agent))
            if mishap == "raise":
                raise RuntimeError(world.text(f"it broke in {run.tool.name}", run.agent))
            await world.misbehave(mishap, lambda: setattr(run, "stirred", world.now()))
        if before_the_change and run.tool.repeat:
            run.applied = world.now()
            world.say(f"{run.agent.name}: {run.tool.name}({run.n}) IS APPLIED")
    text = world.text("fine" + " and long" * (40 if world.has("compaction") else 0), run.agent)
    if world.has("redaction") and world.chance(0.1):
        world.counts["document"] += 1
        return [text, Document(b"%PDF-1.7", world.text("scan", run.agent))]
    return text if world.chance(0.7) else {"lines": [f"\n{text}"]}


@functools.cache
def _hook(point, owner):
    async def hook(subject, ctx):
        if ctx.run_id in current().bystanders:
            return None
        world, job, agent = _whereabouts(ctx, f"a {point} hook", owner)
        world.show(f"a {point} hook", subject)
        mishap = world.mishap("hook")
        if mishap:
            job.excuses.add("crashed")
        await world.moment("at_hook")
        await world.misbehave(mishap)
        if mishap == "raise":
            raise LookupError(world.text("no policy", agent))
        verdict = "yes" if mishap == "nonsense" else _verdict(world, agent, point, subject)
        if verdict is not None:
            world.say(f"{agent.name}: {point} says", verdict)
        if isinstance(verdict, hooks.HandOver) or getattr(verdict, "stop", False):
            denied = isinstance(verdict, hooks.Deny)
            job.excuses.add("policy_denied" if denied else "escalated_to_person")
            too_late = ctx.cancelled or getattr(subject, "kind", "") in ("pause", "end")
            if agent is job.plan and not too_late:
                stretch = world.stretch_of(job)
                stretch.vetoed = min(stretch.vetoed, world.now())
                stretch.denied += _unheard(job, point, subject) if denied else []
        return verdict

    return getattr(hooks, point)(hook)


def _unheard(job, point, subject):
    """What the run's user has said, of that which the hook was judging, that no model has seen."""
    said = [subject.prompt] if point == "before_state_change" and subject.kind == "start" else []
    for message in reversed(subject.messages) if point == "before_model" else ():
        if message.role == "assistant":
            break
        if message.content.startswith(("Also", "Go")):
            said.append(message.content)
        if message.content.startswith("Go"):
            break
    heard = {message.content for call in job.model_calls for message in call.request.messages}
    return [text for text in said if text not in heard]


def _verdict(world, agent, point, subject):
    rng, roll = world.rng, world.rng.random()
    if roll < 0.02:
        return hooks.HandOver(world.text("not mine"))
    if roll < (0.1 if point in ("before_model", "before_state_change") else 0.06):
        return hooks.Deny(world.text("no"), stop="_tool" not in point or world.chance(0.3))
    if point == "before_tool":
        n, other = rng.randrange(3), rng.choice(list(agent.tools))
        if roll < 0.2 and n != subject.arguments.get("n", n):
            return hooks.Rewrite({**subject.arguments, "n": n})
        if roll > 0.9 and other != subject.tool:
            return hooks.Replace(other)
        if subject.arguments.get("n") == 2:
            return hooks.Ask(world.text("two is a lot"))
    elif point in ("after_tool", "after_model"):
        if roll < (0.35 if point == "after_tool" else 0.14):
            return hooks.Retry(world.text("again"))
        if roll > 0.9:
            return hooks.Redact(world.text("edited"))
    return None
