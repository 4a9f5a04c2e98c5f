"""G10: the quota that tools share, and what they drew on it by their own count."""

import re
from collections import defaultdict

from checkrein import Approve, Quota
from simulator.checks_of_waits import call_of
from simulator.facts import NEVER
from simulator.world import OPENING, current


def build(plan):
    """A call counts for its `n` plus one. With `per`, odd and even ones are counted apart."""

    def amount(arguments):
        world = current()
        world.draws.setdefault((OPENING.get(None), arguments["note"]), world.now())
        return arguments["n"] + 1

    per = (lambda arguments: arguments["n"] % 2) if plan.per else None
    return Quota(plan.limit, amount=amount, per=per, name="goods", over=plan.over)


def approvals_of(job, run):
    """Those that may have counted, for any question about this very call."""
    return [
        answer
        for answer in job.answers
        if isinstance(answer.decision, Approve) and answer.entitled and not answer.refused
        if answer.given < run.began and asked_about(answer.pending.id) == call_of(run.call_id)
    ]


def asked_about(question_id):
    return re.sub(r"_v\d+$", "", question_id)


def _accounts(world):
    found = defaultdict(list)
    for job in world.jobs.values():
        for run in job.tool_runs:
            if run.tool.quota:
                found[job.plan.owner, run.tool.quota.per and run.n % 2].append((job, run))
    return found


def _is_waived(job, run):
    return run.tool.quota.over == "ask" and approvals_of(job, run)


def never_passed(world):
    """A call that a person approved may pass it, also while another has reserved and not begun."""
    for account, uses in _accounts(world).items():
        for job, run in uses:
            reserved = world.draws.get((run.stretch.asked, run.note), run.stretch.asked)
            used = sum(
                other.n + 1
                for its_job, other in uses
                if other.began <= (reserved if _is_waived(its_job, other) else run.began)
                and other.not_applied > run.began
            )
            if used > run.tool.quota.limit and not _is_waived(job, run):
                yield f"{run.tool.name}({run.n}) took {account} to {used}, with no person's leave"


def truly_counted(world):
    """It counts more than was used only where a host was lost, or the store's answer was."""
    runs = [run for uses in _accounts(world).values() for _, run in uses]
    used = sum(run.n + 1 for run in runs if run.not_applied == NEVER)
    counted = sum(balance.spent + balance.held for balance in world.accounts.values())
    may_err = any(host.troubles or host.was_shut_down or host.dead for host in world.hosts)
    if world.store and (counted < used or (counted > used and not may_err)):
        yield f"the quota counts {counted:g}, and calls that began used {used}"
