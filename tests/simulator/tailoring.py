"""Instructions and tools that differ by run: the functions that give them, and their checks."""

from simulator.world import current


def instructions(owner):
    async def instructions(ctx):
        world, _, plan = await _asked(owner, ctx, "an instructions function")
        return world.text(f"Work #{world.serial()}", plan)

    return instructions


def enabled(owner, tool):
    """The answer stays the same within a stretch, for sub-agents side by side too."""

    async def enabled(ctx):
        world, job, plan = await _asked(owner, ctx, "an enabled function")
        answer = world.stretch_of(job).enabled.setdefault((plan.name, tool), world.chance(0.65))
        world.say(f"{plan.name}: {tool} is", "enabled" if answer else "disabled")
        return answer

    return enabled


async def _asked(owner, ctx, what):
    world = current()
    world.meetings.append((what, owner, ctx.owner))
    job = world.job_of(owner, ctx.agent)
    plan = next(plan for plan in job.plan.tree() if plan.title == ctx.agent)
    if mishap := world.mishap("hook", 0.5):
        job.excuses.add("crashed")
    await world.moment("at_hook")
    await world.misbehave(mishap)
    if mishap == "raise":
        raise LookupError(world.text("no such customer", plan))
    return world, job, plan


def only_enabled_tools(world, job):
    def is_off(act, tool):
        return tool == act.agent.switched and not act.stretch.enabled.get((act.agent.name, tool))

    for run in job.tool_runs:
        if is_off(run, run.tool.name):
            yield f"{run.tool.name} ran in a stretch for which it was not enabled"
    for call in job.model_calls:
        for spec in call.request.declared:
            if is_off(call, spec.name):
                yield f"{spec.name} was declared in a stretch for which it was not enabled"


def instructions_are_kept(world, job):
    if world.has("tailored"):
        calls = [c for c in job.model_calls if c.agent is job.plan and not c.request.summarising]
        given = {" ".join(call.request.instructions.split()[:2]) for call in calls}
        if len(given) > 1 or "" in given:
            yield f"its model was given the instructions {sorted(given)}"
