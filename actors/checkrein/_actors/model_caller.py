"""The worker that calls the model: one attempt per job."""

import random

import anyio
import msgspec

from checkrein._actors.worker import Action, Worker
from checkrein._loop import protocol as p
from checkrein._vocabulary.errors import describe
from checkrein.models import ModelError, RawCall, Reply, Tokens


class ModelCaller(Worker[p.CallModel | p.BackOff]):
    __slots__ = ()

    async def perform(self, job: p.CallModel | p.BackOff, action: Action) -> p.Report:
        if isinstance(job, p.BackOff):
            await anyio.sleep(job.seconds * (random.uniform(0.75, 1) if job.jitter else 1))
            return p.BackedOff(job.id)
        run = action.run
        model = run.agent._models[job.choice]
        unsent: list[str] | None = []

        def on_text(text: str) -> None:
            """Text is only worth a message once somebody is reading; they get it from the top."""
            nonlocal unsent
            action.streamed_chars += len(text)
            if unsent is not None:
                unsent.append(text)
                if not run.is_watched:
                    return
                text, unsent = "".join(unsent), None
            run.post(p.Streamed(job.id, text))

        action.begin(model.name)
        replying = model.reply(job.request, on_text)
        reply = _checked(await (run.audience.around(None, replying) if run.audience else replying))
        if reply.text and unsent is not None and run.is_watched:
            run.post(p.Streamed(job.id, reply.text))
        return p.ModelReplied(job.id, reply)

    def report_error(
        self, job: p.CallModel | p.BackOff, action: Action, error: BaseException
    ) -> p.Report:
        if not isinstance(error, ModelError):
            error = ModelError(describe(error))
        wait = error.retry_after
        return p.ModelFailed(
            job.id,
            str(error) or "The model failed",
            error.kind,
            wait if isinstance(wait, int | float) and wait >= 0 else None,
            error.tokens if isinstance(error.tokens, Tokens) else None,
            error.billed,
            action.streamed_chars,
        )


def _checked(reply: object) -> Reply:
    """The core trusts the shape of what it is sent."""
    if not isinstance(reply, Reply):
        raise TypeError(f"Model.reply must return a Reply, not {type(reply).__name__}")
    if not isinstance(reply.text, str) or not isinstance(reply.tokens, Tokens | None):
        raise TypeError("Reply.text must be text, and Reply.tokens a Tokens or None")
    for call in reply.calls:
        if not (type(call) is RawCall and type(call.tool) is type(call.arguments) is str):
            raise TypeError("Reply.calls must hold RawCall(tool: str, arguments: str)")
    if reply.opaque is None:
        return reply
    opaque = msgspec.json.decode(msgspec.json.encode(reply.opaque), type=dict)
    return msgspec.structs.replace(reply, opaque=opaque)
