"""G11: previews of a world that keeps changing, against what approvers were shown."""

from simulator.checks_of_waits import call_of
from simulator.facts import Look
from simulator.quotas import approvals_of
from simulator.world import current, masked


def build(owner):
    async def preview(call, ctx):
        world = current()
        world.meetings.append(("a preview", owner, ctx.owner))
        job = world.job_of(owner, ctx.agent)
        if call.tool not in job.plan.restore_for:
            world.show("a preview", call)
        job.looks.append(look := Look(call.id, world.stretch_of(job), world.now()))
        mishap = None
        if not world.calm.is_set() and world.chance(0.18):
            mishap = world.rng.choice(("raise", "nonsense", "hang", "swallow"))
            world.fault(f"preview {'hangs' if mishap in ('hang', 'swallow') else 'fails'}", mishap)
        await world.moment("at_preview")
        await world.misbehave(mishap)
        if mishap == "raise":
            raise LookupError(world.text("cannot say", job.plan))
        if mishap == "nonsense":
            return None
        if not world.calm.is_set() and world.chance(0.35):
            world.version += 1
        look.text = _text(world, call)
        world.say(f"{ctx.agent}: the preview says", look.text)
        return look.text

    return preview


def _text(world, call):
    """Under a redaction, most changes are ones that the approver cannot see."""
    state = f"v{world.version // 3} sk-{1000 + world.version}"
    state = state if world.has("redaction") else f"v{world.version}"
    return f"{call.tool}({call.arguments['n']}) for {call.arguments['note']} at {state}"


def nothing_stale_runs(world, job):
    for run in job.tool_runs:
        if not (run.tool.preview and (approvals := approvals_of(job, run))):
            continue
        looks = [look for look in job.looks if look.call_id == call_of(run.call_id)]
        shown = {
            look.text
            for answer in approvals
            for look in looks
            if look.text and look.asked < answer.given
            if masked(look.text) == masked(answer.pending.preview or "")
        }
        own = [look for look in looks if look.stretch is run.stretch and look.asked < run.began]
        earlier = [
            other.ended
            for other in job.tool_runs
            if other.tool.repeat and other.stretch is run.stretch and other.ended < run.began
            if other.returned and other.agent is run.agent
        ]
        if not own or own[-1].asked < max(earlier, default=own[-1].asked):
            yield f"{run.tool.name} ran without a second look just before it"
        elif own[-1].text not in shown:
            yield f"{run.tool.name} ran at {own[-1].text!r}, and was approved at {sorted(shown)}"


def each_call_shows_its_own(world, job):
    is_uniform = "controls" not in world.plan.changes
    for outcome in (stretch.outcome for stretch in job.stretches.values() if stretch.outcome):
        for call in outcome.pending:
            tool = job.plan.tools.get(call.tool)
            if (
                call.kind == "approval"
                and tool
                and tool.preview
                and is_uniform
                and not call.preview
            ):
                yield f"the approver of {call.id} was shown no preview"
            if call.preview and not call.preview.startswith(f"{call.tool}({call.arguments['n']})"):
                yield f"the approver of {call.tool}({call.arguments}) was shown {call.preview!r}"
