"""The worker that calls the model: one attempt per job, each in its turn."""

import random
from collections.abc import Awaitable
from functools import partial

import anyio
import msgspec
from msgspec.structs import replace

from checkrein._loop import budgets
from checkrein._loop import protocol as p
from checkrein._vocabulary.budget import SpendLimit
from checkrein._vocabulary.errors import describe
from checkrein._vocabulary.listener import HEARERS
from checkrein._workers.model_queue import QUEUES, Ticket, new_queue, seconds_in
from checkrein._workers.spending import Reservation
from checkrein._workers.worker import Action, Worker
from checkrein.models import Model, ModelError, ModelRequest, RawCall, Reply, Tokens

_COUNTS = (type(None), Tokens)


class ModelCaller(Worker[p.CallModel | p.BackOff]):
    __slots__ = ()

    async def perform(self, job: p.CallModel | p.BackOff, action: Action) -> p.Report:
        if type(job) is not p.CallModel:
            assert isinstance(job, p.BackOff)
            await anyio.sleep(job.seconds * (random.uniform(0.75, 1) if job.jitter else 1))
            return p.BackedOff(job.id)
        run = action.run
        model, limit = run.plan.models[job.choice].model, run.plan.spend_limit
        queue = QUEUES.get(id(model)) or new_queue(model)
        ticket = Ticket(queue, run.kernel.backend, run.owner, job.input_tokens)
        action.on_give_up = ticket.leave
        HEARERS[id(job.request.on_reasoning)] = action
        try:
            must_wait = not queue.enter(ticket)
            while True:
                if must_wait:
                    await _wait(ticket, job, action, refused=ticket.refusal is not None)
                try:
                    if limit is None:
                        reply = _checked(await _ask(model, job.request, action))
                    else:
                        reply = await _ask_within(limit, model, job, action, ticket)
                    break
                except ModelError as error:
                    has_streamed = action.streamed_chars or action.reasoning
                    is_free = not (error.billed or error.tokens or has_streamed)
                    if not queue.failed(ticket, error, may_wait=is_free and not action.cancelled):
                        raise
                    must_wait, action.began = True, False
            queue.served(ticket, reply)
        except BaseException:
            ticket.leave()
            raise
        finally:
            del HEARERS[id(job.request.on_reasoning)]
            ticket.refusal = None  # its traceback leads back here
        if action.reasoning is not None:
            action.show_reasoning()
        if reply.text and not action.shown and run.is_watched:
            run.post(p.Streamed(job.id, reply.text))
        return p.ModelReplied(job.id, reply)

    def report_error(
        self, job: p.CallModel | p.BackOff, action: Action, error: BaseException
    ) -> p.Report:
        return _failure(job, action, error)


async def _wait(ticket: Ticket, job: p.CallModel, action: Action, *, refused: bool) -> None:
    """`Action.begin` comes after this, so a stop during the wait is still a stop (G2)."""
    run = action.run
    since, has_fallback = run.kernel.clock(), job.choice + 1 < len(run.plan.models)
    try:
        await ticket.queue.wait(ticket, run.deadline, has_fallback=has_fallback)
    finally:
        run.post(p.Waited(job.id, run.kernel.clock() - since, refused))


def _ask(model: Model, request: ModelRequest, action: Action) -> Awaitable[Reply]:
    action.begin(model.name)
    observers, replying = action.run.observers, model.reply(request, action.on_text)
    return observers.around(None, replying) if observers else replying


async def _ask_within(
    limit: SpendLimit,
    model: Model,
    job: p.CallModel,
    action: Action,
    ticket: Ticket,
) -> Reply:
    """The reply may be as long as the reservation pays for. The account pays what the run does.

    A call holds no money while it waits out the queue, and no turn while it waits for money.
    """
    assert model.price is not None
    per_input, per_output = (rate / 1e6 for rate in budgets.rates(model.price, job.input_tokens))
    length = min(job.request.max_tokens or limit.reply_tokens, limit.reply_tokens)
    fixed, reservation = job.input_tokens * per_input, Reservation(action.run, limit)
    most = fixed + length * per_output
    price, tokens, chars, billed = model.price, None, 0, True

    def charge() -> anyio.Event:
        paid = budgets.bill(price, tokens, job.input_tokens, chars or action.streamed_chars)
        return reservation.charge(paid.cost if action.began and billed else 0)

    def give_up() -> None:
        ticket.leave()
        charge()

    action.on_give_up = give_up
    try:
        if most:
            least = fixed + budgets.SHORTEST_REPLY * per_output
            await reservation.make(least, most, partial(ticket.queue.give_way, ticket))
        if ticket.state == "out" and not ticket.queue.enter(ticket):
            await _wait(ticket, job, action, refused=False)
        if reservation.amount < most:
            length = max(int((reservation.amount - fixed) / per_output), budgets.SHORTEST_REPLY)
        reply = _checked(await _ask(model, replace(job.request, max_tokens=length), action))
        tokens, chars = reply.tokens, budgets.length(reply)
    except Exception as error:
        failure = _failure(job, action, error)
        tokens, billed = (
            failure.tokens,
            bool(failure.billed or failure.tokens or action.streamed_chars),
        )
        raise
    finally:
        charged = charge()
    await charged.wait()
    return reply


def _failure(job: p.Job, action: Action, error: BaseException) -> p.ModelFailed:
    if not isinstance(error, ModelError):
        error = ModelError(describe(error))
    return p.ModelFailed(
        job.id,
        str(error) or "The model failed",
        error.kind,
        seconds_in(error.retry_after),
        error.tokens if isinstance(error.tokens, Tokens) else None,
        error.billed,
        action.streamed_chars,
    )


def _checked(reply: object) -> Reply:
    """The core trusts the shape of what it is sent."""
    if not isinstance(reply, Reply):
        raise TypeError(f"Model.reply must return a Reply, not {type(reply).__name__}")
    if not isinstance(reply.text, str) or not isinstance(reply.tokens, _COUNTS):
        raise TypeError("Reply.text must be text, and Reply.tokens a Tokens or None")
    for call in reply.calls:
        if not (type(call) is RawCall and type(call.tool) is type(call.arguments) is str):
            raise TypeError("Reply.calls must hold RawCall(tool: str, arguments: str)")
    if reply.opaque is None:
        return reply
    opaque = msgspec.json.decode(msgspec.json.encode(reply.opaque), type=dict)
    return replace(reply, opaque=opaque)
