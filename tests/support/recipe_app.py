"""The `my_app` of docs/frameworks.md, and a driver for that page's code.

It runs in the frameworks' own environment. Importing one takes seconds, so it does that once, and
forks a process for each line of its input.
"""

import asyncio
import importlib
import json
import os
import signal
import sys
import traceback
from types import SimpleNamespace

from checkrein import Runtime


def note(name, line):
    with open(name, "a") as file:
        file.write(f"{line}\n")


def die_if_due(moment):
    if os.environ["KILL"] == moment:
        os.kill(os.getpid(), signal.SIGKILL)


def refund(order, cents):
    note("refunds", f"{order} {cents}")
    die_if_due("in the tool")
    return f"Refunded {cents} on {order}"


def next_step(prompt, results):
    """A prompt is an amount for each step. Call ids repeat. The answer lists the results."""
    amounts = prompt.split()
    if len(results) < len(amounts):
        return {"order": "A-7", "cents": int(amounts[len(results)])}
    return " | ".join(results)


def pydantic_ai():
    import pydantic_ai.durable_exec.dbos  # noqa: F401
    from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
    from pydantic_ai.models.function import FunctionModel

    async def answer(messages, info):
        prompt, *results = [m.parts[-1].content for m in messages if m.kind == "request"]
        step = next_step(prompt, results)
        is_text = isinstance(step, str)
        return ModelResponse(
            [TextPart(step) if is_text else ToolCallPart("refund", step, "call_0")]
        )

    return FunctionModel(answer)


def openai_agents():
    from agents.testing import ModelStep, ScriptedModel, assistant_message, function_call

    def answer(call):
        results = [item["output"] for item in call.input if "output" in item]
        step = next_step(call.input[0]["content"], results)
        if isinstance(step, str):
            return [assistant_message(step)]
        return [
            function_call("refund", step, call_id=f"call_{len(results)}")
        ]  # it refuses a repeat

    return ScriptedModel([ModelStep.respond(answer)] * 20)


def langchain():
    import langchain.agents  # noqa: F401
    from langchain_core.language_models import BaseChatModel
    from langchain_core.messages import AIMessage
    from langchain_core.outputs import ChatGeneration, ChatResult

    class Scripted(BaseChatModel):
        _llm_type = "scripted"

        def bind_tools(self, *args, **options):
            return self

        def _generate(self, messages, *args, **options):
            start = max(i for i, message in enumerate(messages) if message.type == "human")
            results = [message.content for message in messages[start:] if message.type == "tool"]
            step = next_step(messages[start].content, results)
            calls = (
                [] if isinstance(step, str) else [{"name": "refund", "id": "call_0", "args": step}]
            )
            message = AIMessage("" if calls else step, tool_calls=calls)
            return ChatResult(generations=[ChatGeneration(message=message)])

    return Scripted()


async def play(framework, turns):
    call = Runtime.call

    async def watched_call(*args, **options):
        note("calls", options["run_id"])
        outcome = await call(*args, **options)
        die_if_due("after the call")
        return outcome

    Runtime.call = watched_call
    recipe = importlib.import_module(f"with_{framework}")
    async with sys.modules["governed"].runtime:
        if framework == "pydantic_ai":
            recipe.DBOS.launch()
        for owner, thread, turn, prompt in turns:
            numbered = () if framework == "langchain" else (turn,)
            note("answers", await recipe.reply(owner, thread, *numbered, prompt))


def main(framework):
    sys.modules["my_app"] = SimpleNamespace(
        model=globals()[framework](), payments=SimpleNamespace(refund=refund)
    )
    for line in sys.stdin:
        folder, os.environ["KILL"], turns = json.loads(line)
        if child := os.fork():
            print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
            continue
        try:
            os.dup2(2, 1)
            os.chdir(folder)
            sys.path.insert(0, folder)
            asyncio.run(play(framework, turns))
        except BaseException:
            traceback.print_exc()
            os._exit(1)
        os._exit(0)


if __name__ == "__main__":
    main(sys.argv[1])
