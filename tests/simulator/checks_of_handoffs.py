"""Hand-offs: what the child's model was shown, and whose answer the caller got."""

import json

from simulator.world import masked


def the_conversation_is_handed_over(world, job):
    """At its first turn, unless it has had to shorten the conversation."""
    if world.has("compaction"):
        return
    for call in job.model_calls:
        is_first = call.request.turn == call.request.attempt == 1 and not call.request.summarising
        if not (call.agent.handoff and is_first):
            continue
        prompts = (m.content.startswith(("Go", "helper {")) for m in call.request.messages)
        if not call.task or not any(prompts):
            yield f"{call.agent.name} was not shown the prompt and the call that handed it over"


def the_answer_is_the_named_agents(world, job):
    chain = [job.plan]
    if job.plan.is_single_call and all(made[0] != "helper" for made in job.calls_made[:1]):
        return
    while chain[-1].child and chain[-1].child.handoff:
        chain.append(chain[-1].child)
    outcomes = [job.final, *(stretch.outcome for stretch in job.stretches.values())]
    for outcome in filter(None, outcomes):
        completed = outcome.reason == "completed"
        named = [
            plan for plan in (chain if completed else chain[:1]) if plan.title == outcome.agent
        ]
        if not named:
            yield f"its {outcome.reason} outcome names {outcome.agent!r}"
        elif completed and len(chain) > 1 and not named[0].has_hook("after_model"):
            said = [call.answer for call in job.model_calls if call.agent is named[0]]
            texts = [_text(world, answer) for answer in said if answer]
            is_typed = world.has("typed_output") and not job.plan.is_single_call
            output = outcome.output["text"] if is_typed else _text(world, outcome.output)
            if masked(output) not in texts:
                yield f"its output is {output!r}, which {outcome.agent} never said"


def _text(world, answer):
    is_json = world.has("typed_output") and answer.startswith("{")
    return masked(json.loads(answer)["text"] if is_json else answer)
