"""A model that makes up its replies, and bills for them as an honest provider would."""

import json
import re

from checkrein import Model
from checkrein.models import Fallback, ModelError, Price, Rate, RawCall, Reply, Tokens
from checkrein.testing import call
from simulator.facts import ModelCall
from simulator.scenario import MODEL_ERRORS
from simulator.world import masked

_PLACEHOLDER = re.compile(r"\[redacted-\d+\]")


def build(world, plan):
    first = FickleModel(world, plan, 1)
    return Fallback(first, FickleModel(world, plan, 2)) if world.has("fallback") else first


def _task(plan, messages):
    if not plan.handoff:
        return next((m.content for m in messages if m.content.startswith("Go")), "")
    handed = [m.call_id for m in messages if m.content.startswith(f"The {plan.title} agent has")]
    calls = (made for message in messages for made in message.calls)
    return next((made.arguments["task"] for made in calls if made.id in handed[-1:]), "")


class FickleModel(Model):
    """`rank` is its place in a `Fallback`, and what a token of its input costs."""

    def __init__(self, world, plan, rank):
        self._world, self._plan, self._rank = world, plan, rank
        self._job = world.job_of(plan.owner, plan.title)
        self.context_window = 256 if world.has("compaction") else None
        self.name, self.price = f"model{rank}", Price(rank * 1e6, rank * 2e6)
        self.retries = plan.model_retries
        self.rate = Rate(2, seconds=0.05) if world.has("stated_rate") else None

    async def reply(self, request, on_text):
        world, job = self._world, self._job
        scratch = request.scratch
        conversation = None if scratch is None else scratch.setdefault("id", world.serial())
        task = masked(_task(self._plan, request.messages))
        stretch = world.stretch_of(job)
        fact = ModelCall(self._plan, stretch, request, self._rank, conversation, task, world.now())
        fact.model = self
        job.model_calls.append(fact)
        world.show("the model", request)
        world.say(f"{self._plan.name}: {self.name} is asked, turn {request.turn}.{request.attempt}")

        def interrupted():
            fact.interrupted = min(fact.interrupted, world.now())

        try:
            mishap = world.mishap("model")
            await world.moment("at_model")
            self._limit_rate(fact)
            thought = world.text("Let me see", self._plan) if world.has("readers") else ""
            for start in range(0, len(thought), 5):
                request.on_reasoning(thought[start : start + 5])
            await world.misbehave(mishap, interrupted)
            reply = self._billed(fact, self._make_up(request, mishap, fact))
            for start in range(0, len(reply.text), 7):
                on_text(reply.text[start : start + 7])
            await world.moment("at_model")
        except world.loop.Cancelled:
            interrupted()
            raise
        finally:
            fact.ended = world.now()
        fact.answer = None if reply.calls else reply.text
        world.say(f"{self._plan.name}: {self.name} says", repr(reply.text), *reply.calls)
        return reply

    def _limit_rate(self, fact):
        world = self._world
        if world.has("rate_limit") and world.chance(0.3) and world.is_stormy():
            wait = world.rng.choice((None, 0.01, 0.01, 0.1))
            fact.error, fact.retry_after = "rate_limited", wait or 0
            world.fault("model rate_limited")
            text = world.text("too many", self._plan)
            raise ModelError(text, kind="transient", retry_after=wait, rate_limited=True)

    def _make_up(self, request, mishap, fact):
        world = self._world
        fact.error = mishap if mishap in (*MODEL_ERRORS, "raise") else None
        if mishap in MODEL_ERRORS:
            wait = world.rng.choice((None, 0.01, 0.01)) if mishap == "transient" else None
            raise ModelError(world.text("no reply", self._plan), kind=mishap, retry_after=wait)
        if mishap == "raise":
            raise ConnectionError(world.text("reset"))
        if mishap == "nonsense":
            return self._nonsense()
        if request.summarising:
            world.counts["summary"] += 1
            return Reply(world.text("So far so good"))
        so_far, key = self._job.replies, (self._plan.name, self._rank, fact.task)
        replies = so_far[key] = 1 + so_far[key] * (request.turn > 1)
        if replies > self._plan.eagerness or (not request.tools and world.chance(0.7)):
            text = world.text("All done,", self._plan) + " bye"
            if request.output_schema:  # an escape hides the secret until the answer is decoded
                text = json.dumps({"text": text}).replace("k-", "k\\u002d")
            return Reply(text)
        count = world.rng.randint(1, 3) if world.has("parallel") else 1
        if count > 1 and world.has("waits") and world.has("approvals"):
            count = 4  # or few batches would wait for both
        return Reply(world.text(""), [self._call(request) for _ in range(count)])

    def _nonsense(self):
        world, name = self._world, next(iter(self._plan.tools))
        return world.rng.choice(
            (
                Reply(""),
                Reply(world.text("cut"), [call(name, n=0)], truncated=True),
                Reply("", [RawCall(name, world.text('{"n": '))]),
                Reply("", [call(name, n=world.text("many"))]),
                Reply("", [call(world.text("missing"))]),
                Reply("", [call("forbidden")]),
            )
        )

    def _call(self, request):
        """Each new call has a note of its own, by which the checker knows it later."""
        world, rng = self._world, self._world.rng
        if self._plan.child and world.chance(0.65):
            world.counts["delegation"] += 1
            return call("helper", task=world.text(f"Go #{world.serial()}"))
        earlier = [made for made in self._job.calls_made if made[0] in self._plan.tools]
        release = world.loop.process.release
        is_redeployed = self._job.model_calls[0].stretch.host.release != release
        if earlier and world.chance(0.85 if world.has("repetition") or is_redeployed else 0.15):
            name, arguments = rng.choice(earlier)
        else:
            name, note = rng.choice(list(self._plan.tools)), f"#{world.serial()}"
            if world.has("redaction") and world.chance(0.3):
                known = _PLACEHOLDER.findall(" ".join(m.content for m in request.messages))
                note = f"{note} {rng.choice(known)}" if known else world.text(note)
            arguments = {"n": rng.randrange(2 if world.has("tenants") else 3), "note": note}
            if release.size and world.chance(0.15):
                arguments["size"] = rng.choice((release.size, 7))
            self._job.calls_made.append((name, arguments))
        self._job.requests[arguments["note"].partition(" ")[0]] += 1
        return call(name, **arguments)

    def _billed(self, fact, reply):
        """It counts no more input than the runtime's estimate would, so no overshoot is due."""
        request = fact.request
        read = 1 + sum(len(message.content) for message in request.messages) // 4
        written = self._world.rng.choice((16, 16, 300, 900))
        truncated = request.max_tokens is not None and written > request.max_tokens
        fact.read, fact.written = read, request.max_tokens if truncated else written
        tokens = Tokens(fact.read, fact.written)
        if any(raw.tool == "forbidden" for raw in reply.calls):
            self._job.excuses.add("policy_denied")
        return Reply(reply.text, reply.calls, tokens, truncated or reply.truncated)
