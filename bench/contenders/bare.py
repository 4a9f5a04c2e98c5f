"""A loop with no controls, validation or trace: the floor."""

import json
from typing import Any

from bench.contenders import with_asyncio_timeout
from bench.script import ANSWER, PROMPT, Play, Run, lookup, next_call


def build(wire: None) -> Play:
    tools = {"lookup": lookup}

    async def play(run: Run) -> object:
        messages: list[dict[str, Any]] = [{"role": "user", "content": PROMPT}]
        while call := await next_call(messages[-1]["content"]):
            request = {"id": call.id, "name": "lookup", "arguments": call.arguments}
            messages.append({"role": "assistant", "tool_calls": [request]})
            result = await tools[request["name"]](**json.loads(request["arguments"]))
            messages.append({"role": "tool", "id": call.id, "content": json.dumps(result)})
        messages.append({"role": "assistant", "content": ANSWER})
        return messages[-1]["content"]

    return with_asyncio_timeout(play)
