"""The worker that asks an agent's `instructions` function and its tools' `enabled` functions."""

from checkrein._loop import protocol as p
from checkrein._vocabulary import limits
from checkrein._workers.worker import Action, Worker


class Tailor(Worker[p.Tailor]):
    """They are run, and fail, as hooks do."""

    __slots__ = ()

    async def perform(self, job: p.Tailor, action: Action) -> p.Report:
        plan, context, text = action.run.plan, action.context(job.remaining), None
        assert plan.tailoring is not None
        if job.instructions and (function := plan.tailoring.instructions) is not None:
            text = _as_text(await action.ask(f"{plan.name}.instructions", function, context))
        answers: dict[int, bool] = {}
        for tool, function in plan.tailoring.enabled.items():
            if id(function) not in answers:  # many tools may share one
                answer = await action.ask(f"{tool}.enabled", function, context)
                answers[id(function)] = as_bool(answer)
        disabled = (tool for tool, f in plan.tailoring.enabled.items() if not answers[id(f)])
        return p.Tailored(job.id, text, frozenset(disabled))


def _as_text(answer: object) -> str:
    if not isinstance(answer, str):
        raise TypeError(f"an instructions function returns text, not {type(answer).__name__}")
    if len(answer) > limits.PROMPT_CHARS:
        raise ValueError(f"it gave {len(answer)} characters; the limit is {limits.PROMPT_CHARS}")
    return str.__str__(answer)  # a subclass, such as a template engine's, could not be stored


def as_bool(answer: object) -> bool:
    """Only `True` enables a tool, so that a slip such as the text "false" does not."""
    if answer and answer is not True:
        raise TypeError(f"an enabled function returns True or False, not {type(answer).__name__}")
    return answer is True
